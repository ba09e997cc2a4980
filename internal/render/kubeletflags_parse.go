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
	_, line, _ := strings.Cut(string(data), KubeletArgsVariable+"=")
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
	return ParseArgs(words)
}

var (
	powerShellString = regexp.MustCompile(`'(?:[^']|'')*'|"[^"]*"`)
	powerShellWords  = regexp.MustCompile(`(?:` + powerShellString.String() + `|\S)+`)
)

// ParseKubeletFlags returns the flags that a Linux kubelet gets from a kubeadm-flags.env, whichever tool wrote it.
func ParseKubeletFlags(data []byte) []config.Arg {
	var value string
	for _, variable := range ParseEnvironment(data) {
		if variable.Name == KubeletArgsVariable {
			value = variable.Value
		}
	}
	return ParseArgs(SplitWords(value))
}

// KeepingOtherLines puts the flags of one Linux kubeadm-flags.env into another, whose other variables and comments stay.
func KeepingOtherLines(old, next []byte) []byte {
	rest := slices.Clone(old)
	for _, variable := range slices.Backward(ParseEnvironment(old)) {
		if variable.Name == KubeletArgsVariable {
			rest = slices.Delete(rest, variable.start, variable.end)
		}
	}
	return slices.Concat(next, rest)
}
