package render

import (
	"regexp"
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
