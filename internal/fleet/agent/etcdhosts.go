package agent

import (
	"cmp"
	"context"
	"os"
	"slices"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/files"
	"slipway/internal/op/apply"
	"slipway/internal/op/etcdhost"
)

// Member describes the etcd member that a host is to run.
type Member struct {
	Newcomer
	// Stored is the cluster's config, for a control plane.
	Stored config.Stored
	// ClusterID is for an etcd host's record.
	ClusterID identity.Cluster
}

func (m Member) goal(ctx context.Context, e env) (etcdhost.Goal, error) {
	if m.Host.ControlPlane() {
		return m.goalOfControlPlane(ctx, e)
	}
	record, err := node.ReadEtcdHost(host.Layout())
	if err != nil {
		return etcdhost.Goal{}, err
	}
	if record != nil { // a member keeps its name, and its address unless it is being moved
		m.Host.Name = record.State.Node.Name
		if m.Move == nil {
			m.Host.NodeIP = record.Address
		}
	}
	spec, set, found := m.spec(ctx, e)
	return etcdhost.Goal{Spec: spec, Files: set, Cluster: m.ClusterID}, found.With(finding.Error).Err()
}

// goalOfControlPlane has the file's settings for etcd. The node's other changes come in a step of their own.
func (m Member) goalOfControlPlane(ctx context.Context, e env) (etcdhost.Goal, error) {
	_, running, err := ownSpec(ctx, e, m.Stored)
	if err != nil {
		return etcdhost.Goal{}, err
	}
	file := m.file()
	file.EtcdPlace = &config.EtcdPlace{}
	file.Cluster.KubernetesVersion = "" // the running one
	spec, found := file.ChangeSpec(running, running.Facts, config.NodeDocument{})
	return etcdhost.Goal{Spec: spec}, found.With(finding.Error).Err()
}

// CheckNewMember examines a running control plane that is to get a member. An etcd host has Preflight.
type CheckNewMember struct{ Member }

func (t CheckNewMember) answer(ctx context.Context, e env) (None, error) {
	goal, err := t.goal(ctx, e)
	if err != nil {
		return None{}, err
	}
	return None{}, e.judge(check.NewMember(ctx, goal.Spec).Ignoring(e.ignored))
}

// CheckLeavingMember finds the settings of a control plane's member that the etcd hosts would not get.
type CheckLeavingMember struct{ Member }

func (t CheckLeavingMember) answer(ctx context.Context, e env) (None, error) {
	_, running, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return None{}, err
	}
	goal, err := t.goal(ctx, e)
	if err != nil {
		return None{}, err
	}
	dir := cmp.Or(t.file().RoleDocument(config.EtcdRole).Patches.Dir(), files.DefaultPatchesDir)
	left, err := etcdhost.LeftBehind(running, goal.Spec, t.Files.OwnPatches(dir), dir)
	if err != nil {
		return None{}, err
	}
	if t.Edits != apply.StopAtEdits {
		left = left.Ignoring([]string{edits.Finding})
	}
	return None{}, e.judge(left)
}

// ReadEtcdCA asks a control plane or an etcd host for etcd's CA with its key, for a host that is to get a member.
type ReadEtcdCA struct {
	// OnlyCheck keeps the key on the host.
	OnlyCheck bool
}

func (t ReadEtcdCA) answer(context.Context, env) (etcdhost.CA, error) {
	ca, err := etcdhost.ReadCA(os.ReadFile, node.CertificatesDir(host.Layout()))
	if t.OnlyCheck {
		ca.Key = nil
	}
	return ca, err
}

// JoinEtcd gives an etcd host, or a running control plane, a member.
type JoinEtcd struct {
	Member
	Invitation etcdhost.Invitation
}

// Effects implements Change.
func (JoinEtcd) Effects() Effects { return Effects{Command: condition.Join, AddsMember: true} }

func (t JoinEtcd) carryOut(ctx context.Context, e env) error {
	goal, err := t.goal(ctx, e)
	if err != nil {
		return err
	}
	return etcdhost.Join(ctx, goal, t.Invitation, e.Options)
}

// RetireMember takes the member of a control plane away, once its API server dials the etcd hosts.
type RetireMember struct{ Stored config.Stored }

// Effects implements Change.
func (RetireMember) Effects() Effects {
	return Effects{Command: condition.RemoveMember, RemovesMember: true, DeletesData: true}
}

func (t RetireMember) carryOut(ctx context.Context, e env) error {
	_, spec, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return err
	}
	return etcdhost.Retire(ctx, spec, e.Options)
}

// ConfigureEtcdHost brings an etcd host up to the file.
type ConfigureEtcdHost struct {
	Member
	// Tag is etcd's new image tag. Without one the member keeps its version.
	Tag string
	// RestartsMember is what the preview showed. The host refuses a restart that it did not.
	RestartsMember bool
}

// Effects implements Change.
func (t ConfigureEtcdHost) Effects() Effects {
	if t.Tag != "" {
		return Effects{Command: condition.Upgrade, StopsMember: t.RestartsMember}
	}
	return Effects{Command: condition.Configure, StopsMember: t.RestartsMember}
}

func (t ConfigureEtcdHost) carryOut(ctx context.Context, e env) error {
	_, err := t.run(ctx, e)
	return err
}

func (t ConfigureEtcdHost) run(ctx context.Context, e env) (etcdhost.Result, error) {
	goal, err := t.goal(ctx, e)
	if err != nil {
		return etcdhost.Result{}, err
	}
	return etcdhost.Configure(ctx, goal, etcdhost.Change{
		Options:      e.Options,
		Ignored:      e.ignored,
		Tag:          t.Tag,
		Move:         t.Move,
		ShowEdits:    t.Edits == apply.ShowEdits,
		DiscardEdits: t.Edits == apply.DiscardEdits,
		Confirm: func(now etcdhost.Result) error {
			if slices.Contains(now.Restarts, layout.Etcd) && !t.RestartsMember {
				return planOutdated("a restart of etcd")
			}
			return nil
		},
	})
}

// PreviewEtcdHost says what a ConfigureEtcdHost would change. Each change also comes as an event, with its diff.
type PreviewEtcdHost struct{ Configure ConfigureEtcdHost }

func (t PreviewEtcdHost) answer(ctx context.Context, e env) (etcdhost.Result, error) {
	return t.Configure.run(ctx, e.dryRun())
}
