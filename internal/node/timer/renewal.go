package timer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// The renewal's timer is named for who asked for it, so that neither way undoes the other.
const (
	commandRenewalUnit  = "slipway-renew-certs"
	settingsRenewalUnit = "slipway-auto-renew"
)

// renewal is the timer that renews a control plane's certificates. flags are added to its command.
func renewal(name, program, calendar string, flags ...string) service {
	return service{
		name:        name,
		description: "Renew the control plane's certificates when they are due",
		command:     append(renewalCommand(program), flags...),
		timing:      "OnCalendar=" + calendar + "\nPersistent=true",
	}
}

func renewalCommand(program string) []string {
	return []string{program, "certs", "renew", "all", "--restart", "--if-due"}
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

// AutoRenew is `certs auto-renew`.
type AutoRenew struct {
	creds.Inventory
	Options node.Options
	// Program is the path of this slipway, and Flags are those that the timer gives to `certs renew`.
	Program string
	Flags   []string
}

// Enable installs and starts the timer.
func (a AutoRenew) Enable(ctx context.Context) error {
	if !host.BootedBySystemd() {
		command := strings.Join(append(renewalCommand(a.Program), a.Flags...), " ")
		return finding.Errorf("", "automatic renewal needs systemd, which does not run this machine").
			Next("have cron run `%s` once a day, at another time on each control plane", command)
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
	program := lastingPath(a.Layout, a.Program)
	timer := renewal(commandRenewalUnit, program, calendar, a.Flags...)
	timer.header = "# Written by `slipway certs auto-renew enable`; `disable` removes it.\n"
	return a.run(ctx, plan.Step{
		Name: "auto-renew",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			changes := timer.plan(ctx, v, a.Layout)
			if program != a.Program {
				changes = append(planProgram(program), changes...)
			}
			return changes, nil
		},
		Wait: func(ctx context.Context, v plan.View) error {
			if _, err := host.Systemctl(ctx, "is-active", timer.started()); err != nil {
				return err
			}
			v.Notef("this node checks at %s, and renews when a third of a certificate's life is left; see `journalctl -u %s`", calendar, timer.name)
			return nil
		},
	})
}

// Disable stops and removes the timer. A renewal that is under way finishes.
func (a AutoRenew) Disable(ctx context.Context) error {
	return a.run(ctx, plan.Step{Name: "auto-renew", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		changes := PlanRemoval(v)
		if v.Exists(unitDir + settingsRenewalUnit + ".timer") {
			v.Notef("%s.timer goes on renewing, until renewCertificates is taken out of the Settings", settingsRenewalUnit)
		} else if changes == nil {
			v.Notef("automatic renewal is not enabled on this node")
		}
		return changes, nil
	}})
}

// PlanRemoval stops and removes the timer of `certs auto-renew`, if there is one.
func PlanRemoval(v plan.View) []plan.Change {
	l := host.Layout()
	return append(renewal(commandRenewalUnit, "", "").planRemoval(v, l), planNoProgram(copyPath(l))...)
}

func (a AutoRenew) run(ctx context.Context, step plan.Step) error {
	if err := host.Privileged().Err(); err != nil {
		return err
	}
	// No lock: a timer that has missed its time starts a renewal at once, which needs it.
	return (&plan.Runner{Report: a.Options.Report}).Run(ctx, []plan.Step{step})
}

func copyPath(l layout.Layout) string { return l.StateDir() + "/timer/slipway" }

// lastingPath is where the timer finds the program. Only an installed one is sure to stay where it is, and to get updates there.
func lastingPath(l layout.Layout, program string) string {
	if strings.HasPrefix(program, "/usr/") || strings.HasPrefix(program, "/opt/") {
		return program
	}
	return copyPath(l)
}
