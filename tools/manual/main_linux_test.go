package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestGeneratedDocsAreCurrent(t *testing.T) {
	generated, err := docsFiles()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range generated {
		if got, err := os.ReadFile(filepath.Join("../../docs", name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("docs/%s does not match the code; run `make generate`", name)
		}
	}
}
