package check

import (
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// podInterfaces are made by pod networks and container engines, and lead to no other node.
var podInterfaces = regexp.MustCompile(`^(cni|flannel|docker|br-|virbr|cali|tunl|vxlan|cilium|kube-|veth|podman|nodelocal)`)

// addresses has the usable addresses of each interface.
func addresses() map[string][]netip.Prefix {
	all := map[string][]netip.Prefix{}
	interfaces, _ := net.Interfaces() // without them there is less to say
	for _, link := range interfaces {
		assigned, _ := link.Addrs()
		for _, address := range assigned {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				all[link.Name] = append(all[link.Name], prefix)
			}
		}
	}
	return all
}

// clusterInterfaces are made by pod networks and kube-proxy, and have addresses in the cluster's ranges.
var clusterInterfaces = regexp.MustCompile(`^(cni|flannel|cali|tunl|vxlan|cilium|kube-|veth|nodelocal)`)

// HostNetworks has the networks that the host is on, by interface, but for the cluster's own.
func HostNetworks() map[string][]netip.Prefix {
	all := addresses()
	maps.DeleteFunc(all, func(name string, _ []netip.Prefix) bool { return clusterInterfaces.MatchString(name) })
	return all
}

// AddressChoice says which of several addresses a control plane takes by default. It is "" when there was no choice, or the user made it.
func AddressChoice(spec *config.Spec) string {
	chosen := advertised(spec)
	for _, document := range spec.Source.NodeDocuments() {
		if document.Endpoint != nil && document.Endpoint.AdvertiseAddress != "" {
			return ""
		}
	}
	var others []string
	for name, prefixes := range addresses() {
		for _, prefix := range prefixes {
			if chosen.IsValid() && prefix.Addr() != chosen && prefix.Addr().Is4() == chosen.Is4() && !podInterfaces.MatchString(name) {
				others = append(others, prefix.Addr().String())
			}
		}
	}
	if slices.Sort(others); others == nil {
		return ""
	}
	return fmt.Sprintf("the API server advertises %s, the address of the default route, and not %s; --apiserver-advertise-address chooses another", chosen, someOf(others))
}

var cniSubnet = regexp.MustCompile(`"subnet"\s*:\s*"([^"]+)"`)

// LeftPodNetwork warns of a CNI file or a bridge with addresses outside the cluster's pod range.
func LeftPodNetwork(spec *config.Spec) finding.List {
	return thisMachine().leftPodNetwork(spec, addresses())
}

func (m *machine) leftPodNetwork(spec *config.Spec, interfaces map[string][]netip.Prefix) (found finding.List) {
	const dir = "/etc/cni/net.d"
	judge := func(what string, prefix netip.Prefix, remedy string) {
		ranges := spec.PodRangesInUse()
		if len(ranges) > 0 && !slices.ContainsFunc(ranges, prefix.Overlaps) {
			found = append(found, finding.Warnf("LeftPodNetwork", "%s has the range %s, which is outside the cluster's %s", what, prefix.Masked(), spec.Cluster.Networking.PodSubnet).
				Next("if it is left from another cluster, %s; pods would otherwise get wrong addresses, or none", remedy))
		}
	}
	entries, _ := m.readDir(dir) // a new host has none
	// The runtime uses only the first.
	if at := slices.IndexFunc(entries, func(entry fs.DirEntry) bool {
		return slices.Contains([]string{".conf", ".conflist", ".json"}, path.Ext(entry.Name()))
	}); at >= 0 {
		file := dir + "/" + entries[at].Name()
		for _, subnet := range cniSubnet.FindAllStringSubmatch(m.text(file), -1) {
			if prefix, err := netip.ParsePrefix(subnet[1]); err == nil {
				judge(file, prefix, "remove it")
			}
		}
	}
	for _, name := range []string{"cni0", "flannel.1"} {
		for _, prefix := range interfaces[name] {
			judge("the interface "+name, prefix, "run `ip link delete "+name+"`")
		}
	}
	return found
}
