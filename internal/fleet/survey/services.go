package survey

import "slices"

// RunsEtcdService reports a host whose member of the cluster's etcd is a service of its own, as Kubespray leaves it.
func (h *Host) RunsEtcdService() bool { return h.Facts.EtcdService != nil }

// countServices shows the guards the members that are services, once the file asks to take them over or a takeover has begun.
// Until then that etcd is somebody else's. A service that no API server dials is not the cluster's at all.
func (s *Snapshot) countServices() {
	var dialled []string
	for _, h := range s.Serving() {
		dialled = slices.Concat(dialled, h.Facts.EtcdServers)
	}
	asked := s.Fleet.File.Cluster
	counts := asked != nil && asked.Etcd.External == nil || s.All().Any(hasMember)
	for _, h := range s.All().Where((*Host).RunsEtcdService) {
		switch service := h.Facts.EtcdService; {
		case !service.Serves(dialled):
			h.Facts.EtcdService = nil
		case counts:
			h.Facts.PeerURLs, h.Facts.ClientURLs = service.PeerURLs, service.ClientURLs
		}
	}
}

// dropRemovedServices overlooks the service of an absent host whose member was removed while the host was away.
func (s *Snapshot) dropRemovedServices() {
	for _, h := range s.All().Where((*Host).Absent).Where((*Host).RunsEtcdService) {
		if s.IsOutsideEtcd(s.Cluster.Etcd, h) {
			h.Facts.EtcdService, h.Facts.PeerURLs, h.Facts.ClientURLs = nil, nil, nil
		}
	}
}
