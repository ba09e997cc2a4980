// Package survey describes a fleet at one moment: its hosts, its cluster, and what is under way. It only reads.
// A Snapshot is never changed once it has been handed to a verb.
package survey

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/inventory"
	"slipway/internal/identity"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/render"
)

// Snapshot is all that a plan is made from.
type Snapshot struct {
	Fleet *inventory.Fleet
	// Hosts are those of the nodes. EtcdHosts, which run only etcd, are not among them.
	Hosts, EtcdHosts Hosts
	// Skipped are the hosts that do not answer, for a verb that goes on without them. They are in neither list.
	Skipped Hosts
	// Cluster is nil while no host is a node.
	Cluster *Cluster
}

// Cluster is the fleet's, as its lead sees it.
type Cluster struct {
	Identity identity.Cluster
	// Etcd is nil when no host of the fleet runs it, or when no member answers.
	Etcd etcd.Health

	// Lead is a control plane whose API server answers. When none does, Silence says why, and the rest is unset.
	Lead    *Host
	Silence []string
	API     *kube.Client
	Stored  config.Stored
	Spec    *config.Spec
	Nodes   []corev1.Node
	// KubeProxy is nil in a cluster that runs none.
	KubeProxy *appsv1.DaemonSet
	// Reboots is the round that is unfinished, or zero.
	Reboots RebootRound
	// Remade is what RemakeRecord has.
	Remade map[string]corev1.Node

	byName map[string]*corev1.Node
	// silent are the absent hosts whose Nodes say Ready, and whose kubelets were not heard.
	silent Hosts
}

// SetNodes is for whoever builds a Cluster.
func (c *Cluster) SetNodes(nodes []corev1.Node) {
	c.Nodes = nodes
	c.byName = map[string]*corev1.Node{}
	for i := range nodes {
		c.byName[nodes[i].Name] = &nodes[i]
	}
}

// Answers reports a cluster whose config could be read.
func (s *Snapshot) Answers() bool { return s.Cluster != nil && s.Cluster.Spec != nil }

// Version is the cluster's, or "" while there is no cluster to tell.
func (s *Snapshot) Version() string {
	if !s.Answers() {
		return ""
	}
	return s.Cluster.Spec.Cluster.KubernetesVersion
}

// Trial is the version that the cluster stores as being on trial, or "".
func (s *Snapshot) Trial() string {
	if !s.Answers() || s.Cluster.Spec.Settings.Trial == nil {
		return ""
	}
	return s.Cluster.Spec.Programs()
}

// Balanced reports a cluster whose nodes reach the API through balancers of their own.
func (s *Snapshot) Balanced() bool {
	return s.Answers() && s.Cluster.Spec.Cluster.ControlPlaneEndpoint == config.BalancerEndpoint
}

// Stranded are the members whose balancers know none of the control planes that work, as after a restore at a new address.
func (s *Snapshot) Stranded() Hosts {
	if !s.Balanced() {
		return nil
	}
	serving := s.Serving().Except(s.HasLostItsMember).Except(func(h *Host) bool { return h.Facts.AddressGone })
	return s.Members().Where(func(h *Host) bool {
		known := func(server *Host) bool { return slices.Contains(h.Facts.Backends, s.Endpoint(server)) }
		return len(h.Facts.Backends) > 0 && !serving.Any(known)
	})
}

// Present are the hosts that are to be in the cluster.
func (s *Snapshot) Present() Hosts { return s.Hosts.Where((*Host).Present) }

// Trusts reports a host that has this cluster's keys, or had them before a rotation.
func (s *Snapshot) Trusts(h *Host) bool {
	return s.Cluster != nil && s.Cluster.Identity.Same(h.Facts.Cluster)
}

// IsMember reports a node of this cluster.
func (s *Snapshot) IsMember(h *Host) bool { return h.Facts.Joined && s.Trusts(h) }

// Members are the nodes that stay.
func (s *Snapshot) Members() Hosts { return s.Present().Where(s.IsMember) }

// Working are the nodes that take part in a change. One that is to go does so until it goes, unless it has lost touch with the cluster.
func (s *Snapshot) Working() Hosts {
	return s.Hosts.Where(s.IsMember).MoveToFront((*Host).Present).Where(func(h *Host) bool {
		return h.Present() || !s.HasLostItsMember(h) && s.Cluster.Identity.SharesCA(h.Facts.Cluster)
	})
}

// Newcomers are to be nodes, and are not yet.
func (s *Snapshot) Newcomers() Hosts {
	return s.Present().Except(func(h *Host) bool { return h.Facts.Joined })
}

// Serving are the hosts that run an API server now. Those that are to go come last.
func (s *Snapshot) Serving() Hosts {
	return s.Hosts.Where(func(h *Host) bool { return s.IsMember(h) && h.Facts.Endpoint != nil }).MoveToFront((*Host).Present)
}

// Founder is the host that runs init, when there is no cluster.
func (s *Snapshot) Founder() *Host {
	if s.Cluster != nil {
		return nil
	}
	return s.Present().ControlPlanes().MoveToFront(func(h *Host) bool { return h.Facts.Began(node.Init) })[0]
}

// Node gives nil for a name that the cluster lacks.
func (s *Snapshot) Node(name string) *corev1.Node {
	if s.Cluster == nil {
		return nil
	}
	return s.Cluster.byName[name]
}

// Unlisted are the nodes that no line of the file stands for.
func (s *Snapshot) Unlisted() []corev1.Node {
	if s.Cluster == nil {
		return nil
	}
	listed := map[string]bool{}
	for _, h := range s.Hosts {
		if h.Present() {
			listed[h.Facts.Name] = true
		} else if own := s.NodeOf(h); own != nil {
			listed[own.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Cluster.Nodes), func(n corev1.Node) bool { return listed[n.Name] })
}

// Cordoned reports a node that an earlier run took out of service.
func (s *Snapshot) Cordoned(h *Host) bool {
	own := s.Node(h.Facts.Name)
	return own != nil && own.Annotations[render.AnnotationCordoned] != ""
}

// Endpoint is where a control plane's API server listens, or will.
func (s *Snapshot) Endpoint(h *Host) string {
	if endpoint := h.Facts.Endpoint; endpoint != nil {
		return net.JoinHostPort(endpoint.AdvertiseAddress, strconv.Itoa(int(endpoint.BindPort)))
	}
	return s.AtAPIPort(h.Facts.Address)
}

// AtAPIPort is where the file has an API server at an address listen.
func (s *Snapshot) AtAPIPort(address string) string {
	var port int32
	if init := s.Fleet.File.Init; init != nil {
		port = init.LocalAPIEndpoint.BindPort
	}
	return net.JoinHostPort(address, strconv.Itoa(int(cmp.Or(port, config.DefaultBindPort))))
}

// Addresses are a Node's IP addresses.
func Addresses(n *corev1.Node) []string {
	var addresses []string
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}
