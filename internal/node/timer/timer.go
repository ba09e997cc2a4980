// Package timer has systemd run what a control plane does with no operator present: renewals, backups and approvals.
package timer

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/remote"
)

const unitDir = "/etc/systemd/system/"

// service is a unit of systemd, with its timer if it has one.
type service struct {
	name, description string
	// header is a comment that says who wrote the files.
	header  string
	command []string
	// timing is the timer's settings. Without any, the service runs all the time.
	timing string
}

// started is the unit that systemd is told to keep going.
func (s service) started() string {
	if s.timing != "" {
		return s.name + ".timer"
	}
	return s.name + ".service"
}

func (s service) files(l layout.Layout) []plan.File {
	unit := fmt.Sprintf("%s[Unit]\nDescription=%s\n", s.header, s.description)
	run := fmt.Sprintf("%sAfter=network-online.target kubelet.service\nConditionPathExists=%s\n\n[Service]\nExecStart=%s\n",
		unit, l.Manifest(layout.APIServer), execLine(s.command))
	file := func(suffix, text string) plan.File {
		return plan.File{Path: unitDir + s.name + suffix, Content: []byte(text), Mode: 0o644, Owes: []string{s.name}}
	}
	if s.timing == "" {
		return []plan.File{file(".service", run+"Restart=always\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n")}
	}
	return []plan.File{file(".service", run+"Type=oneshot\n"), file(".timer", unit+"\n[Timer]\n"+s.timing+"\n\n[Install]\nWantedBy=timers.target\n")}
}

func (s service) plan(ctx context.Context, v plan.View, l layout.Layout) (changes []plan.Change) {
	for _, file := range s.files(l) {
		if old, _ := v.ReadFile(file.Path); !bytes.Equal(old, file.Content) {
			changes = append(changes, file)
		}
	}
	_, disabled := host.Systemctl(ctx, "is-enabled", s.started())
	_, stopped := host.Systemctl(ctx, "is-active", s.started())
	if changes == nil && !v.Owed(s.name) && disabled == nil && stopped == nil {
		return nil
	}
	reload, enable, restart := systemctl("daemon-reload"), systemctl("enable", s.started()), systemctl("restart", s.started())
	reload.Name, enable.Name, restart.Name, restart.Settles = "", "", "start "+s.started(), s.name
	return append(changes, reload, enable, restart)
}

func (s service) planRemoval(v plan.View, l layout.Layout) (changes []plan.Change) {
	if v.Exists(unitDir + s.started()) {
		changes = append(changes, systemctl("disable", "--now", s.started()))
	}
	for _, file := range slices.Backward(s.files(l)) {
		if v.Exists(file.Path) {
			changes = append(changes, plan.File{Path: file.Path, Remove: true})
		}
	}
	if changes == nil {
		return nil
	}
	return append(changes, systemctl("daemon-reload"))
}

// planProgram keeps a copy of this program for units to run.
// Its action has no name unless the copy is missing: a newer slipway is no difference in the node's config.
func planProgram(to string) []plan.Change {
	refresh := plan.Action{Do: func(ctx context.Context) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		ours, err := remote.LocalFile(self, "", 0)
		if theirs, _ := remote.LocalFile(to, "", 0); err != nil || ours.SHA256 == theirs.SHA256 {
			return err
		}
		if err := copyProgram(self, to); err != nil {
			return err
		}
		if to == servicesProgram(host.Layout()) {
			_, _ = host.Systemctl(ctx, "try-restart", ApproverUnit) // there may be no such unit
		}
		return nil
	}}
	if !host.Exists(to) {
		refresh.Name = "copy slipway to " + to
	}
	return []plan.Change{refresh}
}

// planNoProgram removes a copy of planProgram's, with all in its folder.
func planNoProgram(path string) []plan.Change {
	if !host.Exists(path) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "remove " + path, Do: func(context.Context) error { return os.RemoveAll(filepath.Dir(path)) }}}
}

func systemctl(args ...string) plan.Action {
	return plan.Action{Name: "run systemctl " + strings.Join(args, " "), Do: func(ctx context.Context) error {
		_, err := host.Systemctl(ctx, args...)
		return err
	}}
}

func execLine(command []string) string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "\n", `\n`, "\r", `\r`)
	words := make([]string, len(command))
	for n, word := range command {
		words[n] = `"` + escape.Replace(word) + `"`
	}
	// The colon turns off the expansion of $NAME.
	words[0] = `":` + words[0][1:]
	return strings.Join(words, " ")
}

func copyProgram(from, to string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer program.Close()
	return atomicfile.Copy(to, program, 0o755)
}
