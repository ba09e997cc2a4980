package convert

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/node/foreign"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/kubelet/inplace"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// KubeletOptions are the choices of MoveKubelet.
type KubeletOptions struct {
	node.Options
	// Stored is the cluster's config, and Files are the fleet's for this node.
	Stored config.Stored
	Files  files.Set
}

// move is one run of MoveKubelet.
type move struct {
	node *node.Node
	spec *config.Spec
}

// MoveKubelet gives the kubelet the usual files and unit, with the file's settings for it, and puts the old ones back if it does not run on them.
// The rest of the file is left to apply.
func MoveKubelet(ctx context.Context, file *config.File, options KubeletOptions) (err error) {
	n, err := node.Open(ctx, options.Options, node.Convert)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	previous, err := n.Spec(options.Stored)
	if err != nil {
		return err
	}
	m := move{node: n}
	if m.spec, err = wantedSpec(n.View(node.Preflight), previous, file, options.Files); err != nil {
		return err
	}
	n.Secrets.MeetSpec(m.spec)

	rollout := &staticpod.Rollout{Node: n, Previous: previous, Spec: m.spec}
	err = rollout.Attempt(ctx, plan.InOrder([]plan.Step{
		{Name: "kubelet/settings", Plan: m.planDifferences},
		{Name: "kubelet/keep", Plan: m.planKeep},
		{Name: "kubelet/files", Plan: m.planFiles},
		{Name: "kubelet/unit", Plan: planUnit},
		{Name: "kubelet/service", Plan: m.planRestart, Wait: m.prove},
	}))
	if err != nil {
		return err
	}
	steps := []plan.Step{{Name: "kubelet/old", Plan: plan.Always(
		plan.File{Path: foreign.KubesprayFlags, Remove: true, Secret: true},
		plan.File{Path: foreign.KubesprayConfig, Remove: true, Secret: true},
		plan.File{Path: inplace.RecordPath(previous.Layout), Remove: true, Secret: true, Quiet: true},
	)}}
	if options.DryRun {
		return n.Run(ctx, steps)
	}
	if err := n.Run(ctx, steps); err != nil {
		return err
	}
	n.Report = nil // bookkeeping is no news
	return n.Complete(ctx, []plan.Step{{Name: node.Finish, Plan: m.planState}})
}

// wantedSpec takes from the file only what it says of the kubelet.
func wantedSpec(v plan.View, previous *config.Spec, file *config.File, set files.Set) (*config.Spec, error) {
	own := *file
	own.Cluster, own.Settings, own.KubeProxy = nil, nil, nil
	document, facts := own.NodeDocuments()[0], previous.Facts
	facts.Kubelet = config.KubeletFiles{}
	if dir := document.Patches.Dir(); dir != "" {
		var err error
		if facts.Patches, err = set.Patches(v, previous.Layout, dir); err != nil {
			return nil, err
		}
	}
	spec, found := own.ChangeSpec(previous, facts, document)
	return spec, v.Judge(found)
}

// planDifferences names each setting in which the file differs from the running kubelet. A file as adopt wrote it has none.
func (m move) planDifferences(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if v.Wrote(foreign.KubeletUnit) { // the old kubelet may be gone already
		return nil, nil
	}
	running, err := ReadKubelet(ctx)
	if err != nil {
		return nil, err
	}
	wanted := Kubelet{Flags: m.wantedFlags()}
	if wanted.Config, err = render.KubeletConfig(m.spec); err != nil {
		return nil, err
	}
	socket := cmp.Or(config.ParseDocument(running.Config).String(SocketField), m.spec.Node.CRISocket)
	if strings.Replace(socket, "/var/run/", "/run/", 1) != strings.Replace(m.spec.Node.CRISocket, "/var/run/", "/run/", 1) {
		return nil, finding.Errorf(kubeletFinding, "the kubelet uses the runtime at %s, and the file gives it %s", socket, m.spec.Node.CRISocket).
			Next("take nodeRegistration.criSocket out of the file; the pods would stay behind in the old runtime")
	}
	var changes []plan.Change
	for _, difference := range running.differences(wanted) {
		changes = append(changes, plan.Action{Name: difference})
	}
	return changes, nil
}

func (m move) wantedFlags() []config.Arg {
	return chosenFlags(render.ParseKubeletFlags(render.KubeletFlags(m.spec, !m.spec.ControlPlane)))
}

func (m move) planKeep(_ context.Context, v plan.View) ([]plan.Change, error) {
	kept := map[string]string{}
	for _, file := range []string{foreign.KubeletUnit, foreign.KubesprayFlags, foreign.KubesprayConfig} {
		kept[path.Base(file)] = file
	}
	return planKeep(v, m.spec.Layout, kept), nil
}

// planFiles shows no diff, since nothing has read the files that it replaces.
func (m move) planFiles(context.Context, plan.View) ([]plan.Change, error) {
	changes, err := kubelet.PlanFiles(m.spec)
	for i, change := range changes {
		if file, isFile := change.(plan.File); isFile {
			file.Secret = true
			changes[i] = file
		}
	}
	return changes, err
}

func (m move) planRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, m.spec, true)
}

// prove believes the process: a drop-in of the unit may still give it other files or flags.
func (m move) prove(ctx context.Context, v plan.View) error {
	if err := m.node.Watcher(v, m.spec).Kubelet(ctx); err != nil {
		return err
	}
	flags, err := runningFlags(ctx)
	if err != nil {
		return err
	}
	others := Kubelet{Flags: m.wantedFlags()}.differences(Kubelet{Flags: chosenFlags(flags)})
	if file := kubeletsetup.ConfigFile(flags); file != m.spec.Layout.KubeletConfig() {
		others = slices.Insert(others, 0, "read "+cmp.Or(file, "no config file"))
	}
	if len(others) == 0 {
		v.Notef("the kubelet runs on %s and %s", m.spec.Layout.KubeletConfig(), m.spec.Layout.KubeletFlags())
		return nil
	}
	for i := range others {
		others[i] = "something makes it " + others[i]
	}
	return finding.Errorf(kubeletFinding, "the kubelet does not run as its new files say").Quoting(others...).
		Next("see `systemctl cat kubelet` there, and move what a drop-in sets into the fleet's file")
}

func (m move) planState(_ context.Context, v plan.View) ([]plan.Change, error) {
	state := m.node.State
	state.Node, state.PatchesDir, state.Patches = m.spec.Node, m.spec.PatchesDir, m.spec.Facts.Patches
	return state.Plan(v, m.spec.Layout)
}
