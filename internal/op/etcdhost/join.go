package etcdhost

import (
	"context"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/harden"
	"slipway/internal/node/member"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/rotation"
)

// CA is etcd's, in PEM form. Each member's host has the key, so that it can renew its own certificates.
type CA struct{ Cert, Key []byte }

// ReadCA reads it from a folder of certificates.
func ReadCA(read func(string) ([]byte, error), dir string) (ca CA, err error) {
	authority, _ := pki.CertificateNamed(pki.EtcdCA)
	if ca.Cert, err = read(authority.CertPath(dir)); err != nil {
		return ca, err
	}
	if ca.Key, err = read(authority.KeyPath(dir)); err != nil {
		return ca, finding.Errorf("ExternalCA", "the key of etcd's CA is not on this host, so no new member can get certificates").
			Quoting(err.Error()).Next("put it at %s, and run the same command again", authority.KeyPath(dir))
	}
	return ca, nil
}

// Invitation leads a new member to the others.
type Invitation struct {
	ClientURLs []string
	// Tag is the image tag of the members that are there. A new one must be of the same minor.
	Tag string
	CA  CA
}

// dropTimeout is how long a join that has failed may take to clear its learner.
const dropTimeout = 20 * time.Second

// Join adds this host's member as a learner, and gives it its vote once it has caught up.
// Each step finds its work in etcd and on the disk, so it needs no journal.
func Join(ctx context.Context, goal Goal, invitation Invitation, options node.Options) (err error) {
	options.Command = condition.Join
	n, err := node.OpenHost(ctx, options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	if release.MinorsBetween(invitation.Tag, release.TagOf(goal.Spec.Image(layout.Etcd))) != 0 {
		goal.Spec = atTag(goal.Spec, invitation.Tag)
	}
	n.Secrets.MeetSpec(goal.Spec)
	j := joining{run: run{Goal: goal, node: n}, Invitation: invitation}
	if err := n.Complete(ctx, plan.InOrder(j.steps())); err != nil {
		j.leaveNoLearner(ctx)
		return err
	}
	return nil
}

type joining struct {
	run
	Invitation
}

func (j joining) steps() []plan.Step {
	credentials := slices.Concat(
		[]plan.Step{{Name: "certs/" + pki.EtcdCA, Plan: j.planCA}},
		j.certificateSteps(),
		[]plan.Step{{Name: "check-etcd", Plan: j.with(planCheck)}, j.imageStep()},
	)
	joins := []plan.Step{
		{Name: "etcd-join/add", Plan: plan.Then(j.with((*member.Joiner).Plan), j.advance((*etcd.Client).AwaitStarted))},
		{Name: "etcd-join/promote", Plan: plan.Then(j.with((*member.Joiner).PlanStalled), j.advance((*etcd.Client).Promote))},
		{Name: "etcd-join/health", Wait: func(ctx context.Context, v plan.View) error { return j.watcher(v).Component(ctx, layout.Etcd) }},
	}
	if j.Spec.ControlPlane {
		// The notes of an earlier member go first, so that nobody deletes the new one's data by them.
		forget := plan.Step{Name: "retired", Plan: plan.Always(plan.File{Path: retiredManifest(j.Spec.Layout), Remove: true})}
		modes := plan.Step{Name: harden.Phase + "/modes", Plan: plan.With(j.Spec, harden.PlanModes)}
		return slices.Concat([]plan.Step{forget}, credentials, joins, []plan.Step{modes})
	}
	// The record comes first: by it a later run tells this host's files from a stranger's.
	return slices.Concat(
		j.recordSteps("begin"),
		j.hostSteps(),
		[]plan.Step{{Name: "rotation", Plan: j.planNoRotation}},
		credentials,
		j.kubeletSteps(true),
		joins,
		j.closingSteps(),
		j.recordSteps("record"),
	)
}

// planCA gives a control plane at most the key, which one that kubeadm joined lacks. Its API server reads the certificate.
// planNoRotation removes what is left of one from before a restore. No host joins during a rotation.
func (j joining) planNoRotation(context.Context, plan.View) ([]plan.Change, error) {
	return []plan.Change{
		plan.File{Path: node.Rotate.JournalPath(j.Spec.Layout), Remove: true, Secret: true},
		plan.File{Path: rotation.Path(j.Spec.Cluster.CertificatesDir), Remove: true, Secret: true},
	}, nil
}

func (j joining) planCA(_ context.Context, v plan.View) ([]plan.Change, error) {
	authority, _ := pki.CertificateNamed(pki.EtcdCA)
	dir := j.Spec.Cluster.CertificatesDir
	key := creds.PrivateFile(authority.KeyPath(dir), j.CA.Key)
	switch {
	case !j.Spec.ControlPlane:
		return []plan.Change{key, creds.CertFile(authority.CertPath(dir), j.CA.Cert)}, nil
	case v.Exists(key.Path):
		return nil, nil
	}
	return []plan.Change{key}, nil
}

func planCheck(joiner *member.Joiner, ctx context.Context) ([]plan.Change, error) {
	return nil, joiner.Check(ctx)
}

func (j joining) with(planner func(*member.Joiner, context.Context) ([]plan.Change, error)) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		joiner, err := member.Invited(v, j.Spec, j.ClientURLs)
		if err != nil {
			return nil, err
		}
		return planner(joiner, ctx)
	}
}

func (j joining) advance(step member.LearnerStep) func(context.Context, plan.View) error {
	return func(ctx context.Context, v plan.View) error {
		joiner, err := member.Invited(v, j.Spec, j.ClientURLs)
		if err != nil {
			return err
		}
		return j.watcher(v).Guard(ctx, func(ctx context.Context) error { return joiner.Advance(ctx, step) })
	}
}

// leaveNoLearner follows a failure. etcd allows one learner, so this host's would block every other join.
func (j joining) leaveNoLearner(ctx context.Context) {
	v := j.node.View("etcd-join")
	if !v.Exists(etcd.StackedFiles(j.Spec.Cluster.CertificatesDir).Cert) { // it never reached etcd
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropTimeout)
	defer cancel()
	if err := j.node.Run(ctx, []plan.Step{{Name: "etcd-join/drop", Plan: j.with((*member.Joiner).PlanDrop)}}); err != nil {
		v.Warn(finding.Warnf("EtcdLearner", "could not check that etcd holds no learner for this host").Quoting(err.Error()).
			Next("run the same command again"))
	}
}
