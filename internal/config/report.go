package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"slipway/internal/finding"
)

// report collects the findings about one document.
type report struct {
	file *File
	kind string
	list *finding.List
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
	if r.file.unreadable(r.kind, path) || len(*r.list) >= maxFindings {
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

var (
	tokenLike   = regexp.MustCompile(`(?i)([a-z0-9]{4,})([.:])([a-z0-9]{14,20})\b`)
	hexKeyLike  = regexp.MustCompile(`(?i)(sha256:)?[0-9a-f]{48,}`)
	urlPassword = regexp.MustCompile(`(://[^/:@\s]*:)[^@\s]+@`)
)

// redact hides tokens, keys and passwords that were written in a field which is not meant for them.
func redact(text string) string {
	text = urlPassword.ReplaceAllString(text, "${1}(hidden)@")
	text = hexKeyLike.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "sha256:") {
			return match
		}
		return "(hidden)"
	})
	return tokenLike.ReplaceAllStringFunc(text, func(match string) string {
		parts := tokenLike.FindStringSubmatch(match)
		id, secret := parts[1], parts[3]
		exact := len(id) == 6 && len(secret) == 16 && match == strings.ToLower(match)
		if exact || strings.ContainsAny(secret, "0123456789") {
			return id + parts[2] + "(hidden)"
		}
		return match
	})
}

func redacted(list finding.List) finding.List {
	for i, f := range list {
		list[i].Summary, list[i].Remedy = redact(f.Summary), redact(f.Remedy)
		if place, path, ok := strings.Cut(f.SetBy, "  "); ok {
			list[i].SetBy = place + "  " + redact(path)
		}
	}
	return list
}
