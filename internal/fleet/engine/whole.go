package engine

import (
	"context"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/power"
	"slipway/internal/render"
)

// The guards of the quorum, the last API server and the data keep a cluster alive while a part of it changes.
// Tasks that take a whole cluster down have effects of their own, and these guards.

const (
	// wholeFinding cannot be ignored, and unlistedFinding can.
	wholeFinding    = "WholeCluster"
	unlistedFinding = "FleetUnlisted"
)

func stopsPart(e agent.Effects) bool   { return e.StopsPart != 0 }
func startsHost(e agent.Effects) bool  { return e.StartsHost }
func endsCluster(e agent.Effects) bool { return e.EndsCluster }

// FetchingBackup marks a Call that brings a backup to the operator's machine, and verifies it.
func (w Work) FetchingBackup() Work {
	w.effects.BackupSettled = true
	return w
}

// checkWhole lets a plan stop or destroy hosts only if it does so to all of the cluster.
func checkWhole(_ context.Context, r *Run, plan Plan) finding.List {
	destroys := plan.Has(endsCluster)
	if !destroys && !plan.Has(stopsPart) {
		return nil
	}
	s := r.Snapshot
	reached, ended := map[*survey.Host]power.Part{}, map[*survey.Host]bool{}
	eachTask(plan, func(h *survey.Host, effects agent.Effects) {
		reached[h] = max(reached[h], effects.StopsPart)
		ended[h] = ended[h] || effects.EndsCluster
	})
	left := s.Own().Where(func(h *survey.Host) bool {
		down := !h.Facts.Joined && !h.Facts.EtcdHost || h.Stopped() && h.Facts.Stopped.Down
		return !down && reached[h] < LastPart(h) || destroys && !ended[h]
	})
	if left = slices.Concat(left, s.Skipped); len(left) > 0 {
		return finding.List{finding.Errorf(wholeFinding, "the plan would take the cluster down, but for %s", left.Labels()).
			Next("run it for the whole fleet")}
	}
	return checkListed(r)
}

// LastPart is the part that a host stops last.
func LastPart(h *survey.Host) power.Part {
	if len(h.Facts.PeerURLs) > 0 || h.Facts.EtcdHost {
		return power.Etcd
	}
	return power.API
}

// checkListed finds the parts of the cluster that no plan can reach.
func checkListed(r *Run) (found finding.List) {
	s := r.Snapshot
	if s.Cluster == nil {
		return nil
	}
	for _, other := range s.Unlisted() {
		unlisted := finding.Errorf(wholeFinding, "the node %s is not in the file, so it would go on running", other.Name).
			Next("list it in the file; if it is gone for good, list it with `name: %s` and `state: absent`", other.Name)
		if !render.IsControlPlane(other) {
			unlisted.Name = unlistedFinding
			unlisted.Remedy += "; to see to it yourself, add --ignore-preflight-errors=" + unlistedFinding
			unlisted = finding.List{unlisted}.Ignoring(r.Ignored)[0]
		}
		found = append(found, unlisted)
	}
	if found.Err() != nil || !s.HostedEtcd() && !s.Own().Any(r.hasMember) { // an external etcd is not the fleet's to stop
		return found
	}
	for _, member := range s.Cluster.Etcd {
		runsIt := func(h *survey.Host) bool {
			own, err := s.MemberOf(s.Cluster.Etcd, h)
			return err == nil && own.ID == member.ID
		}
		if member.Problem == "" && !s.Own().Any(runsIt) {
			found = append(found, finding.Errorf(wholeFinding, "the etcd member %s works, and no host that answers runs it", member.Label()).
				Next("list its host, or mend the SSH login there"))
		}
	}
	return found
}

// checkWayDown holds a plan to: a backup, then each part everywhere before the next anywhere, and only then any deletion.
func checkWayDown(_ context.Context, r *Run, plan Plan) finding.List {
	refuse := func(summary string) finding.List {
		return finding.List{finding.Errorf(dataFinding, "the plan would %s", summary).Next("see `slipway doctor`")}
	}
	// A stop that was cut off has taken its backup, and a destroy has one of its own.
	needsCopy := !r.Snapshot.IsDown() && !plan.Has(endsCluster)
	var (
		copied, settled bool
		// done is the last part that an earlier stage has stopped anywhere.
		done    power.Part
		deleted bool
	)
	for _, stage := range plan.Stages {
		var parts []power.Part
		var ofStage agent.Effects
		for _, step := range stage.Steps {
			for _, work := range step.Work {
				effects := work.effects
				switch {
				case effects.EndsCluster && !settled && !effects.BackupSettled:
					return refuse("delete the cluster's data without a last backup")
				case stopsPart(effects) && !copied && needsCopy:
					return refuse("stop the cluster without a backup")
				case stopsPart(effects):
					parts = append(parts, effects.StopsPart)
				}
				ofStage.CopiesData = ofStage.CopiesData || effects.CopiesData
				ofStage.BackupSettled = ofStage.BackupSettled || effects.BackupSettled && !effects.EndsCluster
				ofStage.EndsCluster = ofStage.EndsCluster || effects.EndsCluster
			}
		}
		copied, settled, deleted = copied || ofStage.CopiesData, settled || ofStage.BackupSettled, deleted || ofStage.EndsCluster
		if len(parts) == 0 {
			continue
		}
		if deleted || slices.Min(parts) != slices.Max(parts) || parts[0] < done {
			return refuse("take a part of the cluster away from under another that still runs")
		}
		done = parts[0]
	}
	return nil
}

// refuseUnsaved looks at the task as it is sent, which by then names the backup.
func refuseUnsaved(_ context.Context, _ *Run, _ *survey.Host, effects agent.Effects) error {
	if effects.EndsCluster && !effects.BackupSettled {
		return finding.Errorf(dataFinding, "there is no last backup, so nothing was deleted").Next("run the same command again")
	}
	return nil
}

// fateOf says what a plan does to the cluster as a whole. It is "" for most.
func fateOf(plan Plan) string {
	switch {
	case plan.Has(endsCluster):
		return "destroyed"
	case plan.Has(stopsPart):
		return "stopped"
	case plan.Has(startsHost):
		return "started"
	}
	return ""
}
