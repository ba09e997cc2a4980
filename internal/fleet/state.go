package fleet

import (
	"cmp"
	"context"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/bundle"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/task"
	"slipway/internal/install"
	"slipway/internal/kube"
	"slipway/internal/node/files"
	"slipway/internal/op/apply"
	"slipway/internal/provision"
	"slipway/internal/release"
)

// state is all that a plan is made from.
type state struct {
	file *config.File
	// local is set when the fleet is only this machine, and the file was made up for it.
	local     bool
	fleet     config.Fleet
	manifests []check.Manifest
	hosts     []*host
	// cluster is nil while there is none.
	cluster *cluster
	goal    goal
	// objectChanges are what applying the manifests would do.
	objectChanges []Change
	// onTheWay are the bundles for the minors of an upgrade's path.
	onTheWay []supply
	// skipsEtcdPatch is set when the operator takes etcd to its next minor from any patch release.
	skipsEtcdPatch bool
	// prunable are the objects that have left the manifests, and are to go.
	prunable []leftover
}

// host is a line of the file, and what is known of its machine.
type host struct {
	config.FleetHost
	place string
	// supply is the bundle that this plan uses, and own the one that the file names for the host.
	supply
	own   supply
	files files.Set
	// passedOver is set on a host that --hosts and --pool leave out.
	passedOver bool

	conn        connection
	unreachable error

	facts task.Facts
	// condition is known only to the commands that ask for it.
	condition task.Condition
	// settings and preview are what apply would do on the host, and balancer what would change in its balancer.
	settings, balancer []Change
	preview            *apply.Result
	// runtime is what its bundle would do to a runtime that slipway installed.
	runtime install.RuntimeResult
}

