package survey

import "slipway/internal/condition"

// Stopped reports a host whose kubelet `slipway stop` holds back.
func (h *Host) Stopped() bool { return h.Facts.Stopped != nil }

// HalfDestroyed reports a host on which a destroy was cut off.
func (h *Host) HalfDestroyed() bool { return h.Facts.Destroying != nil }

// RunsControlPlane reports a host with an API server, and an etcd host.
func (h *Host) RunsControlPlane() bool { return h.Facts.Endpoint != nil || h.Facts.EtcdHost }

// Own are the hosts that have this cluster's keys, or had them until a destroy began. Some may be marked absent.
func (s *Snapshot) Own() Hosts { return s.All().Where(s.Trusts) }

// TakenDown is the condition of a cluster that is stopped or partly destroyed. It is empty for any other.
// An absent host that has been put to use in another cluster does not speak for this one.
func (s *Snapshot) TakenDown() []condition.Present {
	hosts := s.All().Where(func(h *Host) bool { return h.Present() || s.Cluster == nil || s.Trusts(h) })
	stopped := hosts.Where((*Host).Stopped)
	switch {
	case hosts.Any((*Host).HalfDestroyed):
		return []condition.Present{condition.IsBeingDestroyed()}
	case stopped.Any((*Host).RunsControlPlane):
		return []condition.Present{condition.IsStopped()}
	case len(stopped) > 0:
		return []condition.Present{condition.WorkersAreStopped(stopped.Labels())}
	}
	return nil
}

// IsDown reports a cluster that is meant to have no API and no quorum.
func (s *Snapshot) IsDown() bool {
	down := s.TakenDown()
	return len(down) > 0 && down[0].Condition != condition.WorkersStopped
}
