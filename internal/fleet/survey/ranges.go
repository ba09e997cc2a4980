package survey

import (
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/kube"
)

// RemakeRecord has, by name, what each Node is to become that is being made anew.
// An entry is there from before the old Node is deleted until the host works with the new one.
const RemakeRecord kube.Record[map[string]corev1.Node] = "slipway-remade-nodes"

// PodRangeChange is the stored note of one that is under way, or nil.
func (s *Snapshot) PodRangeChange() *config.PodRangeChange {
	if !s.Answers() {
		return nil
	}
	return s.Cluster.Spec.Settings.PodRangeChange
}

// ChangingPodRanges also reports a change that only a control plane knows of: one has it before the note is stored, and others after it has gone.
func (s *Snapshot) ChangingPodRanges() bool {
	return s.PodRangeChange() != nil || s.Members().Any(func(h *Host) bool { return h.Facts.ChangesPodRanges })
}

// RangeChanges is that condition, if it holds.
func (s *Snapshot) RangeChanges() []condition.Present {
	if !s.ChangingPodRanges() {
		return nil
	}
	return []condition.Present{s.PodRangeChange().Condition()}
}

// IsBeingRemade reports a Node of which the record has an entry.
func (s *Snapshot) IsBeingRemade(name string) bool {
	if s.Cluster == nil {
		return false
	}
	_, recorded := s.Cluster.Remade[name]
	return recorded
}
