// Package member takes a node into the cluster's etcd, and out of it.
package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// memberPatience is how long a member may be down, as in a restart, before it counts as dead.
	memberPatience = 4 * time.Second
	// turnPatience is how long another node's learner may take before the operator is told about it.
	turnPatience = 8 * time.Second
	// dropTimeout keeps a join that has failed already from waiting long for a cluster that may be the cause.
	dropTimeout = 10 * time.Second
)

// Joiner is a node on its way into the cluster's etcd, as one step sees it.
type Joiner struct {
	spec     *config.Spec
	view     plan.View
	client   *etcd.Client
	manifest manifest
	// self is the member that this node is to be; written is the one that its manifest runs, if it has one.
	self    etcd.Local
	written *etcd.Local
	// returning says that this node has deleted its member's data on purpose, so that a member without data is its own to replace.
	returning bool
}

// newJoiner is a new control plane, which finds etcd through the API.
func newJoiner(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) (*Joiner, error) {
	j, err := Invited(v, spec, nil)
	if err != nil {
		return nil, err
	}
	var endpoints []string
	err = wait.Until(ctx, spec.Timeouts.KubernetesAPICall.Duration, func(ctx context.Context) (err error) {
		endpoints, err = etcd.Announced(ctx, api)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot find the cluster's etcd: %w", err)
	}
	j.client.Learn(endpoints)
	return j, nil
}

// Invited is a host that has been told where the cluster's etcd is.
func Invited(v plan.View, spec *config.Spec, endpoints []string) (*Joiner, error) {
	pod, err := render.EtcdPod(spec, nil)
	if err != nil {
		return nil, err
	}
	written, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err != nil {
		return nil, err
	}
	credentials, err := etcd.StackedFiles(spec.Cluster.CertificatesDir).Load(v.ReadFile)
	if err != nil {
		return nil, finding.Errorf("EtcdUnreachable", "this node has no certificates for etcd yet").Quoting(err.Error()).
			Next("run `%s join phase control-plane-prepare all` first", spec.Program)
	}
	return &Joiner{
		spec: spec, view: v, client: etcd.New(endpoints, credentials), manifest: renderedManifest{spec},
		self: etcd.LocalOf(pod), written: written,
	}, nil
}

// Returning is a control plane that joins the etcd behind client with the name, peer URLs, image and flags of the manifest that it has.
func Returning(v plan.View, spec *config.Spec, client *etcd.Client) (*Joiner, error) {
	content, err := staticpod.Unheld(v, spec.Layout, layout.Etcd)
	if err != nil {
		return nil, err
	}
	pod, err := render.ParseManifest(content)
	if err != nil {
		return nil, err
	}
	j := &Joiner{spec: spec, view: v, client: client, manifest: keptManifest{spec, pod}, self: etcd.LocalOf(pod), returning: true}
	if !staticpod.Held(node.Manifest(v, spec.Layout, layout.Etcd)) {
		j.written = &j.self
	}
	return j, nil
}

func (j *Joiner) patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, j.spec.Timeouts.EtcdAPICall.Duration)
}

func (j *Joiner) members(ctx context.Context) (etcd.Members, error) {
	limited, cancel := j.patiently(ctx)
	defer cancel()
	members, err := j.client.AwaitMembers(limited)
	if err != nil && ctx.Err() == nil {
		return nil, etcd.Unreachable(err)
	}
	return members, err
}

// hasData reports whether a member has ever run from the data folder. Only its log makes etcd think so.
func (j *Joiner) hasData() bool {
	return len(logFiles(j.self)) > 0
}

// StillVotes reports that the cluster has this node's member as a voter, and that the member has its data.
func (j *Joiner) StillVotes(ctx context.Context) (bool, error) {
	members, err := j.members(ctx)
	if err != nil {
		return false, err
	}
	own, listed := members.WithPeerURL(j.self.PeerURLs...)
	return listed && !own.Learner && j.hasData(), nil
}

