//go:build e2e && linux

package differential

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/release"
	"slipway/test/harness"
)

func helpDifferences() []difference {
	return []difference{differs("`stable-1`", `--kubernetes-version: kubeadm <shorthand= type=string default=stable-1>, slipway <shorthand= type=string>`)}
}

var (
	commandLine = regexp.MustCompile(`^  ([a-z][\w-]*)( |$)`)
	flagLine    = regexp.MustCompile(`^  (?:-(\w), |    )--([\w-]+)(?: (\S+))?(?:  |$)`)
	defaultText = regexp.MustCompile(`\(default (.*)\)$`)
)

// help is what one --help page promises.
type help struct {
	commands []string
	// flags holds the shorthand, type and default of each flag.
	flags meaning
	// aliases are the command's other names.
	aliases []string
}

func readHelp(t *testing.T, m *machine, path []string) help {
	t.Helper()
	text, err := m.run(t.Context(), nil, append(slices.Clone(path), "--help")...)
	must(t, err)
	page := help{flags: meaning{}}
	var section, current string
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.TrimRight(line, " ")
		switch {
		case line != "" && line[0] != ' ':
			section = line
		case section == "Aliases:" && line != "":
			page.aliases = strings.Split(strings.TrimSpace(line), ", ")
		case strings.HasSuffix(section, "Commands:"):
			if match := commandLine.FindStringSubmatch(line); match != nil {
				page.commands = append(page.commands, match[1])
			}
		case strings.HasSuffix(section, "Flags:"):
			if match := flagLine.FindStringSubmatch(line); match != nil {
				current = "--" + match[2]
				page.flags[current] = fmt.Sprintf("shorthand=%s type=%s", match[1], match[3])
			}
			if match := defaultText.FindStringSubmatch(line); match != nil {
				page.flags[current] += " default=" + strings.Trim(match[1], `"`)
			}
		}
	}
	return page
}

func TestEveryCommandAndFlagExists(t *testing.T) {
	binary := harness.Binary(t) // before t.Parallel, so that it is built once
	t.Parallel()
	for _, version := range harness.Versions() {
		if release.MinorsBetween("1.34", version) >= 0 {
			t.Run(version, func(t *testing.T) { compareHelp(t, releasedKubeadm(t, version), newMachine(t, binary, "kubeadm")) })
		}
	}
}

func releasedKubeadm(t *testing.T, version string) *machine {
	b, err := bundle.Ensure(t.Context(), bundle.Options{Version: version, Source: bundle.Packages})
	must(t, err)
	return newMachine(t, b.Binary("kubeadm"), "kubeadm")
}

func compareHelp(t *testing.T, kubeadm, slipway *machine) {
	commands, flags := 0, 0
	var walk func(path ...string)
	walk = func(path ...string) {
		name := strings.Join(append([]string{"kubeadm"}, path...), " ")
		want, got := readHelp(t, kubeadm, path), readHelp(t, slipway, path)
		commands++
		for _, flag := range slices.Sorted(maps.Keys(want.flags)) {
			flags++
			line := fmt.Sprintf("%s %s: kubeadm %s, slipway %s", name, flag, want.flags.show(flag), got.flags.show(flag))
			if want.flags[flag] != got.flags[flag] && !excused(helpDifferences(), line) {
				t.Error(line)
			}
		}
		for _, alias := range want.aliases {
			if !slices.Contains(got.aliases, alias) {
				t.Errorf("%s: slipway lacks the alias %s", name, alias)
			}
		}
		for _, command := range want.commands {
			if slices.Contains(got.commands, command) {
				walk(append(slices.Clone(path), command)...)
			} else {
				t.Errorf("%s %s: slipway lacks it", name, command)
			}
		}
	}
	walk()
	t.Logf("%d commands and %d flags compared", commands, flags)
	if commands < 100 || flags < 800 {
		t.Errorf("only %d commands and %d flags were compared", commands, flags)
	}
}
