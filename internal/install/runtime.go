package install

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"slices"

	"slipway/internal/bundle"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const (
	containerd       = "containerd"
	crio             = "crio"
	criDockerd       = "cri-dockerd"
	containerdConfig = "/etc/containerd/config.toml"
	// ownMark starts each unit that is ours to change.
	ownMark = "# Written by slipway install."
)

var (
	//go:embed files/containerd.service
	containerdUnit []byte
	//go:embed files/containerd.toml
	containerdSettings string
)

func (i *installer) unitPath(unit string) string {
	return i.root + "/etc/systemd/system/" + unit + ".service"
}

// OwnsRuntime reports whether this host's containerd is one that Run installed.
func OwnsRuntime() bool { return new(installer).owns(new(plan.Runner).View(""), containerd) }

func (i *installer) owns(v plan.View, unit string) bool {
	content, _ := v.ReadFile(i.unitPath(unit))
	return bytes.HasPrefix(content, []byte(ownMark))
}

// foreignRuntime names a runtime that something else has installed, running or not.
func (i *installer) foreignRuntime(ctx context.Context, v plan.View) string {
	if i.owns(v, containerd) {
		return ""
	}
	if !isUsualSocket(i.CRISocket) {
		return "the runtime at " + i.CRISocket
	}
	for _, runtime := range []string{containerd, crio, criDockerd} {
		if i.find(runtime) != "" || unitState(ctx, runtime, "FragmentPath") != "" {
			return runtime
		}
	}
	return ""
}

// planContainerd writes the unit first: it is what tells a later run that the programs are ours.
func (i *installer) planContainerd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if runtime := i.foreignRuntime(ctx, v); runtime != "" {
		v.Notef("%s was installed by something else, and its programs stay as they are", runtime)
		return nil, nil
	}
	unit := containerdUnit
	if folder := i.writable(localPrograms); folder != localPrograms { // it finds its shim and runc on the PATH
		unit = bytes.Replace(unit, []byte("ExecStart="+localPrograms), []byte("Environment=PATH="+folder+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\nExecStart="+folder), 1)
	}
	changes := i.planUnit(v, containerd, unit)
	if !v.Exists(i.root + containerdConfig) {
		changes = append(changes, plan.File{
			Path: i.root + containerdConfig, Content: fmt.Appendf(nil, containerdSettings, i.bundle.PauseImage()), Mode: 0o644, Owes: []string{containerd},
		})
	}
	versions := i.bundle.RuntimeVersions()
	ofRunc, _, err := i.planRelease(ctx, v, "runc", versions.Runc, []string{"runc"})
	if err != nil {
		return nil, err
	}
	ofContainerd, after, err := i.planRelease(ctx, v, containerd, versions.Containerd, bundle.ContainerdPrograms())
	if err != nil {
		return nil, err
	}
	changes = slices.Concat(changes, ofRunc, ofContainerd)
	restarts := len(changes) > 0 || v.Owed(containerd) || !unitIsActive(ctx, containerd)
	changes = append(changes, planEnable(ctx, containerd)...)
	if restarts {
		again := restart(containerd, "restart")
		again.Settles = "" // planReady does
		changes = append(changes, again)
	}
	i.result.Runtime.Restarts, i.result.Runtime.Containerd = restarts, after
	return changes, nil
}

// planReady keeps a restart owed until containerd can start pods. A new one may ask for another pause image.
func (i *installer) planReady(ctx context.Context, v plan.View) (changes []plan.Change, err error) {
	if !v.Owed(containerd) {
		return nil, nil
	}
	if !i.DryRun {
		var status cri.Status
		if err := wait.Until(ctx, runtimePatience, func(ctx context.Context) (err error) {
			status, err = i.runtime.Status(ctx)
			return err
		}); err != nil {
			return nil, finding.Errorf(installFinding, "containerd has restarted, and does not answer the kubelet's calls").Quoting(err.Error()).
				Next("see `journalctl -u containerd`, and that %s does not disable cri; then run the same command again", containerdConfig)
		}
		if changes, err = i.planPauseName(ctx, v, status); err != nil {
			return nil, err
		}
	}
	return append(changes, plan.Action{Settles: containerd}), nil
}

func (i *installer) planUnit(v plan.View, unit string, content []byte) []plan.Change {
	if old, _ := v.ReadFile(i.unitPath(unit)); bytes.Equal(old, content) {
		return nil
	}
	return []plan.Change{plan.File{Path: i.unitPath(unit), Content: content, Mode: 0o644, Owes: []string{unit}}}
}

func planEnable(ctx context.Context, unit string) []plan.Change {
	if unitState(ctx, unit, "UnitFileState") == "enabled" {
		return nil
	}
	return []plan.Change{plan.Action{Name: "enable " + unit + " at boot", Do: systemctl("enable", unit)}}
}
