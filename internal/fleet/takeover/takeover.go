// Package takeover is the part of a conversion that turns etcd from the hosts' services into members that slipway runs.
// It leaves the API servers and the stored config to the ordinary plan that follows it.
package takeover

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
)

// Action names the step that takes one member over.
const Action engine.Action = "take-over-etcd"

func begun(h *survey.Host) bool { return h.Facts.Began(node.TakeOver) }

func mayHaveMember(h *survey.Host) bool { return h.ControlPlane() || h.Etcd() }

// Needed reports a service that the file asks to take over, or a takeover that was cut off.
func Needed(s *survey.Snapshot, asked config.ClusterConfiguration) bool {
	return s.All().Any(begun) || asked.Etcd.External == nil && s.All().Any(runsService)
}

type planner struct {
	*survey.Snapshot
	goal *upgrade.Planner
}

// Plan takes the members over one at a time, once every host has passed its checks and has the image. It is empty unless Needed.
// It refuses a file that asks for etcd.local, and lacks a member's host.
func Plan(ctx context.Context, session *engine.Session, s *survey.Snapshot, goal *upgrade.Planner) (engine.Plan, error) {
	plan := engine.Plan{Partial: true}
	// A member that was left half way may be down, and no other can be spared until it is back.
	if s.All().Any(begun) {
		return Resume(s, goal.Documents), nil
	}
	if !s.Answers() || !s.Cluster.Spec.ForeignEtcd() || goal.Cluster.Etcd.External != nil {
		return plan, nil
	}
	p, hosts := planner{s, goal}, s.All().Where(runsService)
	if err := session.Judge(append(check(s.All()), checkMembers(s)...)); err != nil || len(hosts) == 0 {
		return plan, err
	}
	previews, err := p.previewAll(ctx, session, hosts)
	if err != nil {
		return plan, err
	}
	// While a dead member is listed, the quorum may not be able to spare another.
	plan.Add(s.Dead().Where(mayHaveMember), 1, func(h *survey.Host) engine.Step {
		return steps.Forget(s, h)
	})
	plan.Add(hosts, engine.AtOnce, func(h *survey.Host) engine.Step { return previews[h].install })
	plan.Add(hosts, engine.AtOnce, func(h *survey.Host) engine.Step {
		step := engine.NewStep(steps.ActionImages, "get %s", previews[h].image)
		if h.Etcd() {
			step.Summary = "start a kubelet that knows no API server, and " + step.Summary
		}
		return step.Doing(engine.Perform(agent.PrepareTakeOver{Task: p.task(h)}))
	})
	// Before the last service ends, so that no later run has to ask whether the control planes have the CA.
	if hosts[0].Etcd() {
		plan.Add(s.Serving(), engine.AtOnce, func(*survey.Host) engine.Step { return p.shareCAStep(hosts[0]) })
	}
	plan.AddOn(s.Cluster.Lead, steps.SaveAside("before-takeover"))
	plan.Add(hosts, 1, func(h *survey.Host) engine.Step {
		step := engine.NewStep(Action, "turn etcd's service into a static pod, with the same data, name and CA")
		step.Changes, step.Restarts = previews[h].changes, []string{layout.Etcd}
		return step.Doing(engine.Perform(p.task(h)))
	})
	return plan, nil
}

// Resume finishes the takeovers that were cut off. It needs no API server, since a lone member takes that down with it.
func Resume(s *survey.Snapshot, documents steps.Documents) engine.Plan {
	plan := engine.Plan{Partial: true}
	plan.Add(s.All().Where(begun), 1, func(h *survey.Host) engine.Step {
		var task agent.TakeOverEtcd
		task.Config = documents.For(h)
		step := engine.NewStep(Action, "finish turning etcd's service into a static pod")
		step.Restarts = []string{layout.Etcd}
		return step.Doing(engine.Perform(task))
	})
	return plan
}

// task has all of the cluster's documents, since an etcd host can ask for none.
func (p planner) task(h *survey.Host) agent.TakeOverEtcd {
	c := p.Cluster
	described := agent.Newcomer{Config: p.goal.Documents.WithFiles(h), Kubernetes: p.goal.Version, BundledTags: p.goal.Supply(h).Tags}
	described.Cluster, described.StoredKubelet, described.StoredKubeProxy = &p.goal.Cluster, c.Stored.Kubelet, c.Stored.KubeProxy
	if described.Settings == nil && p.Fleet.File.Settings == nil {
		described.Settings = &c.Spec.Settings
	}
	return agent.TakeOverEtcd{Member: agent.Member{Newcomer: described, Stored: c.Stored, ClusterID: c.Identity}}
}

// shareCAStep reads the key only when its turn comes, so that no plan holds it.
func (p planner) shareCAStep(from *survey.Host) engine.Step {
	withCA := func(ctx context.Context, r *engine.Run, task *agent.ShareEtcdCA) (needed bool, err error) {
		task.CA, err = engine.Ask(ctx, r.Session, from, agent.ReadServiceCA{}, nil)
		return true, err
	}
	step := engine.NewStep(Action, "take etcd's CA from %s, and issue the API server's usual certificate for etcd", from.Label())
	return step.Doing(engine.PerformWith(agent.ShareEtcdCA{Stored: p.Cluster.Stored}, withCA))
}

// checkMembers finds those that no host of the file runs. That of a host which is dead, and marked absent, is removed.
func checkMembers(s *survey.Snapshot) finding.List {
	if s.Cluster.Etcd == nil { // no host runs any, so nobody was asked
		return checkEndpoints(s.All(), s.Cluster.Spec.Cluster)
	}
	var elsewhere []string
	for _, member := range s.Cluster.Etcd {
		runsIt := func(h *survey.Host) bool { return slices.Equal(h.Facts.PeerURLs, member.PeerURLs) }
		ranIt := func(h *survey.Host) bool {
			_, own := s.Remains(h)
			return own != nil && own.ID == member.ID
		}
		if !s.All().Any(runsIt) && !s.Dead().Any(ranIt) {
			elsewhere = append(elsewhere, survey.PeerHosts(member.Member)...)
		}
	}
	return append(notListed(elsewhere), checkRemoved(s)...)
}

// checkRemoved finds the hosts that have come back after their members were removed.
func checkRemoved(s *survey.Snapshot) finding.List {
	removed := s.All().Where(runsService).Where(func(h *survey.Host) bool { return s.IsOutsideEtcd(s.Cluster.Etcd, h) })
	if len(removed) == 0 {
		return nil
	}
	gone := finding.Errorf(etcdservice.Finding, "its etcd.service is no member of the cluster's etcd").
		Next("mark it `state: absent`, apply, and take the mark away once the host is installed afresh")
	return finding.List{survey.About(gone, removed...)}
}
