package render

import (
	"regexp"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
)

// ParseKubeletFlagsOn is ParseKubeletFlags for a node of either system. On Windows a backslash is part of a path.
func ParseKubeletFlagsOn(node layout.Layout, data []byte) []config.Arg {
	if !node.Windows() {
		return ParseKubeletFlags(data)
	}
	_, line, _ := strings.Cut(string(data), kubeletArgsVariable+"=")
	line, _, _ = strings.Cut(line, "\n")
	line = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(line), `"`), `"`)
	words := powerShellWords.FindAllString(line, -1)
	for i, word := range words {
		words[i] = powerShellString.ReplaceAllStringFunc(word, func(quoted string) string {
			quote := quoted[:1]
			if quote == "'" {
				return strings.NewReplacer("''", "'", "‘‘", "‘", "’’", "’", "‚‚", "‚", "‛‛", "‛").Replace(quoted[1 : len(quoted)-1])
			}
			return strings.Trim(quoted, quote)
		})
	}
	return parseArgs(words)
}

var (
	powerShellString = regexp.MustCompile(`'(?:[^']|'')*'|"[^"]*"`)
	powerShellWords  = regexp.MustCompile(`(?:` + powerShellString.String() + `|\S)+`)
)

// ParseKubeletFlags returns the flags that a Linux kubelet gets from a kubeadm-flags.env, whichever tool wrote it.
func ParseKubeletFlags(data []byte) []config.Arg {
	_, value, found := strings.Cut("\n"+string(data), "\n"+kubeletArgsVariable+"=")
	if !found {
		return nil
	}
	return parseArgs(splitWords(variableValue(value)))
}

// variableValue reads the start of text as systemd reads the value in an environment file.
func variableValue(text string) string {
	if rest, ok := strings.CutPrefix(text, "'"); ok {
		value, _, _ := strings.Cut(rest, "'")
		return value
	}
	rest, ok := strings.CutPrefix(text, `"`)
	if !ok {
		value, _, _ := strings.Cut(text, "\n")
		return value
	}
	var value []byte
	for i := 0; i < len(rest) && rest[i] != '"'; i++ {
		if rest[i] == '\\' && i+1 < len(rest) && strings.IndexByte("\\\"$`\n", rest[i+1]) >= 0 {
			if i++; rest[i] == '\n' {
				continue
			}
		}
		value = append(value, rest[i])
	}
	return string(value)
}

// splitWords splits as systemd does for $VARIABLE in a command line.
func splitWords(line string) []string {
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
