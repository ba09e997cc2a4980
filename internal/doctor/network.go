package doctor

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

// addresses checks that the machine still has each address that its files name.
func (n Node) addresses(context.Context) (finding.List, error) {
	assigned, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var have []netip.Addr
	for _, address := range assigned {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			have = append(have, prefix.Addr().Unmap())
		}
	}
	return n.missingAddresses(have), nil
}

func (n Node) missingAddresses(have []netip.Addr) finding.List {
	var usable []string
	for _, address := range have {
		if address.IsGlobalUnicast() {
			usable = append(usable, address.String())
		}
	}
	var found finding.List
	need := func(text, user, place, remedy string) {
		if address, err := netip.ParseAddr(text); err == nil && !address.IsUnspecified() && !slices.Contains(have, address.Unmap()) {
			found = append(found, finding.Errorf("AddressChanged", "%s uses %s, which this machine no longer has (it has: %s)", user, address, strings.Join(usable, ", ")).
				At(place).Next("give the machine that address again, as a static one; or %s", remedy))
		}
	}
	if n.Spec.EtcdHost {
		need(n.Spec.Endpoint.AdvertiseAddress, "etcd", n.Spec.Layout.Manifest(layout.Etcd), condition.MoveAdvice)
		return found
	}
	need(n.Spec.Endpoint.AdvertiseAddress, "the control plane", n.Spec.Layout.Manifest(layout.APIServer),
		"with one control plane, set localAPIEndpoint.advertiseAddress to the new one in its file, and run `"+n.Spec.Program+" apply -f FILE`; "+
			"with several, "+condition.MoveAdvice)
	// Behind one-to-one NAT an API server advertises an address that is not its own. etcd cannot: it listens on it.
	if n.Spec.ExternalEtcd() && n.API != nil {
		found = found.Ignoring([]string{"AddressChanged"})
	}
	nodeIPs, _ := config.ArgValue(n.Spec.Node.KubeletExtraArgs, "node-ip")
	for address := range strings.SplitSeq(nodeIPs, ",") {
		need(address, "the kubelet", n.Spec.Layout.KubeletFlags()+"  --node-ip",
			"correct it in nodeRegistration.kubeletExtraArgs, or the host's line in a fleet, and run `"+n.Spec.Program+" apply -f FILE`")
	}
	return found
}

func (n Node) runtimeStatus(ctx context.Context) (cri.Status, error) {
	runtime, err := cri.Dial(n.Spec.Node.CRISocket)
	if err != nil {
		return cri.Status{}, err
	}
	defer runtime.Close()
	return runtime.Status(ctx)
}

func (n Node) podNetwork(ctx context.Context) (finding.List, error) {
	status, err := n.runtimeStatus(ctx)
	if err != nil || status.Network.Ready {
		return check.LeftPodNetwork(n.Spec), err
	}
	return finding.List{finding.Errorf("PodNetwork", "this node has no pod network, so it is not Ready and runs only pods on the host's network").
		Quoting(status.Network.Message).Next("install a network add-on (CNI); if there is one, see why its pod on this node is not running")}, nil
}
