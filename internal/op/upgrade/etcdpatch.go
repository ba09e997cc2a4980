package upgrade

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/pull"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// etcd's upgrade guides ask that every member runs a late patch release of its minor before any member runs the next minor.
// An upgrade takes its own member through that release. That move has a journal of its own, which ends before the upgrade's begins.

const (
	stepEtcdPatch = "preflight/etcd-patch"
	// etcdTagInJournal marks the journal of a move of etcd alone.
	etcdTagInJournal = "etcd-move"
)

// EtcdResult is what a node's etcd runs after EtcdPatch.
type EtcdResult struct {
	Node    string `json:"node"`
	Version string `json:"version"`
}

// EtcdPatch takes this node's etcd to the patch release that comes before its next minor, unless it is late enough.
func EtcdPatch(ctx context.Context, options Options) (result EtcdResult, err error) {
	u, err := open(ctx, options)
	if err != nil {
		return result, err
	}
	defer u.node.Close(&err)
	v := u.node.View(node.Preflight)
	if node.Manifest(v, u.current.Layout, layout.Etcd) == nil {
		return result, finding.Errorf("StaticPodManifest", "this node runs no etcd: there is no %s", u.current.Layout.Manifest(layout.Etcd)).
			Next("run this on a control plane that has a member of etcd")
	}
	if err := u.finishEtcdPatch(ctx); err != nil {
		return result, err
	}
	if u.midway {
		return result, finding.Errorf(check.EtcdVersionCheck, "this node's upgrade is not finished").Next("run the command that began it again")
	}
	result.Node = u.current.Node.Name
	result.Version, _ = u.ownEtcd(ctx, v)
	patch := release.EtcdPatch(result.Version)
	if patch == "" {
		return result, nil
	}
	mover, err := u.etcdMover(ctx, release.EtcdTagOf(patch))
	if err != nil {
		return result, err
	}
	if err := u.node.Run(ctx, plan.InOrder([]plan.Step{
		{Name: stepEdits, Plan: mover.planEdits},
		{Name: "preflight/images", Plan: mover.planImages},
	})); err != nil {
		return result, err
	}
	if err := u.moveEtcd(ctx, mover.EtcdTag); err != nil {
		return result, err
	}
	result.Version, _ = u.ownEtcd(ctx, v)
	return result, nil
}

// ownEtcd is the version of this node's member, and the other members. A member that does not answer is taken to run its tag.
func (u *run) ownEtcd(ctx context.Context, v plan.View) (version string, others etcd.Health) {
	health, _ := etcd.HealthOf(ctx, v.ReadFile, u.current, nil) // the checks report an etcd that cannot be asked
	own := staticpod.OwnMember(v, u.current.Layout, health)
	others = slices.DeleteFunc(health, func(m etcd.MemberHealth) bool { return m.ID == own.ID })
	return cmp.Or(own.Version, render.ImageTag(node.Manifest(v, u.current.Layout, layout.Etcd))), others
}

// chooseEtcdPatch sets etcdPatch, and names the other members that need it too.
func (u *run) chooseEtcdPatch(ctx context.Context, v plan.View) finding.List {
	old := node.Manifest(v, u.current.Layout, layout.Etcd)
	// "all" is about checks, and should drop no step.
	skipped := slices.ContainsFunc(u.IgnorePreflightErrors, func(name string) bool { return strings.EqualFold(name, check.EtcdVersionCheck) })
	if old == nil || u.midway || skipped || !slices.Contains(u.rollout.Components(), layout.Etcd) {
		return nil
	}
	next, _, err := u.rollout.Pod(v, layout.Etcd)
	if err != nil { // the checks report a patch that does not apply
		return nil
	}
	from, to := render.ImageTag(old), render.ImageTag(next)
	if from == to {
		return nil
	}
	own, others := u.ownEtcd(ctx, v)
	if patch := release.EtcdFirst(own, to); patch != "" {
		u.etcdPatch = release.EtcdTagOf(patch)
	}
	if u.OthersGetEtcdPatch {
		return nil
	}
	return u.warnAsKubeadm(check.EtcdPatchMissing(others, from, to).Ignoring(u.IgnorePreflightErrors))
}

// warnAsKubeadm is for the tools that call kubeadm. They know nothing of etcd's patch release, and cannot act on a refusal.
func (u *run) warnAsKubeadm(found finding.List) finding.List {
	if u.Program != "kubeadm" {
		return found
	}
	return found.Ignoring([]string{"all"})
}

func (u *run) planEtcdPatch(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !u.Runs(staticpod.Phase) && u.Phase != node.Preflight {
		return nil, nil
	}
	return nil, v.Judge(u.chooseEtcdPatch(ctx, v))
}

// planEtcdPatchImage pulls the image. Under the name kubeadm, the upgrade goes on without a release that it cannot get.
func (u *run) planEtcdPatchImage(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if u.etcdPatch == "" {
		return nil, nil
	}
	spec := staticpod.WithEtcdTag(u.rollout.Spec, u.etcdPatch)
	image := spec.Image(layout.Etcd)
	return []plan.Change{plan.Action{Do: func(ctx context.Context) error {
		err := pull.Need(ctx, v, spec, image)
		if err == nil || ctx.Err() != nil {
			return err
		}
		u.etcdPatch = ""
		missing := finding.Errorf(check.EtcdVersionCheck, "etcd's upgrade guide asks for %s first, and this node cannot get it", image).Quoting(err.Error()).
			Next("put it in the registry, or import it; a bundle of %s has it", u.rollout.Spec.Release.Kubernetes())
		return v.Judge(u.warnAsKubeadm(finding.List{missing}))
	}}}, nil
}

// finishEtcdPatch ends a move of etcd that an earlier run began, so that this run starts from a healthy node.
func (u *run) finishEtcdPatch(ctx context.Context) error {
	tag, begun := u.node.View(node.Preflight).Recall(etcdTagInJournal)
	if !begun || u.DryRun {
		return nil
	}
	if err := u.moveEtcd(ctx, tag); err != nil {
		return err
	}
	u.midway, u.apiDown = false, false
	return nil
}

// etcdMover is a run that moves etcd to a tag and changes nothing else.
func (u *run) etcdMover(ctx context.Context, tag string) (*run, error) {
	mover := *u
	mover.EtcdTag, mover.Etcd = tag, true
	mover.First, mover.Trial, mover.PatchesDir, mover.Resolved = false, "", "", nil
	return &mover, mover.aim(ctx, "")
}

func (u *run) moveEtcd(ctx context.Context, tag string) error {
	mover, err := u.etcdMover(ctx, tag)
	if err != nil {
		return err
	}
	if err := mover.rollout.Attempt(ctx, mover.controlPlaneSteps()); err != nil {
		return mover.explainFailure(err)
	}
	if u.DryRun {
		return nil
	}
	return u.node.Complete(ctx, nil)
}

func (u *run) planRememberingEtcdTag(_ context.Context, v plan.View) ([]plan.Change, error) {
	if u.EtcdTag == "" {
		return nil, nil
	}
	_, err := v.Remember(etcdTagInJournal, func() (string, error) { return u.EtcdTag, nil })
	return nil, err
}
