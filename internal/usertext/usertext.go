// Package usertext turns a file that a user wrote into YAML documents, however it was saved, or says where and why it cannot. It does no I/O.
package usertext

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"slipway/internal/finding"
)

// Document is the text from one "---" to the next.
type Document struct {
	// Offset is the number of lines before it.
	Offset int
	Text   string
	Roots  []*yaml.Node
}

// Reader reads one kind of file.
type Reader struct {
	// Check names its findings.
	Check string
	// Unlimited is for Kubernetes manifests, which may be of any size.
	Unlimited bool
}

// Read leaves out each document that it reports, and gives none at all for a file that is no text or is past a limit.
func (r Reader) Read(name string, data []byte) (documents []Document, found finding.List) {
	past := func(limit string) ([]Document, finding.List) {
		return nil, finding.List{finding.Errorf(r.Check, "%s %s, which is past the limit", name, limit).
			Next("check that this is the right file; it should be a few documents of plain settings")}
	}
	if len(data) > MaxSize && !r.Unlimited {
		return past(tooLarge())
	}
	text := Decode(data)
	if line, problem := unreadableLine(text); line > 0 {
		return nil, finding.List{finding.Errorf(r.Check, "%s %s", name, problem).At(fmt.Sprintf("%s:%d", name, line)).Next("save the file as plain UTF-8 text")}
	}
	if !r.Unlimited && separators(text) > maxValues {
		return past(tooManyValues())
	}
	chunks := split(text)
	if !r.Unlimited && len(chunks) > maxDocuments {
		return past(fmt.Sprintf("has more than %d documents", maxDocuments))
	}
	var used budget
	for _, c := range chunks {
		document := Document{Offset: c.offset, Text: jsonAsYAML(c.text)}
		var err error
		if document.Roots, err = parse(document.Text); err != nil && strings.Contains(err.Error(), "exceeded max depth") {
			return past(tooDeep())
		} else if err != nil {
			line, problem, remedy := explainSyntax(document.Text, text, err)
			found = append(found, finding.Errorf(r.Check, "%s is not valid YAML: %s", name, problem).At(fmt.Sprintf("%s:%d", name, c.offset+line)).Next("%s", remedy))
			continue
		}
		for i := 0; i < len(document.Roots) && !r.Unlimited; i++ {
			if limit := used.spend(document.Roots[i], 0); limit != "" {
				return past(limit)
			}
		}
		documents = append(documents, document)
	}
	return documents, found
}

// IsUTF16 goes by the byte-order mark.
func IsUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})
}
