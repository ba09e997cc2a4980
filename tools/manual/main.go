// Manual writes the parts of the manual that come from the code.
//
//	go run ./tools/manual docs DIR     the command reference and the JSON Schema, which are committed
//	go run ./tools/manual share DIR    man pages, completions and the schema, laid out as in /usr/share
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"slipway/internal/atomicfile"
	"slipway/internal/cli"
	"slipway/internal/config"
)

const schemaFile = "config.schema.json"

// files maps relative paths to contents.
type files map[string][]byte

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	sets := map[string]func() (files, error){"docs": docsFiles, "share": shareFiles}
	if len(args) != 2 || sets[args[0]] == nil {
		return errors.New("usage: manual docs|share DIR")
	}
	set, err := sets[args[0]]()
	if err != nil {
		return err
	}
	for name, content := range set {
		if err := atomicfile.Write(filepath.Join(args[1], name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func docsFiles() (files, error) {
	schema, err := config.JSONSchema()
	return files{"commands.md": reference(cli.Commands()), schemaFile: schema}, err
}
