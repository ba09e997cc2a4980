package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"slipway/internal/cli"
)

const readme = "../../README.md"

var (
	fenced   = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	codeSpan = regexp.MustCompile("`([^`]+)`")
	link     = regexp.MustCompile(`\]\(([^):]*)\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)`)
)

// pages maps the path of each page of the manual to its text.
func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob("../../docs/*.md")
	texts := map[string]string{}
	for _, path := range append(paths, readme) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(text)
	}
	return texts
}

func matches(pattern *regexp.Regexp, text string) []string {
	var found []string
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors are the names that GitHub gives a page's headings.
func anchors(text string) []string {
	names, dropped := matches(heading, fenced.ReplaceAllString(text, "")), regexp.MustCompile(`[^\w -]`)
	for i, name := range names {
		names[i] = strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(name), ""), " ", "-")
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	for path, text := range all {
		for _, target := range matches(link, codeSpan.ReplaceAllString(fenced.ReplaceAllString(text, ""), "")) {
			file, anchor, _ := strings.Cut(target, "#")
			linked := path
			if file != "" {
				linked = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(linked); err != nil {
				t.Errorf("%s links to %s: %v", path, target, err)
			} else if anchor != "" && !slices.Contains(anchors(all[linked]), anchor) {
				t.Errorf("%s links to %s, which has no such heading", path, target)
			}
		}
		if name := filepath.Base(path); path != readme && !strings.Contains(all[readme], "(docs/"+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
}

// examples returns the arguments of each slipway command line in a page's shell blocks and code spans.
func examples(text string) [][]string {
	lines := matches(codeSpan, fenced.ReplaceAllString(text, ""))
	for _, block := range fenced.FindAllStringSubmatch(text, -1) {
		if block[1] == "sh" || block[1] == "powershell" {
			lines = append(lines, strings.Split(strings.ReplaceAll(block[2], "\\\n", ""), "\n")...)
		}
	}
	command := regexp.MustCompile(`^\s*(?:sudo )?(?:\S*[/\\])?slipway(?:\.exe)? ([^#|>;&]*)`)
	var found [][]string
	for _, line := range lines {
		if match := command.FindStringSubmatch(line); match != nil {
			found = append(found, strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(match[1])))
		}
	}
	return found
}

// unknownWord returns the first subcommand or flag that does not exist.
func unknownWord(root *cobra.Command, args []string) string {
	cmd, rest, _ := root.Find(args)
	cmd.InitDefaultHelpFlag()
	if len(rest) > 0 && cmd.HasSubCommands() && cmd.Use == cmd.Name() && regexp.MustCompile(`^[a-z]`).MatchString(rest[0]) {
		return rest[0]
	}
	for _, word := range rest {
		if word == "--" { // another program's command line follows
			break
		}
		name, _, _ := strings.Cut(word, "=")
		if long, ok := strings.CutPrefix(name, "--"); ok && long != "" && cmd.Flag(long) == nil ||
			len(name) == 2 && name[0] == '-' && cmd.Flags().ShorthandLookup(name[1:]) == nil {
			return word
		}
	}
	return ""
}

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	root, count := cli.Commands(), 0
	for _, wrong := range []string{"ini", "token creat", "init --pod-cidr x", "init -z"} {
		if unknownWord(root, strings.Fields(wrong)) == "" {
			t.Errorf("the test lets `slipway %s` through", wrong)
		}
	}
	for path, text := range pages(t) {
		for _, args := range examples(text) {
			count++
			if word := unknownWord(root, args); word != "" {
				t.Errorf("%s: `slipway %s`: there is no %s", path, strings.Join(args, " "), word)
			}
		}
	}
	if count < 50 {
		t.Errorf("only %d examples were found", count)
	}
}
