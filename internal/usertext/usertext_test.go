package usertext

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestHowAFileWasSaved(t *testing.T) {
	const clean = "a: é\n---\nb: 2\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return text
	}
	for saved, refusal := range map[string]string{
		clean: "", "\ufeff" + clean: "", strings.ReplaceAll(clean, "\n", "\r"): "",
		utf16(unicode.LittleEndian, unicode.UseBOM): "", utf16(unicode.BigEndian, unicode.UseBOM): "",
		utf16(unicode.LittleEndian, unicode.IgnoreBOM): "UTF-16 without a byte-order mark", "a: \xe9\n": "Latin-1",
	} {
		documents, found := Reader{}.Read("f", []byte(saved))
		if refusal != "" && (len(found) != 1 || !strings.Contains(found[0].Summary, refusal)) ||
			refusal == "" && (len(documents) != 2 || documents[0].Text+documents[1].Text != clean) {
			t.Errorf("%q gives %+v and %v", saved, documents, found)
		}
	}
}

func TestALostAnchorHasItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"a: &net 1\n---\nb: *net\n":     "in another document",
		"b: *net\n---\na: [&net 1]\n":   "in another document",
		"b: *net\na: &net 1\n":          "further down",
		"a: &network 1\n---\nb: *net\n": "no anchor has this name",
		"b: *.example.com\n":            `as in "*.example.com"`,
	} {
		_, found := Reader{}.Read("f", []byte(text))
		if len(found) != 1 || !strings.Contains(found[0].Remedy, want) {
			t.Errorf("%q: got %#v, want %q", text, found, want)
		}
	}
}
