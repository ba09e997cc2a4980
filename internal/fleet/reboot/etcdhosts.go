package reboot

import (
	"slipway/internal/finding"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
)

// recordKey is a host's name in the round's record. An etcd host may be called as a worker is.
func recordKey(h *survey.Host) string {
	if h.Etcd() {
		return "etcd/" + h.Facts.Name
	}
	return h.Facts.Name
}

func checkEtcdHosts(s *survey.Snapshot, hosts survey.Hosts) (found finding.List) {
	for _, h := range hosts {
		var refusal finding.Finding
		switch unfinished := h.Facts.Unfinished; {
		case len(unfinished) > 0:
			refusal = finding.Errorf(survey.HostFinding, "it has an unfinished %s", unfinished[0]).Next("%s", steps.HowToFinish(s, unfinished[0]))
		case !s.EtcdVoters().Has(h):
			refusal = finding.Errorf(survey.HostFinding, "it has no voting member of the cluster's etcd").
				Next("run `slipway apply -f %s` first, or leave it out with --hosts or --pool", s.Fleet.File.Name)
		default:
			continue
		}
		found = append(found, survey.About(refusal.At(h.Place), h))
	}
	return found
}

// memberIsDown reports an etcd host whose member does not work.
func (r *round) memberIsDown(h *survey.Host) bool {
	member, err := r.fleet.MemberOf(r.fleet.Cluster.Etcd, h)
	return err != nil || member.Problem != ""
}