// connection leads to a host, over SSH or because it is this machine.
type connection interface {
	provision.Conn
	io.Closer
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// supply is a bundle, or the lack of one, and the way to bring it to hosts.
type supply struct {
	name        string
	bundle      *bundle.Bundle
	bundled     bundled
	provisioner *provision.Provisioner
}

// bundled is what a host's bundle holds. It is zero without one.
type bundled struct {
	version, balancerImage, place string
	tags                          release.BundledTags
}

// cluster is the fleet's, as its lead sees it.
type cluster struct {
	ca []string
	// lead is a control plane whose API server answers. When none does, silence says why, and the rest is unset.
	lead    *host
	silence []string
	api     *kube.Client

	stored config.Stored
	spec   *config.Spec
	nodes  []corev1.Node
	byName map[string]*corev1.Node
	// etcd is nil when it is external.
	etcd etcd.Health
	// tokens reports that a run has left a token behind.
	tokens bool
}

func (h *host) label() string { return cmp.Or(h.Name, h.Address) }

func (h *host) absent() bool { return h.State == config.Absent }

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func controlPlanes(hosts []*host) []*host { return filter(hosts, (*host).ControlPlane) }

func workers(hosts []*host) []*host {
	return filter(hosts, func(h *host) bool { return !h.ControlPlane() })
}

func (s *state) present() []*host { return filter(s.hosts, func(h *host) bool { return !h.absent() }) }

func (s *state) reachable() []*host {
	return filter(s.hosts, func(h *host) bool { return h.unreachable == nil })
}

// trusts reports a host that has the cluster's CA.
func (s *state) trusts(h *host) bool {
	return s.cluster != nil && slices.ContainsFunc(h.facts.CA, func(pin string) bool { return slices.Contains(s.cluster.ca, pin) })
}

func (s *state) isMember(h *host) bool { return h.facts.Joined && s.trusts(h) }

// members are the nodes that stay.
func (s *state) members() []*host { return filter(s.present(), s.isMember) }

// newcomers are to be nodes, and are not yet.
func (s *state) newcomers() []*host {
	return filter(s.present(), func(h *host) bool { return !h.facts.Joined })
}

// serving are the hosts that run an API server now, those that are to go included.
func (s *state) serving() []*host {
	all := filter(s.hosts, func(h *host) bool { return s.isMember(h) && h.facts.Endpoint != nil })
	return inFront(all, func(h *host) bool { return !h.absent() })
}

// inFront moves the chosen items to the front, and keeps the file's order otherwise.
func inFront[T any](all []T, chosen func(T) bool) []T {
	return append(filter(all, chosen), filter(all, func(item T) bool { return !chosen(item) })...)
}

// founder is the host that runs init, when there is no cluster.
func (s *state) founder() *host {
	if s.cluster != nil {
		return nil
	}
	return inFront(controlPlanes(s.present()), func(h *host) bool { return h.facts.Began(task.Init) })[0]
}

func (s *state) nodeNamed(name string) *corev1.Node {
	if s.cluster == nil {
		return nil
	}
	return s.cluster.byName[name]
}

func (c *cluster) setNodes(nodes []corev1.Node) {
	c.nodes, c.byName = nodes, map[string]*corev1.Node{}
	for i := range nodes {
		c.byName[nodes[i].Name] = &nodes[i]
	}
}

// nameInUse reports a node name that a host which stays is using.
func (s *state) nameInUse(name string) bool {
	return slices.ContainsFunc(s.present(), func(h *host) bool { return h.facts.Name == name && (h.facts.Joined || h.facts.Began(task.Join)) })
}

// isKnownAs recognises a host that may be past telling its own name.
func (s *state) isKnownAs(h *host, name string, addresses ...string) bool {
	switch {
	case s.nameInUse(name):
		return false
	case s.isMember(h):
		return name == h.facts.Name
	case h.Name != "":
		return name == h.Name
	}
	return strings.EqualFold(name, h.Address) || slices.ContainsFunc(addresses, func(address string) bool {
		return address != "" && (address == h.Address || address == h.NodeIP || address == h.facts.Address)
	})
}

// remains are what the cluster still has of an absent host. Either may be nil.
func (s *state) remains(h *host) (node *corev1.Node, member *etcd.MemberHealth) {
	for i, candidate := range s.cluster.nodes {
		if s.isKnownAs(h, candidate.Name, addressesOf(&candidate)...) {
			node = &s.cluster.nodes[i]
		}
	}
	for i, candidate := range s.cluster.etcd {
		if node != nil && candidate.Name == node.Name || candidate.Started() && s.isKnownAs(h, candidate.Name, peerHosts(candidate.Member)...) ||
			!candidate.Started() && slices.Contains(peerHosts(candidate.Member), cmp.Or(h.facts.Address, h.NodeIP, h.Address)) {
			member = &s.cluster.etcd[i]
		}
	}
	return node, member
}

// unlisted are the nodes that no line of the file stands for.
func (s *state) unlisted() []corev1.Node {
	listed, absent := map[string]bool{}, filter(s.hosts, (*host).absent)
	for _, h := range s.present() {
		listed[h.facts.Name] = true
	}
	return filter(s.cluster.nodes, func(node corev1.Node) bool {
		return !listed[node.Name] && !slices.ContainsFunc(absent, func(h *host) bool { return s.isKnownAs(h, node.Name, addressesOf(&node)...) })
	})
}

// endpoint is where a control plane's API server listens, or will.
func (s *state) endpoint(h *host) string {
	if endpoint := h.facts.Endpoint; endpoint != nil {
		return net.JoinHostPort(endpoint.AdvertiseAddress, strconv.Itoa(int(endpoint.BindPort)))
	}
	return s.atAPIPort(h.facts.Address)
}

func (s *state) atAPIPort(address string) string {
	var port int32
	if s.file.Init != nil {
		port = s.file.Init.LocalAPIEndpoint.BindPort
	}
	return net.JoinHostPort(address, strconv.Itoa(int(cmp.Or(port, config.DefaultBindPort))))
}

func addressesOf(node *corev1.Node) []string {
	var addresses []string
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

func peerHosts(member etcd.Member) (hosts []string) {
	for _, peer := range member.PeerURLs {
		hosts = append(hosts, config.HostOf(peer))
	}
	return hosts
}
