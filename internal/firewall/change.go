package firewall

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/shell"
)

// verb is what a command does to its rules.
type verb string

const (
	add    verb = "add"
	remove verb = "remove"
)

// Open adds those of the rules that the firewalls lack, and notes them as slipway's.
func (h Host) Open(ctx context.Context, rules []Rule) error {
	for _, tool := range toolsOf(rules) {
		own, err := h.Added()
		if err != nil {
			return err
		}
		current, err := h.read(ctx, tool)
		if err != nil {
			return err
		}
		missing := without(ofTool(rules, tool), current.rules())
		if err := h.writeRecord(union(own, claim(missing, own, current))); err != nil {
			return err
		}
		if err := h.change(ctx, tool, add, missing); err != nil {
			return err
		}
	}
	return nil
}

// Close removes those of the rules that slipway has added, from a firewall that has been switched off too.
func (h Host) Close(ctx context.Context, rules []Rule) error {
	for _, tool := range toolsOf(rules) {
		own, err := h.Added()
		if err != nil {
			return err
		}
		going := among(ofTool(rules, tool), own)
		if err := h.takeOut(ctx, tool, going); err != nil {
			return err
		}
		if err := h.writeRecord(without(own, going)); err != nil {
			return err
		}
	}
	return nil
}

func (h Host) takeOut(ctx context.Context, tool Tool, rules []Rule) error {
	program := map[Tool]string{Firewalld: firewallCmd, UFW: ufwProgram}[tool]
	if !h.Has(program) { // it has been uninstalled since
		return nil
	}
	current, err := h.read(ctx, tool)
	if err != nil {
		return err
	}
	return h.change(ctx, tool, remove, among(rules, current.rules()))
}

// change reads the rules back afterwards, since firewall-cmd succeeds if any one rule of a batch does.
func (h Host) change(ctx context.Context, tool Tool, what verb, rules []Rule) error {
	if len(rules) == 0 {
		return nil
	}
	offline := tool == Firewalld && !h.runsFirewalld(ctx)
	failed := finding.Errorf(Finding, "%s did not %s these rules", tool, what).
		Next("see what it says when you %s one by hand; then run the same command again", what)
	for _, command := range commands(what, rules, offline) {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A command is left to finish: ufw stores a rule first, and only then makes it live.
		if _, err := h.Run(context.WithoutCancel(ctx), command[0], command[1:]...); err != nil {
			return failed.Quoting(err.Error())
		}
	}
	current, err := h.read(ctx, tool)
	if err != nil {
		return err
	}
	wrong := without(rules, current.rules())
	if what == remove {
		wrong = among(rules, current.rules())
	}
	if len(wrong) > 0 {
		return failed.Quoting(Describe(wrong)...)
	}
	return h.flush(rules)
}

// flush makes the stored rules outlast a power cut, which neither firewall sees to.
func (h Host) flush(rules []Rule) error {
	var files []string
	for _, rule := range rules {
		if rule.Tool == UFW {
			files = append(files, "/etc/ufw/user.rules", "/etc/ufw/user6.rules")
		} else {
			files = append(files, "/etc/firewalld/zones/"+rule.Zone+".xml")
		}
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		if err := atomicfile.Flush(h.Root + file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Missing lists the rules that slipway has added, and that an active firewall no longer has.
func (h Host) Missing(ctx context.Context) ([]Rule, error) {
	own, err := h.Added()
	if err != nil || len(own) == 0 {
		return nil, err
	}
	var missing []Rule
	for _, tool := range h.Active(ctx) {
		current, err := h.read(ctx, tool)
		if err != nil {
			return nil, err
		}
		missing = append(missing, without(ofTool(own, tool), current.rules())...)
	}
	return missing, nil
}

func toolsOf(rules []Rule) []Tool {
	return slices.DeleteFunc([]Tool{Firewalld, UFW}, func(tool Tool) bool { return len(ofTool(rules, tool)) == 0 })
}

func commands(what verb, rules []Rule, offline bool) [][]string {
	return append(firewalldCommands(what, ofTool(rules, Firewalld), offline), ufwCommands(what, ofTool(rules, UFW))...)
}

// Script is a shell line that adds the rules. slipway keeps no record of those.
func Script(rules []Rule) string {
	var lines []string
	for _, command := range commands(add, rules, false) {
		lines = append(lines, shell.Quote(command...))
	}
	return strings.Join(lines, " && ")
}

// Describe gives a line for each rule. A rule of firewalld's that is both runtime and permanent has one line.
func Describe(rules []Rule) []string {
	all := setOf(rules)
	var lines []string
	for _, rule := range rules {
		if rule.Tool == UFW {
			lines = append(lines, "ufw "+rule.Text)
			continue
		}
		line := fmt.Sprintf("firewalld, zone %s: %s", rule.Zone, rule.Text)
		if rule.Kind == sourceKind {
			line = fmt.Sprintf("firewalld, zone %s: source %s", rule.Zone, rule.Text)
		}
		other := rule
		other.Permanent = !rule.Permanent
		switch {
		case !all[other] && rule.Permanent:
			lines = append(lines, line+" (permanent only)")
		case !all[other]:
			lines = append(lines, line+" (runtime only)")
		case rule.Permanent:
			lines = append(lines, line)
		}
	}
	return lines
}
