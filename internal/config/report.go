package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/finding"
)

// report collects the findings about one document.
type report struct {
	file *File
	kind string
	list *finding.List
	// below is the path of a document that lies inside another, with its dot.
	below string
}

func newReport(file *File, kind string) report {
	return report{file: file, kind: kind, list: new(finding.List)}
}

// about returns a report on another document that adds to the same list.
func (r report) about(kind string) report {
	r.kind = kind
	return r
}

func (r report) findings() finding.List { return redacted(*r.list) }

// fail reports a field. The problem is worded to follow the field's path.
func (r report) fail(path, problem, remedy string) { r.add(finding.Error, path, problem, remedy) }

func (r report) warn(path, problem, remedy string) { r.add(finding.Warning, path, problem, remedy) }

func (r report) add(severity finding.Severity, path, problem, remedy string) {
	if path = r.below + path; r.file.unreadable(r.kind, path) || len(*r.list) >= maxFindings {
		return
	}
	subject := path
	if path == "" {
		subject = r.kind
	}
	*r.list = append(*r.list, finding.Finding{
		Name: Invalid, Severity: severity, Summary: subject + " " + problem,
		SetBy: r.file.nearestPlace(r.kind, path), Remedy: remedy,
	})
}

// is words a problem that starts with the offending value.
func is(value, format string, args ...any) string {
	return "is " + quote(value) + ", " + fmt.Sprintf(format, args...)
}

// quote hides secrets before it shortens, since half a secret would no longer be recognized.
func quote(value string) string {
	const longest = 120
	value = redact(value[:min(len(value), 4*longest)])
	if len(value) > longest {
		value = value[:longest] + "..."
	}
	return strconv.Quote(value)
}

func item(path string, key any) string { return fmt.Sprintf("%s[%v]", path, key) }

func field(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// Beyond makes warnings of the errors in fields that lie outside the given ones. An unknown key at the top may be a misspelling of one of those.
func Beyond(findings finding.List, fields []string) finding.List {
	findings = slices.Clone(findings)
	for i, f := range findings {
		_, path, placed := strings.Cut(f.SetBy, "  ")
		used := slices.ContainsFunc(append(fields, "apiVersion", "kind"), func(field string) bool { return within(path, field) || within(field, path) })
		isDocument := slices.ContainsFunc(documentKinds(), func(kind documentKind) bool { return kind.name == path })
		if placed && !used && !isDocument && (f.Name != UnknownKey || strings.Contains(path, ".")) {
			findings[i].Severity = finding.Warning
		}
	}
	return findings
}