// own finds this node's member, or a learner that it added before its address was corrected.
func (j *Joiner) own(members etcd.Members) (etcd.Member, bool) {
	if member, found := members.WithPeerURL(j.self.PeerURLs...); found || j.written == nil {
		return member, found
	}
	member, found := members.WithPeerURL(j.written.PeerURLs...)
	return member, found && member.Learner
}

// conflict is a member that has this node's name or address and is not this node.
func (j *Joiner) conflict(members etcd.Members) error {
	own, listed := j.own(members)
	if other, taken := members.Named(j.self.Name); taken && (!listed || other.ID != own.ID) {
		return finding.Errorf("EtcdMemberExists", "etcd already has a member named %s, at %s", other.Name, strings.Join(other.PeerURLs, ", ")).
			Next("give this node another name; or, if that machine is gone for good, run `%s` on a working control plane",
				etcd.RemoveCommand(j.spec.Program, other))
	}
	if listed && !own.Learner && own.Started() && !j.hasData() && !j.returning {
		return finding.Errorf("EtcdMemberExists", "etcd already has the member %s at this node's address, but its data is not in %s", own.Name, j.self.DataDir).
			Next("if this machine was rebuilt, run `%s` on a working control plane, then the same command again here",
				etcd.RemoveCommand(j.spec.Program, own))
	}
	return nil
}

// CheckJoin refuses to join an etcd that is unwell: one more member would raise the quorum that it must keep.
func CheckJoin(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) error {
	if spec.ExternalEtcd() {
		return nil
	}
	j, err := newJoiner(ctx, v, spec, api)
	if err != nil {
		return err
	}
	return j.Check(ctx)
}

// Check is CheckJoin.
func (j *Joiner) Check(ctx context.Context) error {
	return wait.Until(ctx, memberPatience, func(context.Context) error {
		// The outer context, so that a member that drops packets is named rather than cut off.
		health, err := j.client.Health(ctx)
		if err != nil {
			return etcd.Unreachable(err)
		}
		members := health.Members()
		if err := j.conflict(members); err != nil {
			return err
		}
		if own, listed := j.own(members); listed && !own.Learner {
			return nil // an earlier run added it, and starting it again can only help
		}
		return health.Findings(j.spec.Program).Err()
	})
}

// PlanJoin adds this node's member as a learner, then writes the manifest that starts it.
func PlanJoin(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) ([]plan.Change, error) {
	j, err := newJoiner(ctx, v, spec, api)
	if err != nil {
		return nil, err
	}
	return j.Plan(ctx)
}

// Plan is PlanJoin.
func (j *Joiner) Plan(ctx context.Context) ([]plan.Change, error) {
	v, spec := j.view, j.spec
	members, err := j.members(ctx)
	if err != nil {
		return nil, err
	}
	if err := j.conflict(members); err != nil {
		return nil, err
	}
	own, listed := j.own(members)
	_, atOurAddress := members.WithPeerURL(j.self.PeerURLs...)
	if atOurAddress && (j.hasData() || !own.Started()) {
		cluster := j.initialCluster(members)
		if own.Started() && j.written != nil {
			cluster = j.written.Joined // etcd no longer reads it, and a new list would restart it for nothing
		}
		return j.manifest.planStart(ctx, v, cluster)
	}

	var changes []plan.Change
	if listed { // a member of an earlier run, which cannot go on
		changes = append(changes, removeMember(j.client, own))
		members = slices.DeleteFunc(members, func(m etcd.Member) bool { return m.ID == own.ID })
	}
	if j.written != nil {
		// Nothing may start from the old manifest while the data is moved. The rest is planned without it.
		withdrawal, err := j.manifest.planWithdraw(v)
		planAgain := plan.Action{Do: func(context.Context) error { return plan.ErrStale }}
		return slices.Concat(changes, withdrawal, []plan.Change{planAgain}), err
	}
	if v.Owed(kubelet.Owed) { // see kubelet.StartsAfresh: the new manifest may be the same as the old
		restart, err := kubelet.PlanRestart(ctx, v, spec, true)
		if err != nil {
			return nil, err
		}
		changes = append(changes, restart...)
	}
	if j.hasData() {
		changes = append(changes, moveDataAside(j.self))
	}
	cluster := j.initialCluster(members)
	manifest, err := j.manifest.planStart(ctx, v, cluster)
	return slices.Concat(changes, []plan.Change{j.addLearner(v), j.confirm(cluster)}, manifest), err
}

