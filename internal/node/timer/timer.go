// Package timer has systemd run what a node does with no operator present: renewals, backups, approvals, the virtual IP and gauges.
package timer

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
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
	// environmentFile may be empty, and may name a file that does not exist.
	environmentFile string
	// urgent marks a service that runs all the time, and that clients wait for while it is down.
	urgent bool
	// onWorkers marks a service that every Linux node has, and not only the control planes.
	onWorkers bool
	// onEtcdHosts marks a service that a host has too if it runs only etcd.
	onEtcdHosts bool
	// input may be nil. It gives a file that the command reads, which comes and goes with the unit.
	input func(layout.Layout) plan.File
}

// installed lists the services whose units this host has. They have no commands.
func installed() []service {
	_, all := servicesOf(new(config.Spec))
	all = append(all, renewal(commandRenewalUnit, "", ""))
	return slices.DeleteFunc(all, func(s service) bool { return !host.Exists(unitDir + s.name + ".service") })
}

// installedBy is the command that puts the service in order.
func (s service) installedBy() string {
	if s.name == commandRenewalUnit {
		return "slipway certs auto-renew enable"
	}
	return "slipway apply"
}

// started is the unit that systemd is told to keep going.
func (s service) started() string {
	if s.timing != "" {
		return s.name + ".timer"
	}
	return s.name + ".service"
}

// neededFile shows that the host is still what a service is for.
func neededFile(l layout.Layout, onWorkers bool) string {
	switch {
	case node.IsEtcdHost(l):
		return l.Manifest(layout.Etcd)
	case onWorkers:
		return l.Kubeconfig(layout.KubeletConf)
	}
	return l.Manifest(layout.APIServer)
}

func (s service) files(l layout.Layout) []plan.File {
	unit := fmt.Sprintf("%s[Unit]\nDescription=%s\n", s.header, s.description)
	restart := "Restart=always\nRestartSec=5\n"
	if s.urgent {
		unit += "StartLimitIntervalSec=0\n"
		restart = "Restart=always\nRestartSec=500ms\nTimeoutStopSec=10\n"
	}
	run := fmt.Sprintf("%sAfter=network-online.target kubelet.service\nConditionPathExists=%s\n\n[Service]\nExecStart=%s\n",
		unit, neededFile(l, s.onWorkers), execLine(s.command))
	if s.environmentFile != "" {
		run += "EnvironmentFile=-" + s.environmentFile + "\n"
	}
	file := func(suffix, text string) plan.File {
		return plan.File{Path: unitDir + s.name + suffix, Content: []byte(text), Mode: 0o644, Owes: []string{s.name}}
	}
	if s.timing == "" {
		files := []plan.File{file(".service", run+restart+"\n[Install]\nWantedBy=multi-user.target\n")}
		if s.input != nil {
			input := s.input(l)
			input.Owes = []string{s.name}
			files = append(files, input)
		}
		return files
	}
	return []plan.File{file(".service", run+"Type=oneshot\n"), file(".timer", unit+"\n[Timer]\n"+s.timing+"\n\n[Install]\nWantedBy=timers.target\n")}
}

// plan ends every change with a proof. A service that needs no change is proved now, since an enabled timer says nothing of its program.
func (s service) plan(ctx context.Context, v plan.View, l layout.Layout) []plan.Change {
	changes := s.planAnew(v, l)
	filesAreRight := len(changes) == 1
	if filesAreRight && !v.Owed(s.name) && s.keptGoing(ctx) {
		err := s.prove(ctx, Starts)
		if err == nil {
			return nil
		}
		v.InPreview().Warn(finding.From(err)[0]) // the real run puts the program back first, and fails if that does not help
	}
	return changes
}

// planAnew writes the files that differ, and starts the service again.
func (s service) planAnew(v plan.View, l layout.Layout) (changes []plan.Change) {
	for _, file := range s.files(l) {
		if old, _ := v.ReadFile(file.Path); !bytes.Equal(old, file.Content) {
			changes = append(changes, file)
		}
	}
	return append(changes, s.planStart())
}

// planStart proves the service before it enables it, so that one which cannot run is not left enabled.
func (s service) planStart() plan.Action {
	return plan.Action{Name: "prove and start " + s.started(), Settles: s.name, Do: func(ctx context.Context) error {
		if _, err := host.Systemctl(ctx, "daemon-reload"); err != nil {
			return err
		}
		if err := s.prove(ctx, Starts); err != nil {
			return err
		}
		s.forgetFailure(ctx)
		if _, err := host.Systemctl(ctx, "enable", s.started()); err != nil {
			return err
		}
		_, err := host.Systemctl(ctx, "restart", s.started())
		return err
	}}
}

func (s service) keptGoing(ctx context.Context) bool {
	_, disabled := host.Systemctl(ctx, "is-enabled", s.started())
	_, stopped := host.Systemctl(ctx, "is-active", s.started())
	return disabled == nil && stopped == nil
}

// forgetFailure is for a unit that has been replaced or removed, and whose last run therefore no longer counts.
func (s service) forgetFailure(ctx context.Context) {
	_, _ = host.Systemctl(ctx, "reset-failed", s.name+".service") // it fails for a unit that is not loaded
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
	return append(changes, plan.Action{Name: "run systemctl daemon-reload", Do: func(ctx context.Context) error {
		_, err := host.Systemctl(ctx, "daemon-reload")
		s.forgetFailure(ctx)
		return err
	}})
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
		if n > 0 { // systemd expands $NAME in the arguments, but not in the program's path
			word = strings.ReplaceAll(word, "$", "$$")
		}
		words[n] = `"` + escape.Replace(word) + `"`
	}
	return strings.Join(words, " ")
}
