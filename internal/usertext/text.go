package usertext

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns the file as UTF-8 with plain line ends.
func Decode(data []byte) string {
	text, _, _ := transform.String(encoding.BOMOverride(transform.Nop), string(data)) // it replaces what it cannot decode
	// Files that were joined together have a byte-order mark in the middle too, and DOS tools end a file with Ctrl-Z.
	return strings.TrimSuffix(strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(text), "\x1a")
}

// chunk is the text from one "---" to the next. Each is parsed alone, so that one syntax error hides no other mistake.
type chunk struct {
	// offset is the number of lines before it.
	offset int
	text   string
}

// IsSeparator reports the line between two documents.
func IsSeparator(line string) bool {
	rest, ok := strings.CutPrefix(line, "---")
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\n"))
}

func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// split leaves out the chunks that hold nothing but comments.
func split(text string) []chunk {
	var chunks []chunk
	var start, end, offset, number int
	var filled bool
	flush := func() {
		if filled {
			chunks = append(chunks, chunk{offset, text[start:end]})
		}
		start, offset, filled = end, number, false
	}
	for line := range strings.Lines(text) {
		content := line
		if IsSeparator(line) {
			flush()
			content = line[len("---"):]
		}
		filled = filled || !isBlank(content) && !strings.HasPrefix(line, "%YAML") && strings.TrimSpace(line) != "..."
		end += len(line)
		number++
	}
	flush()
	return chunks
}

// Split gives the text of each document, of manifests too, without parsing or judging it.
func Split(text string) (documents []string) {
	for _, c := range splitJSON(split(Decode([]byte(text)))) {
		documents = append(documents, c.text)
	}
	return documents
}

// splitJSON gives each JSON object a chunk of its own, where several follow each other as jq prints them.
func splitJSON(chunks []chunk) []chunk {
	var all []chunk
	for _, c := range chunks {
		for {
			rest := strings.TrimLeft(c.text, " \t\n")
			var object json.RawMessage
			if !strings.HasPrefix(rest, "{") || json.NewDecoder(strings.NewReader(rest)).Decode(&object) != nil {
				all = append(all, c)
				break
			}
			offset := c.offset + strings.Count(c.text[:len(c.text)-len(rest)], "\n")
			all = append(all, chunk{offset, string(object)})
			c = chunk{offset + bytes.Count(object, []byte("\n")), rest[len(object):]}
			if strings.TrimSpace(c.text) == "" {
				break
			}
		}
	}
	return all
}

// unreadableLine finds what the YAML parser refuses without naming a line.
func unreadableLine(text string) (number int, problem string) {
	for line := range strings.Lines(text) {
		number++
		switch {
		case strings.Contains(line, "\x00"):
			return number, "holds a zero byte, as UTF-16 without a byte-order mark does, and UTF-32"
		case strings.HasSuffix(line, string(utf8.RuneError)):
			return number, "ends in the middle of a character"
		case !utf8.ValidString(line):
			return number, "is not UTF-8 text; it may be Latin-1 or a Windows code page"
		case strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' }):
			return number, "holds a control character"
		}
	}
	return 0, ""
}

// jsonEscape matches each escape of a JSON string, and the two halves of a surrogate pair as one.
var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB]..\\u....|\\.`)

// jsonAsYAML respells the escapes that JSON has and the YAML parser lacks, and the tabs that JSON allows anywhere.
func jsonAsYAML(text string) string {
	if !json.Valid([]byte(strings.TrimPrefix(text, "---"))) {
		return text
	}
	return jsonEscape.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
		var plain string
		if escape != `\/` && len(escape) == 2 || json.Unmarshal([]byte(`"`+escape+`"`), &plain) != nil {
			return escape
		}
		return plain
	})
}

func parse(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

var (
	parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	anchorName   = regexp.MustCompile(`anchor '.*'`)
	lostAnchor   = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// NonBreakingSpace is the remedy for one.
const NonBreakingSpace = "there is a non-breaking space here, as in text copied from a web page; type the spaces again"

// explainSyntax finds the line of a syntax error, and words it without any of the file's text.
// The parser often names the start of the enclosing block, so the line is found as the end
// of the shortest beginning of the text that fails in the same way.
// file is the whole text, of which text is one document.
func explainSyntax(text, file string, failure error) (line int, problem, remedy string) {
	const searchLimit = 128 << 10
	lines := slices.Collect(strings.Lines(text[:min(len(text), searchLimit)]))
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parse(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	problem = anchorName.ReplaceAllString(parserPrefix.ReplaceAllString(failure.Error(), ""), "anchor")
	culprit := lines[index]
	indent := culprit[:len(culprit)-len(strings.TrimLeft(culprit, " \t"))]
	anchor := lostAnchor.FindStringSubmatch(failure.Error())
	switch {
	case anchor != nil && definesAnchor(text, anchor[1]):
		remedy = "the anchor is set further down; move it above this line"
	case anchor != nil && definesAnchor(file, anchor[1]):
		remedy = "the anchor is in another document, and an anchor ends at the next ---; write its value out here"
	case anchor != nil:
		remedy = "no anchor has this name; correct the name, or put a value that starts with * in quotes"
	case strings.Contains(indent, "\t"):
		remedy = "indent with spaces; YAML does not allow tabs there"
	case strings.Contains(lines[max(index-1, 0)]+culprit, "\u00a0"):
		remedy = NonBreakingSpace
	case strings.HasPrefix(culprit, "```"):
		remedy = "remove the Markdown fence around the text"
	case strings.Contains(culprit, "*"):
		remedy = `put a value that starts with * in quotes, as in "*.example.com"`
	case strings.Contains(culprit, "{{") || strings.Contains(culprit, "{%"):
		remedy = "the line holds a template placeholder; render the template first"
	default:
		remedy = "check the indentation, colons, quotes and brackets on this line and the one before it"
	}
	return index + 1, problem, remedy
}

func definesAnchor(text, name string) bool {
	return regexp.MustCompile(`(^|[\s\[{,])&` + regexp.QuoteMeta(name) + `(\s|$)`).MatchString(text)
}
