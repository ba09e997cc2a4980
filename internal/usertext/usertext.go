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
	// Manifests is for Kubernetes objects. They have higher limits, and JSON objects may follow each other with no "---".
	Manifests bool
}

// Read leaves out each document that it reports, and gives none at all for a file that is no text or is past a limit.
func (r Reader) Read(name string, data []byte) (documents []Document, found finding.List) {
	limits := r.limits()
	past := func(limit string) ([]Document, finding.List) { return nil, finding.List{r.past(name, limit)} }
	if len(data) > limits.size {
		return past(limits.tooLarge())
	}
	text := Decode(data)
	if line, problem := unreadableLine(text); line > 0 {
		return nil, finding.List{finding.Errorf(r.Check, "%s %s", name, problem).At(fmt.Sprintf("%s:%d", name, line)).Next("save the file as plain UTF-8 text")}
	}
	if separators(text) > limits.values {
		return past(limits.tooManyValues())
	}
	chunks := split(text)
	if r.Manifests {
		chunks = splitJSON(chunks)
	}
	if len(chunks) > limits.documents {
		return past(fmt.Sprintf("has more than %d documents", limits.documents))
	}
	used := budget{limits: limits}
	for _, c := range chunks {
		document := Document{Offset: c.offset, Text: jsonAsYAML(c.text)}
		var err error
		if document.Roots, err = parse(document.Text); err != nil && strings.Contains(err.Error(), "exceeded max depth") {
			return past(limits.tooDeep())
		} else if err != nil {
			line, problem, remedy := explainSyntax(document.Text, text, err)
			found = append(found, finding.Errorf(r.Check, "%s is not valid YAML: %s", name, problem).At(fmt.Sprintf("%s:%d", name, c.offset+line)).Next("%s", remedy))
			continue
		}
		for _, root := range document.Roots {
			if limit := used.spend(root, 0); limit != "" {
				return past(limit)
			}
		}
		documents = append(documents, document)
	}
	return documents, found
}

func (r Reader) limits() limits {
	if r.Manifests {
		return manifestLimits
	}
	return settingsLimits
}

func (r Reader) past(name, limit string) finding.Finding {
	remedy := "check that this is the right file; it should be a few documents of plain settings"
	if r.Manifests {
		remedy = "check that this is the right file, and split it if so"
	}
	return finding.Errorf(r.Check, "%s %s, which is past the limit", name, limit).Next("%s", remedy)
}

// IsUTF16 goes by the byte-order mark.
func IsUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})
}
