package containerd

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// setting is one key of a config, with its value in TOML.
type setting struct {
	// table is empty for a key at the top of the file.
	table      []string
	key, value string
}

func (s setting) line() string { return s.key + " = " + s.value }

func (s setting) header() string {
	parts := slices.Clone(s.table)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = strconv.Quote(part)
		}
	}
	return "[" + strings.Join(parts, ".") + "]"
}

// String is the setting as an error names it.
func (s setting) String() string {
	if len(s.table) == 0 {
		return s.line()
	}
	return s.line() + " under " + s.header()
}

func tomlList(items []string) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, strconv.Quote(item))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

var (
	bareKey     = regexp.MustCompile(`^[\w-]+$`)
	tableHeader = regexp.MustCompile(`(?m)^[ \t]*\[`)
)

// withSetting edits the text, so that the operator's comments and order stay. It fails unless that one value is all that changes.
func withSetting(text []byte, s setting) ([]byte, error) {
	text = orEmptyConfig(text)
	var want, got, added map[string]any
	if err := toml.Unmarshal(text, &want); err != nil {
		return nil, err
	}
	if err := toml.Unmarshal([]byte(s.line()), &added); err != nil {
		return nil, err
	}
	tableIn(want, s.table)[s.key] = added[s.key]
	edited := s.writeInto(text)
	if toml.Unmarshal(edited, &got) != nil || !reflect.DeepEqual(got, want) {
		return nil, fmt.Errorf("it is written in a way that slipway cannot edit; it needs %s", s)
	}
	return edited, nil
}

// tableIn makes the tables that are missing on the way.
func tableIn(tree map[string]any, names []string) map[string]any {
	for _, name := range names {
		inner, isTable := tree[name].(map[string]any)
		if !isTable {
			inner = map[string]any{}
			tree[name] = inner
		}
		tree = inner
	}
	return tree
}

func (s setting) writeInto(text []byte) []byte {
	start, found := s.tableStart(text)
	if !found {
		return fmt.Appendf(slices.Clone(text), "\n%s\n  %s\n", s.header(), s.line())
	}
	before, rest := text[:start], text[start:]
	assignment := regexp.MustCompile(`(?m)^[ \t]*` + s.key + `[ \t]*=[ \t]*(\[[^\]]*\]|"[^"\n]*"|'[^'\n]*'|\w+)`)
	old, end := assignment.FindSubmatchIndex(rest), tableHeader.FindIndex(rest)
	switch {
	case old != nil && (end == nil || old[0] < end[0]):
		return slices.Concat(before, rest[:old[2]], []byte(s.value), rest[old[3]:])
	case start == 0:
		return slices.Concat([]byte(s.line()+"\n"), rest)
	}
	return fmt.Appendf(nil, "%s\n  %s\n%s", bytes.TrimSuffix(before, []byte("\n")), s.line(), rest)
}

// tableStart is where the keys of the setting's table begin.
func (s setting) tableStart(text []byte) (offset int, found bool) {
	if len(s.table) == 0 {
		return 0, true
	}
	var parts []string
	for _, part := range s.table {
		parts = append(parts, `["']?`+regexp.QuoteMeta(part)+`["']?`)
	}
	header := regexp.MustCompile(`(?m)^[ \t]*\[` + strings.Join(parts, `\.`) + `\][^\n]*\n?`).FindIndex(text)
	if header == nil {
		return 0, false
	}
	return header[1], true
}
