package apply

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/node/address"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/virtualip"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// refuseMove leaves to a fleet what would part one control plane from the others.
func (c *change) refuseMove(ctx context.Context, v plan.View) finding.List {
	dropsEndpoint := c.stored.Cluster.ControlPlaneEndpoint != "" && c.shared.Cluster.ControlPlaneEndpoint == ""
	othersFollow := c.Move.Shared() || c.Move != nil && c.stored.ExternalEtcd()
	moves := (c.readdresses() || c.addressGone) && !othersFollow
	if !moves && !dropsEndpoint {
		return nil
	}
	others := c.otherControlPlanes(ctx, v)
	why := "the cluster has other control planes: " + strings.Join(others, ", ")
	old := c.stored.Endpoint.AdvertiseAddress
	switch {
	case others == nil:
		return nil
	case dropsEndpoint:
		return finding.List{staticpod.Refusal("controlPlaneEndpoint", c.stored.Cluster.ControlPlaneEndpoint, "", why)}
	case !c.readdresses():
		gone := finding.Errorf(string(condition.AddressChange), "this host no longer has the address %s, and %s", old, why)
		return finding.List{gone.Next("give it that address again; or %s", condition.MoveAdvice)}
	}
	refusal := staticpod.Refusal("this node's address", old, c.shared.Endpoint.AdvertiseAddress, why+", which only a fleet reaches")
	return finding.List{refusal.At(c.file.Place(c.document.Kind, c.document.EndpointPath()+".advertiseAddress")).Next("%s", condition.MoveAdvice)}
}

func (c *change) otherControlPlanes(ctx context.Context, v plan.View) (others []string) {
	for _, node := range c.otherNodes() {
		if render.IsControlPlane(node) {
			others = append(others, node.Name)
		}
	}
	if others != nil || c.addressGone || c.stored.ExternalEtcd() || !c.stored.ControlPlane {
		return others
	}
	// A member outlives its Node.
	health, _ := etcd.HealthOf(ctx, v.ReadFile, c.running, nil)
	for _, member := range health {
		if len(health) > 1 && member.Name != c.stored.Node.Name {
			others = append(others, member.Label())
		}
	}
	return others
}

// keepToTheMove holds back what has plans of its own in a fleet: the ranges, kube-proxy, the Settings and new balancers.
// The API servers keep every name that they have, since the nodes that move later still dial them.
func (c *change) keepToTheMove() {
	if c.Move == nil {
		return
	}
	c.file.KubeProxy, c.file.PodRangeChange = nil, nil
	if asked := c.file.Settings; asked != nil {
		settings := c.stored.Settings
		settings.VirtualIP, settings.ExternalEndpoint = asked.VirtualIP, asked.ExternalEndpoint
		c.file.Settings = &settings
	}
	cluster := c.file.Cluster
	if cluster == nil {
		return
	}
	stored, _ := c.stored.OwnDocuments()
	cluster.Networking = stored.Networking
	if cluster.ControlPlaneEndpoint == config.BalancerEndpoint {
		cluster.ControlPlaneEndpoint = stored.ControlPlaneEndpoint
	}
	names := slices.Clone(stored.APIServer.CertSANs)
	more := slices.Clone(cluster.APIServer.CertSANs)
	old, _ := config.SplitEndpoint(stored.ControlPlaneEndpoint)
	if next, _ := config.SplitEndpoint(cluster.ControlPlaneEndpoint); old != "" && next != "" && old != next {
		more = append(more, old)
	}
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	cluster.APIServer.CertSANs = names
}

// withOwnAddresses excuses any address of the host in a certificate. A move that was cut off may have put it there.
func (c *change) withOwnAddresses(spec *config.Spec) *config.Spec {
	if c.Move == nil {
		return spec
	}
	wider := *spec
	wider.Facts.FormerAddresses = slices.Concat(spec.Facts.FormerAddresses, host.Addresses())
	return &wider
}

// checkVirtualIP refuses a move that leaves the virtual IP behind in the old subnet.
func (c *change) checkVirtualIP() finding.List {
	if !c.readdresses() {
		return nil
	}
	return virtualip.CheckMove(c.wanted, c.stored.Endpoint.AdvertiseAddress)
}

// checkNodeIP finds a worker that is to report an address which it does not have. Its Node would keep whatever it said last.
func (c *change) checkNodeIP() finding.List {
	flag, _ := config.ArgValue(c.wanted.Node.KubeletExtraArgs, "node-ip")
	first, _, _ := strings.Cut(flag, ",")
	if own, err := netip.ParseAddr(first); err != nil || own.IsUnspecified() || c.wanted.ControlPlane || host.HasAddress(first) {
		return nil
	}
	lacks := finding.Errorf("AddressChanged", "the kubelet's node-ip is %s, which this host does not have (it has: %s)", first, strings.Join(host.Addresses(), ", "))
	return finding.List{lacks.Next("give it that address; or correct it in nodeRegistration.kubeletExtraArgs, or the host's line in a fleet, and apply that file")}
}

// etcdCannotBeAsked reports a move in which the old etcd's answer is not to be had, and not needed.
// One of several members that still has its address is asked as always.
func (c *change) etcdCannotBeAsked(v plan.View) bool {
	switch {
	case c.Move != nil && c.stored.HostedEtcd(): // the fleet has seen that the members at the new addresses are this cluster's
		return true
	case c.Move.Shared():
		return address.IsCutOff(v, c.wanted.Layout)
	}
	return c.readdresses() || c.addressGone
}

func (c *change) member() address.Member { return address.Member{Spec: c.wanted, Move: c.Move} }

func (a *pass) planPeerURL(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return a.member().PlanSettle(ctx, v, a.readdresses())
}

const nodeAddressPatience = 30 * time.Second

// waitNodeAddress only warns: the control plane works at its new address whatever the Node says.
func (a *pass) waitNodeAddress(ctx context.Context, v plan.View) error {
	if !a.nodeHasOldAddress() {
		return nil
	}
	address := a.wanted.Endpoint.AdvertiseAddress
	err := wait.Until(ctx, nodeAddressPatience, func(ctx context.Context) error {
		node, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(a.wanted.Node.Name))
		if err == nil && (node == nil || !hasAddress(*node, address)) {
			return errors.New("its kubelet reports another address")
		}
		return err
	})
	if err == nil {
		v.Notef("the Node %s has the address %s", a.wanted.Node.Name, address)
	} else if ctx.Err() == nil {
		v.Warn(finding.Warnf("NodeAddress", "the Node %s does not have the address %s", a.wanted.Node.Name, address).Quoting(err.Error()).
			Next("set node-ip in nodeRegistration.kubeletExtraArgs, and apply the file again"))
	}
	return ctx.Err()
}

// otherAddresses are those that a control plane's certificates have besides the one that it runs at.
func (c *change) otherAddresses() []string {
	if !c.stored.ControlPlane {
		return nil
	}
	had := append(slices.Clone(c.stored.Facts.FormerAddresses), c.stored.Endpoint.AdvertiseAddress)
	return address.Others(c.shared.Endpoint.AdvertiseAddress, had, c.Move)
}
