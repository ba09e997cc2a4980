package timer

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"time"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/virtualip"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

// The units that the Settings bring.
const (
	ApproverUnit = "slipway-approver"
	BackupUnit   = "slipway-backup"
)

// The hidden commands that the units run.
const (
	ApproverCommand = "approve-kubelets"
	BackupCommand   = "scheduled-backup"
)

const servicesHeader = "# Written by slipway for the cluster's Settings, and removed with them.\n"

// servicesOf gives the units that the Settings ask for on this node, and those that they do not.
func servicesOf(spec *config.Spec) (wanted, unwanted []service) {
	add := func(asked bool, s service) {
		s.header = servicesHeader
		if asked && s.isFor(spec) {
			wanted = append(wanted, s)
		} else {
			unwanted = append(unwanted, s)
		}
	}
	settings, program := spec.Settings, servicesCopy.path(spec.Layout)
	add(settings.SignsKubelets(), service{
		name:        ApproverUnit,
		description: "Approve the kubelets' requests for serving certificates",
		command:     []string{program, ApproverCommand},
	})
	add(settings.Backups != nil, service{
		name:        BackupUnit,
		description: "Back up the Kubernetes cluster",
		command:     []string{program, BackupCommand},
		// It also looks soon after it is set up, and after each boot, whether a backup is due.
		timing:          "OnCalendar=" + cmp.Or(settings.Backups, new(config.Backups)).Schedule + "\nOnActiveSec=20s\nAccuracySec=1s",
		environmentFile: proxyFile,
	})
	life := creds.PeriodOr(spec.Cluster.CertificateValidityPeriod, pki.DefaultValidity)
	add(settings.RenewCertificates, renewal(settingsRenewalUnit, program, renewalCalendar(spec.Node.Name, life)))
	add(settings.Address().IsValid(), virtualIPService(program, settings.Address()))
	add(settings.MetricsDirectory != "", metricsService(program))
	return wanted, unwanted
}

func (s service) isFor(spec *config.Spec) bool {
	if spec.EtcdHost {
		return s.onEtcdHosts
	}
	return spec.ControlPlane || s.onWorkers && !spec.Layout.Windows()
}

// FormerDir is where earlier releases kept what the units need. It goes with the last of them.
func FormerDir(l layout.Layout) string { return filepath.Dir(servicesCopy.formerPath(l)) }

// Wanted names the services that a cluster's Settings ask for on each control plane, or else on each etcd host.
func Wanted(cluster config.Spec, etcdHost bool) []string {
	cluster.ControlPlane, cluster.EtcdHost = !etcdHost, etcdHost
	wanted, _ := servicesOf(&cluster)
	var names []string
	for _, s := range wanted {
		names = append(names, s.name)
	}
	return names
}

// CheckServices finds, before anything changes, what would keep the units from working on this host.
func CheckServices(ctx context.Context, spec *config.Spec, read func(string) ([]byte, error)) finding.List {
	if wanted, _ := servicesOf(spec); len(wanted) == 0 {
		return nil
	}
	if !host.BootedBySystemd() {
		return finding.List{finding.Errorf(config.Invalid,
			"signed kubelet certificates, a virtual IP, backups, renewals and gauges in the Settings need systemd, which does not run this node").
			Next("leave them out; with the hardened profile, set kubeletServingCertificates: false")}
	}
	found := virtualip.CheckNetwork(spec)
	backups := spec.Settings.Backups
	if backups == nil || !spec.ControlPlane {
		return found
	}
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

// PlanServices gives a node the units that the Settings ask for, and takes the others away.
func PlanServices(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	spec = withoutRefusedAddress(ctx, v, spec)
	return append(planUnits(ctx, v, spec), planAddressChange(ctx, v, spec)...), nil
}

func planUnits(ctx context.Context, v plan.View, spec *config.Spec) (changes []plan.Change) {
	wanted, unwanted := servicesOf(spec)
	if !spec.Layout.Windows() {
		changes = planMetricsFolder(v, spec.Layout, spec.Settings.MetricsDirectory)
	}
	movesMetrics := changes != nil
	for _, s := range unwanted {
		changes = append(changes, s.planRemoval(v, spec.Layout)...)
	}
	changes = append(changes, planProxy(v, spec)...)
	if spec.ControlPlane { // elsewhere the unit never runs, and could not be proved
		changes = append(changes, planRenewalMove(v, spec.Layout)...)
	}
	if len(wanted) == 0 {
		return append(changes, servicesCopy.planRemoval(spec.Layout)...)
	}
	changes = append(changes, servicesCopy.plan(spec.Layout))
	for _, s := range wanted {
		if s.name == MetricsUnit && movesMetrics { // it cannot be proved before its new folder is noted
			changes = append(changes, s.planAnew(v, spec.Layout)...)
			continue
		}
		changes = append(changes, s.plan(ctx, v, spec.Layout)...)
	}
	return append(changes, servicesCopy.planNoFormer(spec.Layout, wanted...)...)
}

// PlanNoServices is for a node that is reset.
func PlanNoServices(v plan.View, l layout.Layout) (changes []plan.Change) {
	_, all := servicesOf(new(config.Spec))
	for _, s := range all {
		changes = append(changes, s.planRemoval(v, l)...)
	}
	return slices.Concat(changes, planMetricsFolder(v, l, ""), planNoProxy(v), servicesCopy.planRemoval(l))
}
