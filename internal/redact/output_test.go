package redact

import (
	"strings"
	"testing"
)

func TestAProgramsOutputIsFitToShow(t *testing.T) {
	output := Output{Secrets: New()}
	for _, line := range [][2]string{
		{"\x1b[2J\x1b[1;31mred\x1b(B\x1b[m\tplain\a", "red\tplain"},
		{"\x1b]0;a title\atext\x1b]52;c;YQ==\x1b\\", "text"},
		{"10%\r100%\r", "100%"},
		{"a\xffb\u009b", "a\ufffdb"},
		{"abcdef.\x1b[1m0123456789abcdef", "abcdef." + Hidden},
		{"-----BEGIN EC PRIVATE KEY-----", Hidden},
		{"MHcCAQ==", Hidden},
		{"-----END EC PRIVATE KEY-----", "-----END EC PRIVATE KEY-----"},
		{"done", "done"},
		{strings.Repeat("é", 50_000), strings.Repeat("é", maxLine) + " [cut]"},
	} {
		if got := output.Line(line[0]); got != line[1] {
			t.Errorf("%.80q became %.80q, want %.80q", line[0], got, line[1])
		}
	}
}
