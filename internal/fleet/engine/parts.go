package engine

import (
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
)

// checkParts refuses what would be defeated by a part that slipway does not manage.
func checkParts(ctx context.Context, r *Run, plan Plan) finding.List {
	s := r.Snapshot
	var acts []condition.Act
	on := map[condition.Act]survey.Hosts{}
	eachTask(plan, func(h *survey.Host, effects agent.Effects) {
		for _, act := range actsOf(s, h, effects) {
			if on[act] == nil {
				acts = append(acts, act)
			}
			if !slices.Contains(on[act], h) {
				on[act] = append(on[act], h)
			}
		}
	})
	var found finding.List
	for _, act := range acts {
		parts := s.All().Parts()
		switch {
		case act.OfOneHost():
			parts = on[act].Parts()
		case act == condition.InstallDNS || act == condition.RepointDNS:
			var err error
			if parts, err = s.OtherDNS(ctx); err != nil {
				return finding.From(err)
			}
		}
		for _, part := range parts {
			for _, f := range condition.CheckPart(act, part.Part) {
				found = append(found, survey.About(f, part.Hosts...))
			}
		}
	}
	return found.Ignoring(r.Ignored)
}

// actsOf says what a task does that a part may defeat.
func actsOf(s *survey.Snapshot, h *survey.Host, effects agent.Effects) []condition.Act {
	switch {
	case h == nil:
		return nil
	case effects.Command == condition.Destroy:
		return []condition.Act{condition.DestroyCluster}
	case effects.Command == condition.Stop:
		return []condition.Act{condition.StopCluster}
	case effects.Reboots:
		return []condition.Act{condition.RebootHost}
	case effects.EndsNode && h.Facts.Endpoint != nil:
		return []condition.Act{condition.RemoveHost, condition.RemoveControlPlane}
	case effects.EndsNode:
		return []condition.Act{condition.RemoveHost}
	case effects.Command == condition.Join && h.ControlPlane():
		return []condition.Act{condition.AddControlPlane}
	case effects.ReplacesCA && !s.Rotation().Underway(): // one that has begun must be able to end
		return []condition.Act{condition.ReplaceCA}
	}
	return dnsActsOf(s, effects.Command)
}

// dnsActsOf compares the file with what the cluster stores.
func dnsActsOf(s *survey.Snapshot, command condition.Command) (acts []condition.Act) {
	if !s.Answers() || command != condition.Configure && command != condition.Upgrade {
		return nil
	}
	file, stored := s.Fleet.File, s.Cluster.Spec
	disabled := stored.Cluster.DNS.Disabled
	if file.Cluster != nil {
		disabled = file.Cluster.DNS.Disabled
	}
	if !disabled && (stored.Cluster.DNS.Disabled || command == condition.Upgrade) {
		acts = append(acts, condition.InstallDNS)
	}
	byDefault := file.Kubelet != nil && len(file.Kubelet.Strings("clusterDNS")) == 0
	if byDefault && !slices.Contains(stored.Kubelet.Strings("clusterDNS"), stored.DNSIP().String()) {
		acts = append(acts, condition.RepointDNS)
	}
	return acts
}
