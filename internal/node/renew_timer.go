package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const (
	renewalUnit  = "slipway-renew-certs"
	renewalTimer = renewalUnit + ".timer"
	unitDir      = "/etc/systemd/system/"
	owedReload   = "systemd"
)

// AutoRenewal is the systemd timer that runs `certs renew all --restart --if-due`.
type AutoRenewal struct {
	Inventory
	Options Options
	// Command is the program's path and its arguments.
	Command []string
}

// Enable installs and starts the timer.
func (a AutoRenewal) Enable(ctx context.Context) error {
	if !host.BootedBySystemd() {
		return finding.Errorf("", "automatic renewal needs systemd, which does not run this machine").
			Next("have cron run `%s` once a day, at another time on each control plane", strings.Join(a.Command, " "))
	}
	own := a.ownLeaves()
	if len(own) == 0 {
		return finding.Errorf("", "this node has no certificate that it can renew").
			Next("enable this on control planes that hold the CA's key; a kubelet renews its own certificate")
	}
	shortest := slices.MinFunc(own, func(x, y Expiry) int { return cmp.Compare(pki.Life(x.Cert), pki.Life(y.Cert)) })
	hostname, err := host.Hostname()
	if err != nil {
		return err
	}
	calendar := renewalCalendar(cmp.Or(kubeletIdentity(a.Layout), hostname), pki.Life(shortest.Cert))
	return a.run(ctx, plan.Step{Name: "auto-renew/units", Plan: func(context.Context, plan.View) ([]plan.Change, error) {
		return []plan.Change{
			plan.File{Path: unitDir + renewalUnit + ".service", Content: renewalService(a.Layout, a.Command), Mode: 0o644, Owes: []string{owedReload}},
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
func (a AutoRenewal) Disable(ctx context.Context) error {
	return a.run(ctx, plan.Step{Name: "auto-renew", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		changes := planNoAutoRenewal(v)
		if changes == nil {
			v.Notef("automatic renewal is not enabled on this node")
		}
		return changes, nil
	}})
}

func planNoAutoRenewal(v plan.View) []plan.Change {
	timer, service := unitDir+renewalTimer, unitDir+renewalUnit+".service"
	if !v.Exists(timer) && !v.Exists(service) {
		return nil
	}
	var changes []plan.Change
	if v.Exists(timer) {
		changes = append(changes, systemctl("disable", "--now", renewalTimer))
	}
	return append(changes, plan.File{Path: timer, Remove: true}, plan.File{Path: service, Remove: true}, systemctl("daemon-reload"))
}

func (a AutoRenewal) run(ctx context.Context, steps ...plan.Step) error {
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

func renewalService(l layout.Layout, command []string) []byte {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "\n", `\n`, "\r", `\r`)
	words := make([]string, len(command))
	for n, word := range command {
		words[n] = `"` + escape.Replace(word) + `"`
	}
	// The colon turns off the expansion of $NAME.
	words[0] = `":` + words[0][1:]
	return fmt.Appendf(nil, unitHeader+`[Unit]
Description=Renew the Kubernetes control plane's certificates when they are due
After=network-online.target time-sync.target kubelet.service
ConditionPathExists=%s

[Service]
Type=oneshot
ExecStart=%s
`, l.Manifest(layout.APIServer), strings.Join(words, " "))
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

// ownLeaves are the certificates that this node can renew.
func (i Inventory) ownLeaves() []Expiry {
	leaves, _, _ := i.Expiries()
	return slices.DeleteFunc(leaves, func(e Expiry) bool { return e.Cert == nil || e.External })
}

// Due reports whether a renewal with restarts has work to do: a certificate has less than a third of
// its life left, or an earlier renewal did not finish.
func (i Inventory) Due(ctx context.Context, now time.Time) (bool, error) {
	if _, _, unreadable := i.Expiries(); unreadable != nil {
		return false, unreadable
	}
	kubelet, _ := pki.ReadFile(os.ReadFile).Leaf(i.kubeletCredential())
	loopback, _ := i.loopbackCert(ctx, diskView())
	return slices.ContainsFunc(i.ownLeaves(), func(e Expiry) bool { return pki.Due(e.Cert, now) }) ||
		kubelet != nil && pki.RotationOverdue(kubelet, now) ||
		loopback != nil && pki.Due(loopback, now) ||
		exists(journalPath(i.Layout, operationRenew)), nil
}
