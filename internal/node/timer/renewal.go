package timer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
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

// renewal is the timer that renews the certificates of a control plane or an etcd host. flags are added to its command.
func renewal(name, program, calendar string, flags ...string) service {
	return service{
		name:        name,
		description: "Renew the control plane's certificates when they are due",
		command:     append(renewalCommand(program), flags...),
		timing:      "OnCalendar=" + calendar + "\nPersistent=true",
		onEtcdHosts: true,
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
	return a.run(ctx, plan.Step{
		Name: "auto-renew",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return planAutoRenewal(ctx, v, a.Layout, a.Program, calendar, a.Flags...), nil
		},
		Wait: func(ctx context.Context, v plan.View) error {
			if _, err := host.Systemctl(ctx, "is-active", commandRenewalUnit+".timer"); err != nil {
				return err
			}
			v.Notef("this node checks at %s, and renews when a third of a certificate's life is left; see `journalctl -u %s`", calendar, commandRenewalUnit)
			return nil
		},
	})
}

func planAutoRenewal(ctx context.Context, v plan.View, l layout.Layout, self, calendar string, flags ...string) []plan.Change {
	program := lastingPath(l, self)
	timer := renewal(commandRenewalUnit, program, calendar, flags...)
	timer.header = "# Written by `slipway certs auto-renew enable`; `disable` removes it.\n"
	changes := timer.plan(ctx, v, l)
	if program != self {
		changes = slices.Insert(changes, 0, plan.Change(renewalCopy.plan(l)))
	}
	return append(changes, renewalCopy.planNoFormer(l, timer)...)
}

// planRenewalMove moves the timer of `certs auto-renew` off the copy of an earlier release. Its flags and its time stay.
func planRenewalMove(v plan.View, l layout.Layout) (changes []plan.Change) {
	timer := renewal(commandRenewalUnit, "", "")
	unit := timer.files(l)[0]
	old, _ := v.ReadFile(unit.Path) // without it, there is nothing to move
	former := regexp.MustCompile(`(?m)^(ExecStart="?:?)` + regexp.QuoteMeta(renewalCopy.formerPath(l)))
	unit.Content = former.ReplaceAll(old, []byte("${1}"+renewalCopy.path(l)))
	// A run that was cut off after it wrote the unit has left the former copy.
	unfinished := bytes.Contains(old, []byte(renewalCopy.path(l))) && host.Exists(renewalCopy.formerPath(l))
	if bytes.Equal(unit.Content, old) && !unfinished {
		return nil
	}
	return append([]plan.Change{renewalCopy.plan(l), unit, timer.planStart()}, renewalCopy.planNoFormer(l, timer)...)
}

// AutoRenews reports whether the host has the timer of `certs auto-renew`.
func AutoRenews(v plan.View) bool { return v.Exists(unitDir + commandRenewalUnit + ".timer") }

// PlanAutoRenewal gives a restored control plane that timer, without flags. One that the host had already stays as it is.
func PlanAutoRenewal(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if AutoRenews(v) && !v.Owed(commandRenewalUnit) {
		return nil, nil
	}
	if !host.BootedBySystemd() {
		v.Warn(finding.Warnf(pki.Finding, "the backup's host renewed its certificates on a timer, which needs systemd").
			Next("have cron run `%s` once a day", strings.Join(renewalCommand(spec.Program), " ")))
		return nil, nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	life := creds.PeriodOr(spec.Cluster.CertificateValidityPeriod, pki.DefaultValidity)
	return planAutoRenewal(ctx, v, spec.Layout, self, renewalCalendar(spec.Node.Name, life)), nil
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
	return append(renewal(commandRenewalUnit, "", "").planRemoval(v, l), renewalCopy.planRemoval(l)...)
}

func (a AutoRenew) run(ctx context.Context, step plan.Step) error {
	if err := host.Privileged().Err(); err != nil {
		return err
	}
	// No lock: a timer that has missed its time starts a renewal at once, which needs it.
	return (&plan.Runner{Report: a.Options.Report}).Run(ctx, []plan.Step{step})
}

// lastingPath is where the timer finds the program. Only an installed one is sure to stay where it is, and to get updates there.
func lastingPath(l layout.Layout, program string) string {
	installed := strings.HasPrefix(program, "/usr/") || strings.HasPrefix(program, "/opt/")
	if installed && !strings.HasPrefix(program, l.ProgramsDir()+"/") {
		return program
	}
	return renewalCopy.path(l)
}
