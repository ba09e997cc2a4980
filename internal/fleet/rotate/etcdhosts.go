package rotate

import (
	"context"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	noderotate "slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// newKeys has the lead make the keys. The etcd hosts are asked first, since only they know whether their members read the CA's usual file.
func newKeys(ctx context.Context, session *engine.Session, s *survey.Snapshot, query agent.NewKeys) (rotation.Rotation, error) {
	if slices.Contains(query.Subjects, rotation.EtcdCA) {
		trial := agent.NewKeys{Choice: noderotate.Choice{Subjects: []rotation.Subject{rotation.EtcdCA}, WhereItCan: query.WhereItCan}, PublicOnly: true}
		answers, err := engine.AskEach(ctx, session, s.EtcdVoters(), trial)
		if err != nil {
			return rotation.Rotation{}, err
		}
		if s.EtcdVoters().Any(func(h *survey.Host) bool { return !answers[h].Has(rotation.EtcdCA) }) {
			query.Subjects = slices.DeleteFunc(slices.Clone(query.Subjects), func(subject rotation.Subject) bool { return subject == rotation.EtcdCA })
		}
	}
	return engine.Ask(ctx, session, s.Cluster.Lead, query, session.Progress(s.Cluster.Lead))
}

// checkMove lets no rotation begin while etcd moves. One that is under way must go on wherever it can, since joins wait for it.
func (p planner) checkMove() finding.List {
	hosts := p.MidMove()
	if !p.isNew { // a control plane's stage would leave the member that it still has behind
		hosts = hosts.ControlPlanes().Where(p.Votes)
	}
	if len(hosts) == 0 {
		return nil
	}
	unfinished := finding.Errorf(rotation.Finding, "a move of etcd, or the join of a member, is unfinished").Next("run `slipway apply` first")
	return finding.List{survey.About(unfinished, hosts...)}
}

// etcdHostsOf are those that take a stage. One that was cut off goes first, since its member may be down.
func (p planner) etcdHostsOf(stage rotation.Stage) survey.Hosts {
	if !p.keys.NeedsEtcdHosts(stage) {
		return nil
	}
	hosts := p.EtcdVoters()
	if stage == rotation.Finished { // one that has lost its member meanwhile has the keys too
		hosts = p.EtcdHosts.Where(p.IsEtcdHost)
	}
	return hosts.MoveToFront(func(h *survey.Host) bool { return h.Facts.Began(node.Rotate) })
}

// checkRoom has each etcd host look at its own disk before a defragmentation.
func checkRoom(ctx context.Context, r *engine.Run, _ engine.Step) error {
	_, err := engine.AskEach(ctx, r.Session, r.Snapshot.EtcdVoters(), agent.CheckDefragment{})
	return err
}
