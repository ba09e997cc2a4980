package render

import (
	"regexp"
	"slices"
	"strings"
)

// Assignment is one variable of an environment file.
type Assignment struct {
	Name, Value string
	// start and end bound its lines in the file.
	start, end int
}

var assignmentStart = regexp.MustCompile(`^[ \t]*(\w+)[ \t]*=[ \t]*`)

// ParseEnvironment reads a file as systemd's EnvironmentFile does. Of two assignments to one name, the later counts.
func ParseEnvironment(data []byte) (all []Assignment) {
	text := string(data)
	for at := 0; at < len(text); {
		head := assignmentStart.FindStringSubmatch(text[at:])
		if head == nil {
			line, _, _ := strings.Cut(text[at:], "\n")
			at += len(line) + 1
			continue
		}
		value, length := variableValue(text[at+len(head[0]):])
		end := at + len(head[0]) + length
		all = append(all, Assignment{Name: head[1], Value: value, start: at, end: end})
		at = end
	}
	return all
}

// variableValue reads the value at the start of text, and says how long it is with its line's end.
// Quotes count only at its start and right after other quotes.
func variableValue(text string) (string, int) {
	var value []byte
	var quote byte
	bare := false
	for i := 0; i < len(text); i++ {
		c := text[i]
		escapes := c == '\\' && i+1 < len(text) && (quote == 0 || quote == '"' && strings.IndexByte("\\\"$`\n", text[i+1]) >= 0)
		switch {
		case escapes:
			i++
			if text[i] != '\n' {
				value = append(value, text[i])
			}
			bare = bare || quote == 0
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			value = append(value, c)
		case c == '\n':
			return string(value), i + 1
		case c == '\r', !bare && (c == ' ' || c == '\t'):
		case !bare && (c == '"' || c == '\''):
			quote = c
		default:
			value, bare = append(value, c), true
		}
	}
	return string(value), len(text)
}

// SplitWords splits as systemd does for $VARIABLE in a command line.
func SplitWords(line string) []string {
	var words []string
	var word []byte
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && i+1 < len(line):
			i++
			word = append(word, line[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote == 0 && strings.IndexByte(" \t\r\n", c) >= 0:
			words, word = append(words, string(word)), nil
		default:
			word = append(word, c)
		}
	}
	return slices.DeleteFunc(append(words, string(word)), func(word string) bool { return word == "" })
}
