package files

import (
	"io/fs"
	"regexp"
	"slices"
	"unicode/utf8"

	"slipway/internal/config"
	"slipway/internal/patch"
	"slipway/internal/redact"
	"slipway/internal/usertext"
)

// secretKind finds a Secret wherever it stands: in any document, in a list, in another object's text, or in a template that does not parse.
var secretKind = regexp.MustCompile(`\bkind\\?["']?\s*:\s*\\?["']?Secret(List)?\b`)

// showable reports content that a diff may show: Kubernetes' own kinds, whose keys the runner knows how to hide,
// and text that everyone on the host can read anyway.
func showable(name string, content []byte, mode fs.FileMode) bool {
	if !utf8.Valid(content) || secretKind.Match(content) {
		return false
	}
	documents := usertext.Split(string(content))
	lacksKind := func(document string) bool { return config.ParseDocument([]byte(document)).String("kind") == "" }
	onlyKinds := len(documents) > 0 && !slices.ContainsFunc(documents, lacksKind)
	return onlyKinds || patch.File{Name: name}.Target() != "" || mode&0o004 != 0
}

// MayBeSecret reports a file of which a diff would hide all or a part.
func (f File) MayBeSecret() bool {
	text, secrets := string(f.Content), redact.New()
	secrets.MeetText(text)
	return !showable(f.Path, f.Content, f.Mode) || secrets.Scrub(text) != text
}
