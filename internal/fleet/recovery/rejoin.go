package recovery

import (
	"context"

	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/render"
)

// planRejoining is for a cluster that works again. It takes in the control planes that answer, and forgets the others.
func planRejoining(session *engine.Session, s *survey.Snapshot) engine.Plan {
	var plan engine.Plan
	health := s.Cluster.Etcd
	staying := s.Serving().Where((*survey.Host).Present)
	waiting := staying.Where(isWaiting)

	// A stranger was down during the recovery, and has come back with the old cluster's data.
	strangers := staying.Where(func(h *survey.Host) bool { return !h.Facts.Rejoining && hasMember(h) && s.IsOutsideEtcd(health, h) })
	returning := planLeaving(&plan, session, s, strangers, false)

	for _, name := range lostNodes(s) {
		plan.AddForCluster(engine.NewStep(steps.ActionForget, "delete the Node %s, which has no etcd member any more", name).Doing(steps.DeleteNode(name)))
	}

	plan.Add(append(listedFirst(s, health, waiting), returning...), 1, func(h *survey.Host) engine.Step {
		return rejoinStep(h).Doing(engine.PerformWith(agent.RejoinEtcd{}, withClientURLs))
	})
	return plan
}

// planLeaving stops control planes that have missed the recovery, and gives those that can join again as they are. The others are reset.
func planLeaving(plan *engine.Plan, session *engine.Session, s *survey.Snapshot, strangers survey.Hosts, dataOnly bool) survey.Hosts {
	outdated := strangers.Where(func(h *survey.Host) bool { return isOutdated(h, s.Cluster.Lead) })
	returning := strangers.Except(outdated.Has)
	plan.Add(strangers.Where(hasMember), 1, copying(dataOnly))
	plan.Add(returning, 1, leaveStep)
	documents := steps.Documents{Fleet: s.Fleet, Edits: session.Edits}
	plan.Add(outdated, 1, func(h *survey.Host) engine.Step { return steps.Remove(s, documents, h, false) })
	return returning
}

// listedFirst puts a host that etcd lists already before the others, since etcd allows one learner.
func listedFirst(s *survey.Snapshot, health etcd.Health, hosts survey.Hosts) survey.Hosts {
	return hosts.MoveToFront(func(h *survey.Host) bool {
		_, err := s.MemberOf(health, h)
		return err == nil
	})
}

func rejoinStep(h *survey.Host) engine.Step {
	switch {
	case h.Facts.EtcdHost:
		return engine.NewStep(steps.ActionJoin, "join etcd again")
	case !hasMember(h):
		return engine.NewStep("start", "start its control plane on the recovered etcd")
	}
	return engine.NewStep(steps.ActionJoin, "join etcd again, and start its control plane")
}

// isOutdated reports a control plane that has missed a rotation or an upgrade, and so must be made anew.
func isOutdated(h, lead *survey.Host) bool {
	own, current := h.Facts, lead.Facts
	otherKeys := own.Rotation.ID != current.Rotation.ID || own.Rotation.Done != current.Rotation.Done
	if current.Rotation.ID == "" || own.Rotation.ID == "" && !current.Rotation.Underway() { // a node that joined after a rotation has no record of it
		otherKeys = false
	}
	return otherKeys || !own.Cluster.SharesCA(current.Cluster) || own.APIServer != current.APIServer || own.Emulates != current.Emulates
}

// lostNodes names the control planes' Nodes that are seen to have no member: each member belongs to a host that answers.
func lostNodes(s *survey.Snapshot) []string {
	members := map[etcd.ID]bool{}
	answering := map[string]bool{}
	for _, h := range s.Hosts {
		if !s.Trusts(h) {
			continue
		}
		answering[h.Facts.Name] = true
		if member, err := s.MemberOf(s.Cluster.Etcd, h); err == nil {
			members[member.ID] = true
		}
	}
	if len(members) < len(s.Cluster.Etcd) {
		return nil
	}
	var names []string
	for _, node := range s.Cluster.Nodes {
		if render.IsControlPlane(node) && !answering[node.Name] {
			names = append(names, node.Name)
		}
	}
	return names
}

func withClientURLs(ctx context.Context, r *engine.Run, task *agent.RejoinEtcd) (needed bool, err error) {
	health, err := r.ReadEtcd(ctx, r.Lead())
	task.ClientURLs = votersOf(health)
	return true, err
}

// votersOf gives client URLs.
func votersOf(health etcd.Health) (urls []string) {
	for _, member := range health {
		if !member.Learner {
			urls = append(urls, member.ClientURLs...)
		}
	}
	return urls
}
