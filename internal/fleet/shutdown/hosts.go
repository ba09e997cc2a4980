package shutdown

import (
	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/identity"
)

// hasKeys reports a host that belongs to some cluster, or has begun to.
func hasKeys(h *survey.Host) bool {
	return h.Facts.Joined || h.Facts.EtcdHost || h.HalfDestroyed() || len(h.Facts.Cluster.CAs) > 0
}

// refuseStrangers finds the hosts of another cluster. One that is marked absent may have been put to other use, and is left alone.
func refuseStrangers(s *survey.Snapshot, cluster identity.Cluster) (found finding.List) {
	isOurs := func(h *survey.Host) bool { return cluster.Same(h.Facts.Cluster) }
	for _, h := range s.All().Where((*survey.Host).Present).Where(hasKeys).Except(isOurs) {
		refusal := finding.Errorf(survey.HostFinding, "it belongs to another cluster than %s", s.All().Where(isOurs).Labels()).
			At(h.Place).Next("check the addresses in the file, and take out the line that is wrong")
		found = append(found, survey.About(refusal, h))
	}
	return found
}

// warnOfUnreached names what belongs to the cluster, and stays as it is. fate is what becomes of the rest.
func warnOfUnreached(s *survey.Snapshot, fate string) (found finding.List) {
	if !s.Answers() {
		return nil
	}
	for _, h := range s.Dead() {
		warning := finding.Warnf(survey.HostFinding, "it is marked absent and does not answer as a part of the cluster, so it is not %s", fate).
			At(h.Place).Next("if the machine still exists, see to it yourself")
		found = append(found, survey.About(warning, h))
	}
	if s.Cluster.Spec.ForeignEtcd() && !s.Own().Any(hasMember) {
		found = append(found, finding.Warnf(string(condition.OtherEtcd), "this cluster's etcd is external, so it is not %s", fate).
			Next("see to it afterwards, with the tools of whoever runs it"))
	}
	return found
}

func hasMember(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 }
