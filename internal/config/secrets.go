package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"slipway/internal/finding"
)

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

var (
	secretPath = regexp.MustCompile(`(?i)^(discovery|controlPlane)$|tokens?(\[\d+\])?$|certificateKey|secret|password|header|extraEnvs`)
	argPath    = regexp.MustCompile(`(?i)args`)
)

// mayBeSecret reports a value that messages must not show. Of flags, only short numbers and booleans are shown.
func mayBeSecret(path string, node *yaml.Node) bool {
	const short = 6
	return secretPath.MatchString(path) || argPath.MatchString(path) && (node.ShortTag() == "!!str" || len(node.Value) > short)
}