// initialCluster is the list that a new member must be started with: every member, and itself last.
func (j *Joiner) initialCluster(members etcd.Members) []render.EtcdMember {
	own, listed := members.WithPeerURL(j.self.PeerURLs...)
	others := slices.DeleteFunc(slices.Clone(members), func(m etcd.Member) bool { return listed && m.ID == own.ID })
	var cluster []render.EtcdMember
	for _, member := range append(others, etcd.Member{Name: j.self.Name, PeerURLs: j.self.PeerURLs}) {
		for _, url := range member.PeerURLs {
			cluster = append(cluster, render.EtcdMember{Name: member.Label(), PeerURL: url})
		}
	}
	return cluster
}

func (j *Joiner) addLearner(v plan.View) plan.Action {
	return plan.Action{
		Name:         "add " + j.self.Name + " to etcd as a learner",
		Irreversible: true,
		Do: func(ctx context.Context) error {
			limited, cancel := j.patiently(ctx)
			defer cancel()
			var ahead etcd.ID
			var tellAt time.Time
			err := j.client.AddLearner(limited, j.self.PeerURLs, func(busy etcd.Busy) {
				if busy.Learner.ID != ahead {
					ahead, tellAt = busy.Learner.ID, time.Now().Add(turnPatience)
					v.Notef("wait for the etcd learner at %s to finish joining", strings.Join(busy.Learner.PeerURLs, ", "))
				} else if !tellAt.IsZero() && time.Now().After(tellAt) {
					tellAt = time.Time{}
					v.Warn(busy.Finding(j.spec.Program))
				}
			})
			if busy, stuck := errors.AsType[etcd.Busy](err); stuck {
				blocked := busy.Finding(j.spec.Program)
				blocked.Severity = finding.Error
				return blocked
			}
			if err != nil && ctx.Err() == nil {
				return finding.Errorf("EtcdJoin", "etcd did not accept this node as a learner").Quoting(err.Error()).
					Next("see `%s etcd members` on a working control plane, then run the same command again", j.spec.Program)
			}
			return err
		},
	}
}

// confirm has the step planned again when another node joined or left while this one waited.
func (j *Joiner) confirm(cluster []render.EtcdMember) plan.Action {
	return plan.Action{Do: func(ctx context.Context) error {
		members, err := j.members(ctx)
		if err == nil && !slices.Equal(cluster, j.initialCluster(members)) {
			return fmt.Errorf("etcd's member list was %w", plan.ErrStale)
		}
		return err
	}}
}

// PlanDropLearner follows a failed join: a learner left behind would block every later one.
func PlanDropLearner(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) ([]plan.Change, error) {
	// Without certificates the join never reached etcd.
	if spec.ExternalEtcd() || !v.Exists(etcd.StackedFiles(spec.Cluster.CertificatesDir).Cert) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	j, err := newJoiner(ctx, v, spec, api)
	if err != nil {
		return nil, err
	}
	return j.PlanDrop(ctx)
}

// PlanDrop is PlanDropLearner.
func (j *Joiner) PlanDrop(ctx context.Context) ([]plan.Change, error) {
	members, err := j.client.Members(ctx)
	if err != nil {
		return nil, etcd.Unreachable(err)
	}
	own, listed := j.own(members)
	if !listed || !own.Learner {
		return nil, nil
	}
	withdrawal, err := j.manifest.planWithdraw(j.view)
	return append([]plan.Change{removeMember(j.client, own)}, withdrawal...), err
}
