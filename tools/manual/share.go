package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra/doc"

	"slipway/internal/cli"
	"slipway/internal/config"
)

func shareFiles() (files, error) {
	root := cli.Commands()
	schema, err := config.JSONSchema()
	if err != nil {
		return nil, err
	}
	set := files{"slipway/" + schemaFile: schema}
	writers := map[string]func(io.Writer) error{
		"bash-completion/completions/slipway":    func(w io.Writer) error { return root.GenBashCompletionV2(w, true) },
		"fish/vendor_completions.d/slipway.fish": func(w io.Writer) error { return root.GenFishCompletion(w, true) },
		"zsh/site-functions/_slipway":            root.GenZshCompletion,
	}
	for _, cmd := range tree(root) {
		cmd.Long, cmd.DisableAutoGenTag = description(cmd), true
		writers["man/man1/"+strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1.gz"] = func(w io.Writer) error {
			packed := gzip.NewWriter(w)
			// The page's date is SOURCE_DATE_EPOCH's, when that is set.
			return errors.Join(doc.GenMan(cmd, &doc.GenManHeader{Source: "slipway", Manual: "slipway manual"}, packed), packed.Close())
		}
	}
	for name, write := range writers {
		var content bytes.Buffer
		if err := write(&content); err != nil {
			return nil, err
		}
		set[name] = content.Bytes()
	}
	return set, nil
}
