package timer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/remote"
	"slipway/internal/shelf"
)

// The units that the Settings bring.
const (
	ApproverUnit = "slipway-approver"
	BackupUnit   = "slipway-backup"
	// settingsRenewalUnit is not the one of `certs auto-renew`, so that neither way undoes the other.
	settingsRenewalUnit = "slipway-auto-renew"
)

// The hidden commands that the units run.
const (
	ApproverCommand = "approve-kubelets"
	BackupCommand   = "scheduled-backup"
)

const servicesHeader = "# Written by slipway for the cluster's Settings, and removed with them.\n"

// service runs all the time, or with timing when that says.
type service struct {
	name, description string
	wanted            bool
	args              []string
	timing            string
}

func servicesOf(spec *config.Spec) []service {
	settings, backups := spec.Settings, cmp.Or(spec.Settings.Backups, new(config.Backups))
	life := creds.PeriodOr(spec.Cluster.CertificateValidityPeriod, pki.DefaultValidity)
	return []service{
		{ApproverUnit, "Approve the kubelets' requests for serving certificates", settings.SignsKubelets(), []string{ApproverCommand}, ""},
		// It also looks soon after it is set up, and after each boot, whether a backup is due.
		{BackupUnit, "Back up the Kubernetes cluster", settings.Backups != nil, []string{BackupCommand}, "OnCalendar=" + backups.Schedule + "\nOnActiveSec=20s\nAccuracySec=1s"},
		{settingsRenewalUnit, "Renew the control plane's certificates when they are due", settings.RenewCertificates,
			[]string{"certs", "renew", "all", "--restart", "--if-due"}, "OnCalendar=" + renewalCalendar(spec.Node.Name, life) + "\nPersistent=true"},
	}
}

// started is the unit that systemd is told to keep going.
func (s service) started() string {
	if s.timing != "" {
		return s.name + ".timer"
	}
	return s.name + ".service"
}

// ServicesDir holds what the units need, and goes with the last of them.
func ServicesDir(l layout.Layout) string { return l.StateDir() + "/services" }

// servicesProgram is a copy, so that the units are the same whichever slipway wrote them.
func servicesProgram(l layout.Layout) string { return ServicesDir(l) + "/slipway" }

func (s service) files(l layout.Layout) []plan.File {
	unit := fmt.Sprintf("%s[Unit]\nDescription=%s\n", servicesHeader, s.description)
	run := fmt.Sprintf("%sAfter=network-online.target kubelet.service\nConditionPathExists=%s\n\n[Service]\nExecStart=%s\n",
		unit, l.Manifest(layout.APIServer), execLine(append([]string{servicesProgram(l)}, s.args...)))
	file := func(suffix, text string) plan.File {
		return plan.File{Path: unitDir + s.name + suffix, Content: []byte(text), Mode: 0o644, Owes: []string{s.name}}
	}
	if s.timing == "" {
		return []plan.File{file(".service", run+"Restart=always\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n")}
	}
	return []plan.File{file(".service", run+"Type=oneshot\n"), file(".timer", unit+"\n[Timer]\n"+s.timing+"\n\n[Install]\nWantedBy=timers.target\n")}
}

// CheckServices finds, before anything changes, what would keep the units from working on this host.
func CheckServices(ctx context.Context, spec *config.Spec, read func(string) ([]byte, error)) finding.List {
	if !spec.ControlPlane || !slices.ContainsFunc(servicesOf(spec), func(s service) bool { return s.wanted }) {
		return nil
	}
	if !host.BootedBySystemd() {
		return finding.List{finding.Errorf(config.Invalid, "signed kubelet certificates, backups and renewals in the Settings need systemd, which does not run this control plane").
			Next("leave them out; with the hardened profile, set kubeletServingCertificates: false")}
	}
	backups := spec.Settings.Backups
	if backups == nil {
		return nil
	}
	var found finding.List
	refuse := func(field string, err error) {
		if err != nil {
			found = append(found, finding.Errorf(config.Invalid, "backups.%s cannot be used", field).Quoting(err.Error()).
				At(spec.Source.Place(config.SettingsKind, "backups."+field)).Next("correct it; a file that it names must be on every control plane"))
		}
	}
	_, err := host.NextElapse(ctx, backups.Schedule, time.Now())
	refuse("schedule", err)
	_, err = backup.Keys{Recipients: backups.Recipients}.ForWriting()
	refuse("recipients", err)
	_, err = shelf.Open(backups.To, backups.S3, read)
	refuse("to", err)
	return found
}

// PlanServices gives a control plane the units that the Settings ask for, and takes the others away.
func PlanServices(ctx context.Context, v plan.View, spec *config.Spec) (changes []plan.Change, err error) {
	var used bool
	for _, s := range servicesOf(spec) {
		if s.wanted && spec.ControlPlane {
			used, changes = true, append(changes, s.plan(ctx, v, spec.Layout)...)
		} else {
			changes = append(changes, s.planRemoval(v, spec.Layout)...)
		}
	}
	if !used {
		return append(changes, planNoProgram(spec.Layout)...), nil
	}
	return append(planProgram(spec.Layout), changes...), nil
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

// planProgram has no name unless the copy is missing: a newer slipway is no difference in the node's config.
func planProgram(l layout.Layout) []plan.Change {
	to := servicesProgram(l)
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
		_, _ = host.Systemctl(ctx, "try-restart", ApproverUnit) // there may be no such unit
		return nil
	}}
	if !host.Exists(to) {
		refresh.Name = "copy slipway to " + to
	}
	return []plan.Change{refresh}
}

func planNoProgram(l layout.Layout) []plan.Change {
	if !host.Exists(servicesProgram(l)) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "remove " + servicesProgram(l), Do: func(context.Context) error { return os.RemoveAll(ServicesDir(l)) }}}
}

// PlanNoServices is for a node that is reset.
func PlanNoServices(v plan.View, l layout.Layout) (changes []plan.Change) {
	for _, s := range servicesOf(new(config.Spec)) {
		changes = append(changes, s.planRemoval(v, l)...)
	}
	return append(changes, planNoProgram(l)...)
}
