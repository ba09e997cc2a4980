// Release does the parts of `make dist` that are not for a shell.
//
//	release sbom BINARY VERSION    writes BINARY.cdx.json, which lists the modules that are linked into it
//	release sign KEY FILE          writes FILE.sigstore.json
package main

import (
	"errors"
	"os"

	"slipway/internal/finding"
	"slipway/internal/signing"
	"slipway/internal/ui"
)

func main() {
	printer := ui.New(os.Stdin, os.Stdout, os.Stderr)
	if err := run(os.Args[1:], printer); err != nil {
		printer.Findings(finding.From(err)...)
		os.Exit(1)
	}
}

func run(args []string, printer *ui.Printer) error {
	switch {
	case len(args) == 3 && args[0] == "sbom":
		return writeSBOM(args[1], args[2])
	case len(args) == 3 && args[0] == "sign":
		return sign(args[1], args[2], printer)
	}
	return errors.New("usage: release sbom BINARY VERSION | release sign KEY FILE")
}

func sign(keyPath, path string, printer *ui.Printer) error {
	key, err := signing.ReadPrivateKey(keyPath, printer.Secret)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return key.Sign(content, path+signing.Suffix)
}
