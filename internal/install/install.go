// Package install puts on a systemd host, from a bundle, all that init and join expect to find there.
package install

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"slipway/internal/bundle"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// The parts, in the order in which they are installed.
const (
	// Runtime is containerd, runc, the CNI plugins, and the kernel's modules and settings.
	Runtime = "runtime"
	Images  = "images"
	// ExtraImages are those that `bundle create -f` has added for a fleet's file.
	ExtraImages = "extra-images"
	// Kubelet is the kubelet and its unit, kubectl on a control plane, and slipway where there is none.
	Kubelet = "kubelet"
)

const installFinding = "Install"

// Want says what a host is to get.
type Want struct {
	ControlPlane bool
	// EtcdHost leaves out the images that only nodes need.
	EtcdHost bool
	// IPv6 turns on IPv6 forwarding. That changes how a host takes routers' advertisements, so it is not the default.
	IPv6 bool
	// Parts is empty for all.
	Parts []string
	// CRISocket is empty for the node's own, or else that of the one runtime which listens.
	CRISocket string
	// KeepCgroupDriver leaves the driver of a containerd that the host has, for a kubelet that is not to use systemd's.
	KeepCgroupDriver bool
}

// Options say how the installation runs.
type Options struct {
	Want
	// DryRun reads only the bundle's manifest.
	DryRun bool
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	Report  func(plan.Event)
}

// Result says what changed, or in a dry run what would.
type Result struct {
	Changes []string `json:"changes"`
	// Uses are the paths of the bundle's files that those changes read.
	Uses    []string      `json:"uses"`
	Runtime RuntimeResult `json:"runtime,omitzero"`
}

// RuntimeResult is what the Runtime part does to containerd, and to the programs that slipway installed.
type RuntimeResult struct {
	// Moves are such as "runc from 1.3.3 to 1.5.3".
	Moves []string `json:"moves,omitempty"`
	// Restarts says that containerd is restarted, and Containerd which version it then has, if that is known.
	Restarts   bool   `json:"restarts,omitempty"`
	Containerd string `json:"containerd,omitempty"`
	// Kept warns of each program that the bundle's does not replace.
	Kept finding.List `json:"kept,omitempty"`
}

type installer struct {
	Options
	bundle *bundle.Bundle
	// root is in front of every path that is written. Only tests set it.
	root    string
	runtime imageStore

	mu     sync.Mutex
	result Result
}

// Run installs what the host lacks. It can be run again at any point.
func Run(ctx context.Context, from *bundle.Bundle, options Options) (Result, error) {
	if err := check(from, options.Parts); err != nil {
		return Result{}, err
	}
	i := &installer{Options: options, bundle: from}
	standIns := CheckStandIns(from.Manifest, host.InSandbox()).Ignoring(options.Ignored)
	if err := (&plan.Runner{Report: i.report}).View("").Judge(standIns); err != nil {
		return Result{}, err
	}
	if err := i.findRuntime(); err != nil {
		return Result{}, err
	}
	return i.tryAndRun(ctx)
}

// Socket is the one that is given, or else the node's own, or else that of the one runtime which listens.
func Socket(given string) (string, error) {
	if given == "" && host.Exists(host.Layout().Kubeconfig(layout.KubeletConf)) {
		given = node.Registration(host.Layout()).CRISocket
	}
	if given == "" {
		return cri.Detect(host.Layout())
	}
	return given, nil
}

func (i *installer) findRuntime() (err error) {
	i.CRISocket, err = Socket(i.CRISocket)
	i.runtime = hostRuntime{find: i.find, socket: i.CRISocket}
	return err
}

// tryAndRun makes a silent dry run first, so that no step refuses after another has changed the host.
func (i *installer) tryAndRun(ctx context.Context) (Result, error) {
	if !i.DryRun {
		options := Options{Want: i.Want, DryRun: true, Ignored: i.Ignored}
		trial := &installer{Options: options, bundle: i.bundle, root: i.root, runtime: i.runtime}
		if _, err := trial.run(ctx); err != nil {
			return Result{}, err
		}
	}
	return i.run(ctx)
}

