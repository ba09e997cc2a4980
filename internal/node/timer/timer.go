// Package timer has systemd run what a control plane does with no operator present: renewals, backups and approvals.
package timer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const (
	renewalUnit  = "slipway-renew-certs"
	renewalTimer = renewalUnit + ".timer"
	unitDir      = "/etc/systemd/system/"
	owedReload   = "systemd"
)

// Renewal is the systemd timer that runs `certs renew all --restart --if-due`.
type Renewal struct {
	creds.Inventory
	Options node.Options
	// Command is the program's path and its arguments.
	Command []string
}

// Enable installs and starts the timer.
func (a Renewal) Enable(ctx context.Context) error {
	if !host.BootedBySystemd() {
		return finding.Errorf("", "automatic renewal needs systemd, which does not run this machine").
			Next("have cron run `%s` once a day, at another time on each control plane", strings.Join(a.Command, " "))
	}
	own := a.OwnLeaves()
	if len(own) == 0 {
		return finding.Errorf("", "this node has no certificate that it can renew").
			Next("enable this on control planes that hold the CA's key; a kubelet renews its own certificate")
	}
	shortest := slices.MinFunc(own, func(x, y creds.Expiry) int { return cmp.Compare(pki.Life(x.Cert), pki.Life(y.Cert)) })
	hostname, err := host.Hostname()
	if err != nil {
		return err
	}
	calendar := renewalCalendar(cmp.Or(node.KubeletName(a.Layout), hostname), pki.Life(shortest.Cert))
	command := append([]string{lastingPath(a.Layout, a.Command[0])}, a.Command[1:]...)
	return a.run(ctx, plan.Step{Name: "auto-renew/program", Plan: plan.Always(planCopy(a.Command[0], command[0])...)}, plan.Step{Name: "auto-renew/units", After: []string{"auto-renew/program"}, Plan: func(context.Context, plan.View) ([]plan.Change, error) {
		return []plan.Change{
			plan.File{Path: unitDir + renewalUnit + ".service", Content: renewalService(a.Layout, command), Mode: 0o644, Owes: []string{owedReload}},
			plan.File{Path: unitDir + renewalTimer, Content: renewalSchedule(calendar), Mode: 0o644, Owes: []string{owedReload}},
		}, nil
	}}, plan.Step{Name: "auto-renew/start", After: []string{"auto-renew/units"}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		_, disabled := host.Systemctl(ctx, "is-enabled", renewalTimer)
		_, stopped := host.Systemctl(ctx, "is-active", renewalTimer)
		if !v.Owed(owedReload) && disabled == nil && stopped == nil {
			return nil, nil
		}
		return []plan.Change{systemctl("daemon-reload"), systemctl("enable", renewalTimer), systemctl("restart", renewalTimer)}, nil
	}, Wait: func(ctx context.Context, v plan.View) error {
		if _, err := host.Systemctl(ctx, "is-active", renewalTimer); err != nil {
			return err
		}
		v.Notef("this node checks at %s, and renews when a third of a certificate's life is left; see `journalctl -u %s`", calendar, renewalUnit)
		return nil
	}})
}

// Disable stops and removes the timer. A renewal that is under way finishes.
func (a Renewal) Disable(ctx context.Context) error {
	return a.run(ctx, plan.Step{Name: "auto-renew", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		changes := PlanRemoval(v)
		if changes == nil {
			v.Notef("automatic renewal is not enabled on this node")
		}
		return changes, nil
	}})
}

// PlanRemoval stops and removes the timer, if there is one.
func PlanRemoval(v plan.View) []plan.Change {
	timer, service := unitDir+renewalTimer, unitDir+renewalUnit+".service"
	if !v.Exists(timer) && !v.Exists(service) {
		return nil
	}
	var changes []plan.Change
	if v.Exists(timer) {
		changes = append(changes, systemctl("disable", "--now", renewalTimer))
	}
	return append(changes, plan.File{Path: timer, Remove: true}, plan.File{Path: service, Remove: true}, plan.Action{Do: removeCopy}, systemctl("daemon-reload"))
}

func (a Renewal) run(ctx context.Context, steps ...plan.Step) error {
	if err := host.Privileged().Err(); err != nil {
		return err
	}
	// No lock: a timer that has missed its time starts a renewal at once, which needs it.
	return (&plan.Runner{Report: a.Options.Report}).Run(ctx, steps)
}

func systemctl(args ...string) plan.Action {
	return plan.Action{Name: "run systemctl " + strings.Join(args, " "), Do: func(ctx context.Context) error {
		_, err := host.Systemctl(ctx, args...)
		return err
	}}
}

// renewalCalendar gives each node a time of its own: daily, or hourly for certificates that live under a week.
func renewalCalendar(node string, life time.Duration) string {
	sum := sha256.Sum256([]byte(node))
	slot := time.Unix(int64(binary.BigEndian.Uint32(sum[:])), 0).UTC()
	if life < 7*24*time.Hour {
		return "*-*-* *:" + slot.Format("04:05") + " UTC"
	}
	return "*-*-* " + slot.Format(time.TimeOnly) + " UTC"
}

const unitHeader = "# Written by `slipway certs auto-renew enable`; `disable` removes it.\n"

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

func renewalService(l layout.Layout, command []string) []byte {
	return fmt.Appendf(nil, unitHeader+`[Unit]
Description=Renew the Kubernetes control plane's certificates when they are due
After=network-online.target time-sync.target kubelet.service
ConditionPathExists=%s

[Service]
Type=oneshot
ExecStart=%s
`, l.Manifest(layout.APIServer), execLine(command))
}

func renewalSchedule(calendar string) []byte {
	return fmt.Appendf(nil, unitHeader+`[Unit]
Description=Check whether the Kubernetes control plane's certificates are due for renewal

[Timer]
OnCalendar=%s
Persistent=true

[Install]
WantedBy=timers.target
`, calendar)
}

func copyPath(l layout.Layout) string { return l.StateDir() + "/timer/slipway" }

// lastingPath is where the timer finds the program. Only an installed one is sure to stay where it is, and to get updates there.
func lastingPath(l layout.Layout, program string) string {
	if strings.HasPrefix(program, "/usr/") || strings.HasPrefix(program, "/opt/") {
		return program
	}
	return copyPath(l)
}

func planCopy(from, to string) []plan.Change {
	if from == to {
		return nil
	}
	return []plan.Change{plan.Action{Name: "copy " + from + " to " + to + ", for the timer to run", Do: func(context.Context) error { return copyProgram(from, to) }}}
}

func copyProgram(from, to string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer program.Close()
	return atomicfile.Copy(to, program, 0o755)
}

func removeCopy(context.Context) error { return os.RemoveAll(filepath.Dir(copyPath(host.Layout()))) }
