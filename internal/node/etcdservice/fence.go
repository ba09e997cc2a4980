package etcdservice

import (
	"context"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// The fence is a drop-in under which the service does not start. Masking would not do, since Kubespray writes the unit anew on each run.
const fencePath = "/etc/systemd/system/" + Unit + ".service.d/slipway.conf"

func fenceWhile(path string) string {
	return "# slipway runs this host's etcd as a static pod. The service must not start on the same data.\n" +
		"[Unit]\nAssertPathExists=!" + path + "\n"
}

// lastingFence also holds while there is no manifest, as in a restore and after a reset.
func lastingFence() string { return fenceWhile(fencePath) }

// PlanFence keeps the service from starting while there is a manifest. So a host that reboots half way starts one of the two, and never both.
func PlanFence(l layout.Layout) []plan.Change { return planFence(fenceWhile(l.Manifest(layout.Etcd))) }

// PlanRetire ends the service for good. Its unit, its program and its certificates stay on the disk.
func PlanRetire() []plan.Change {
	disable := plan.Action{Name: "disable " + Unit + ".service for good", Irreversible: true, Do: func(ctx context.Context) error {
		_, err := host.Systemctl(ctx, "disable", Unit+".service")
		return err
	}}
	return append([]plan.Change{disable}, planFence(lastingFence())...)
}

func planFence(content string) []plan.Change {
	return []plan.Change{plan.File{Path: fencePath, Content: []byte(content), Mode: 0o644}, plan.Action{Do: loadFence}}
}

func loadFence(ctx context.Context) error {
	if _, err := host.Systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	unit, err := host.ReadUnit(ctx, Unit)
	if err != nil || unit == nil || slices.Contains(unit.DropIns, fencePath) {
		return err
	}
	return finding.Errorf(Finding, "systemd has not loaded %s, so the service could start beside the pod", fencePath).
		Next("see `systemctl cat %s`, and run the same command again", Unit)
}
