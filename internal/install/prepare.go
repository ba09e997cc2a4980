package install

import (
	"context"
	"errors"
	"slices"
	"strings"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/layout"
	runtimeconfig "slipway/internal/node/containerd"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/shell"
	"slipway/internal/wait"
)

// PrepareStep changes a runtime, or a config, that the host had before slipway came.
const PrepareStep = Runtime + "/prepare"

// planPrepare makes what the host has fit for pods. It leaves a host alone that is a node, or that runs pods.
func (i *installer) planPrepare(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if i.inService(ctx, v) {
		return nil, nil
	}
	switch foreign := i.foreignRuntime(ctx, v); {
	case foreign == containerd:
		return i.planForeignContainerd(ctx, v)
	case foreign != "":
		return nil, i.requireAnswer(ctx, foreign)
	case !v.Exists(i.root + containerdConfig):
		return nil, nil
	}
	// A package that was removed leaves its config behind. planContainerd makes the restart.
	edit, err := i.runtime.Daemon(ctx).PlanForPods(ctx, v, !i.KeepCgroupDriver)
	return edit.Files, err
}

func (i *installer) inService(ctx context.Context, v plan.View) bool {
	if v.Exists(layout.Layout{Drive: i.root}.Kubeconfig(layout.KubeletConf)) {
		return true
	}
	containers, _ := i.runtime.Containers(ctx) // without CRI there are no pods, and a restart ends none
	return slices.ContainsFunc(containers, func(c cri.Container) bool { return c.State == cri.Running })
}

// requireAnswer is for a runtime that slipway cannot prepare.
func (i *installer) requireAnswer(ctx context.Context, runtime string) error {
	_, err := i.runtime.Status(ctx)
	if err == nil {
		return nil
	}
	silent := finding.Errorf(installFinding, "%s does not answer the kubelet's calls", runtime).Quoting(err.Error())
	switch runtime {
	case crio:
		return silent.Next("run `systemctl enable --now crio`, and then the same command again")
	case criDockerd:
		return silent.Next("run `systemctl enable --now cri-docker.socket`, name that socket in criSocket or --cri-socket, and run the same command again")
	}
	return silent.Next("start it; or leave criSocket and --cri-socket out, to use containerd at its usual socket")
}

func (i *installer) planForeignContainerd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	daemon := i.runtime.Daemon(ctx)
	if err := v.Judge(i.checkContainerdVersion(versionOf(ctx, daemon.Program)).Ignoring(i.Ignored)); err != nil {
		return nil, err
	}
	edit, err := daemon.PlanForPods(ctx, v, !i.KeepCgroupDriver)
	if err != nil {
		return nil, err
	}
	changes := edit.Files
	if unitState(ctx, containerd, "UnitFileState") == "disabled" {
		changes = append(changes, planEnable(ctx, containerd)...)
	}
	if len(edit.Files) == 0 && !v.Owed(containerd) {
		_, err := i.runtime.Status(ctx)
		if err == nil {
			return changes, nil
		}
		if unitIsActive(ctx, containerd) {
			return changes, i.awaitForeignContainerd(ctx, err)
		}
	}
	if err := checkRestart(ctx); err != nil {
		return nil, err
	}
	// A dry run cannot ask this containerd for its images.
	if i.includes(Images) && len(i.imageFiles()) > 0 && i.find(ctr) == "" {
		return nil, noImporter(ctr, i.imageFiles()[0])
	}
	i.result.Runtime.Restarts = true
	return append(changes, edit.Restart(i.CRISocket)), nil
}

// awaitForeignContainerd gives one that has just started the time to load CRI.
func (i *installer) awaitForeignContainerd(ctx context.Context, err error) error {
	if !errors.Is(err, cri.ErrNoCRI) {
		err = wait.Until(ctx, runtimePatience, func(ctx context.Context) error {
			_, err := i.runtime.Status(ctx)
			return err
		})
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(installFinding, "containerd runs and its config enables CRI, but it does not answer the kubelet's calls").
		Quoting(err.Error()).
		Next("if the config has changed, run `systemctl restart containerd`; otherwise look for cri in `journalctl -u containerd`")
}

func (i *installer) checkContainerdVersion(version string) finding.List {
	oldest := release.OldestContainerd(i.bundle.KubernetesVersion)
	if !release.Older(version, oldest) {
		return nil
	}
	tooOld := finding.Errorf("ContainerRuntimeVersion", "the host has containerd %s, and the kubelet of %s needs %s or later",
		version, i.bundle.KubernetesVersion, oldest)
	return finding.List{tooOld.Next("upgrade its package; or remove the package, and slipway installs the bundle's containerd")}
}

// checkRestart refuses a restart of containerd that cannot be made, or that would end the operator's containers.
func checkRestart(ctx context.Context) error {
	switch unitState(ctx, containerd, "LoadState") {
	case "not-found":
		return finding.Errorf(installFinding, "the host has a containerd, but no containerd.service with which to start it").
			Next("install containerd's package; or delete the program, and slipway installs the bundle's containerd")
	case "masked":
		return finding.Errorf(installFinding, "containerd.service is masked").
			Next("run `systemctl unmask containerd`, and then the same command again")
	}
	if !unitIsActive(ctx, containerd) {
		return nil
	}
	if mode := unitState(ctx, containerd, "KillMode"); mode != "process" && mode != "none" {
		return finding.Errorf(installFinding, "containerd needs a restart, and with KillMode=%s that would end its containers", mode).
			Next("when they may stop, run `systemctl stop containerd`, and then the same command again")
	}
	// systemd restarts these with containerd, and Docker then ends its containers.
	var bound []string
	for unit := range strings.FieldsSeq(unitState(ctx, containerd, "RequiredBy,BoundBy,ConsistsOf")) {
		if strings.HasSuffix(unit, ".service") && unit != Kubelet+".service" && unitIsActive(ctx, unit) {
			bound = append(bound, unit)
		}
	}
	if bound == nil {
		return nil
	}
	slices.Sort(bound)
	bound = slices.Compact(bound)
	return finding.Errorf(installFinding, "containerd needs a restart, and systemd would restart %s with it", strings.Join(bound, " and ")).
		Next("when its containers may stop, run `systemctl stop %[1]s`, the same command again, and `systemctl start %[1]s`", shell.Quote(bound...))
}

func unitIsActive(ctx context.Context, unit string) bool {
	return unitState(ctx, unit, "ActiveState") == "active"
}

// isUsualSocket reports the one at which a containerd listens unless it is told otherwise.
func isUsualSocket(socket string) bool {
	path := strings.TrimPrefix(strings.TrimPrefix(socket, "unix://"), "/var")
	return path == "" || path == runtimeconfig.UsualSocket
}