func (i *installer) run(ctx context.Context) (Result, error) {
	state := i.root + host.Layout().StateDir()
	if !i.DryRun {
		unlock, err := lock.Node(ctx, state)
		if err != nil {
			return Result{}, err
		}
		defer unlock()
	}
	journal, err := plan.OpenJournal(state+"/install.journal", i.root+"/etc/machine-id", plan.ToSecrets)
	if err != nil {
		return Result{}, err
	}
	i.result = Result{Changes: []string{}, Uses: []string{}}
	runner := &plan.Runner{DryRun: i.DryRun, Serial: i.DryRun, Journal: journal, Report: i.report}
	err = runner.Run(ctx, plan.Select(i.steps(), i.includes))
	// A restart may still be owed for a part that this run left out.
	if v := runner.View(""); err == nil && !i.DryRun && !v.Owed(containerd) && !v.Owed(Kubelet) {
		err = journal.Finish()
	}
	return i.result, err
}

// includes takes a part or a step.
func (i *installer) includes(step string) bool {
	if step == unpinStep {
		return i.includes(Images) || i.includes(Kubelet)
	}
	if i.EtcdHost && plan.Under(step, ExtraImages) {
		return false
	}
	return len(i.Parts) == 0 || slices.ContainsFunc(i.Parts, func(part string) bool { return plan.Under(step, part) })
}

func (i *installer) steps() []plan.Step {
	steps := []plan.Step{
		{Name: Runtime + "/kernel", Plan: i.planKernel},
		{Name: Runtime + "/cni", Plan: i.planPlugins},
		{Name: PrepareStep, After: []string{Runtime}, Plan: i.planPrepare},
		{Name: Runtime + "/containerd", After: []string{Runtime}, Plan: i.planContainerd},
		{Name: Runtime + "/ready", After: []string{Runtime}, Plan: i.planReady},
	}
	for _, file := range i.imageFiles() {
		steps = append(steps, i.imageStep(file))
	}
	if len(i.imageFiles()) > 0 {
		steps = append(steps, plan.Step{Name: Images + "/pins", After: []string{Images}, Plan: i.planPins})
	}
	steps = append(steps,
		plan.Step{Name: Images + "/tags", Plan: i.planTags},
		plan.Step{Name: Kubelet + "/tools", Plan: i.planTools},
		plan.Step{Name: Kubelet + "/service", After: []string{Runtime, Kubelet + "/tools"}, Plan: i.planKubelet})
	steps = append(steps, i.extraSteps()...)
	// Last of all: by then the node may have left a release.
	unpin := plan.Step{Name: unpinStep, Plan: i.planUnpin}
	for _, step := range steps {
		unpin.After = append(unpin.After, step.Name)
	}
	return append(steps, unpin)
}

func check(from *bundle.Bundle, parts []string) error {
	known := []string{Runtime, Images, ExtraImages, Kubelet}
	for _, part := range parts {
		if !slices.Contains(known, part) {
			return finding.Errorf("", "there is no part %q to install", part).Next("name some of %s", strings.Join(known, ", "))
		}
	}
	if runtime.GOOS != "linux" || from.Arch != runtime.GOARCH {
		return finding.Errorf(installFinding, "the bundle is for linux/%s, and this host is %s/%s", from.Arch, runtime.GOOS, runtime.GOARCH).
			Next("use a bundle for the host's platform")
	}
	if !host.BootedBySystemd() {
		return finding.Errorf(installFinding, "this host does not run systemd").Next("install a container runtime and the kubelet from its own packages")
	}
	return host.Privileged().Err()
}

func (i *installer) report(event plan.Event) {
	if event.Kind == plan.Changed {
		i.record(&i.result.Changes, event.Text)
	}
	if i.Report != nil {
		i.Report(event)
	}
}

func (i *installer) record(list *[]string, text string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

func systemctl(args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		if _, err := host.Systemctl(ctx, args...); err != nil {
			return finding.Errorf(installFinding, "systemd cannot %s", strings.Join(args, " ")).Quoting(err.Error()).
				Next("see `journalctl -xe`, then run the same command again")
		}
		return nil
	}
}

// unitState is empty where systemd does not answer.
func unitState(ctx context.Context, unit, property string) string {
	value, _ := host.Systemctl(ctx, "show", "--value", "--property="+property, unit)
	return value
}

// restart reloads first, as the unit's file may be new.
func restart(unit, verb string) plan.Action {
	return plan.Action{Name: fmt.Sprintf("%s %s", strings.TrimPrefix(verb, "try-"), unit), Settles: unit, Do: func(ctx context.Context) error {
		if err := systemctl("daemon-reload")(ctx); err != nil {
			return err
		}
		return systemctl(verb, unit)(ctx)
	}}
}
