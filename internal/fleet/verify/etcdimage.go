package verify

import (
	"slices"

	"slipway/internal/fleet/survey"
	"slipway/internal/layout"
	"slipway/internal/node/staticpod"
)

// rehearsalImages are those that a control plane without a member may pull, since a rehearsal runs an etcd of its own.
func rehearsalImages(s *survey.Snapshot) (names []string) {
	spec := s.Cluster.Spec
	if spec.ForeignEtcd() {
		return []string{spec.Image(layout.Etcd)}
	}
	if !spec.HostedEtcd() {
		return nil
	}
	for _, member := range s.Cluster.Etcd {
		names = append(names, staticpod.WithOwnMember(spec, member.Version).Image(layout.Etcd))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
