package redact

import (
	"regexp"
	"strings"
	"unicode"
)

// maxLine is the number of characters that are shown of a line.
const maxLine = 2000

var (
	// escapeSequence matches a terminal's commands: those with parameters, those with a text, and the short ones.
	escapeSequence = regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\a\x1b]*|[ -/]*[0-~])`)
	keyBegins      = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----$`)
	base64Line     = regexp.MustCompile(`^\s*[A-Za-z0-9+/=]+$`)
)

// Output makes another program's output fit to show, line by line.
type Output struct {
	Secrets *Redactor
	inKey   bool
}

// Line gives the next line without secrets or commands for the terminal, and of a length that can be read.
func (o *Output) Line(line string) string {
	line = plainText(line)
	if o.inKey && base64Line.MatchString(line) {
		return Hidden
	}
	o.inKey = keyBegins.MatchString(line)
	shown := []rune(o.Secrets.Scrub(line))
	if len(shown) > maxLine {
		return string(shown[:maxLine]) + " [cut]"
	}
	return string(shown)
}

// plainText keeps only the last state of a line that redraws itself, as a progress bar does.
func plainText(line string) string {
	line = strings.TrimRight(escapeSequence.ReplaceAllString(line, ""), "\r")
	line = line[strings.LastIndex(line, "\r")+1:]
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) && c != '\t' {
			return -1
		}
		return c
	}, line)
}
