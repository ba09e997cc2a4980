package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Address is the virtual IP. It is zero without one, and for text that validation reports.
func (s Settings) Address() netip.Addr {
	address, _ := netip.ParseAddr(s.VirtualIP)
	return address
}

// UserURLs are the addresses that the Settings give to people and tools outside the cluster, the best first. port is the API servers'.
func (s Settings) UserURLs(port int32) (urls []string) {
	add := func(host, own string) {
		urls = append(urls, "https://"+net.JoinHostPort(host, cmp.Or(own, strconv.Itoa(int(cmp.Or(port, DefaultBindPort))))))
	}
	if s.ExternalEndpoint != "" {
		add(SplitEndpoint(s.ExternalEndpoint))
	}
	if s.Address().IsValid() {
		add(s.Address().String(), "")
	}
	return urls
}

// UserURL is the server in a person's kubeconfig. No node's kubeconfig has it, so that the cluster never depends on it.
func (s *Spec) UserURL() string {
	return append(s.Settings.UserURLs(s.Endpoint.BindPort), s.OutsideURL())[0]
}

// userNames are what the Settings add to the API server's certificate.
func (s Settings) userNames() (names []string) {
	if s.Address().IsValid() {
		names = append(names, s.Address().String())
	}
	host, _ := SplitEndpoint(strings.ToLower(s.ExternalEndpoint))
	if isIP(host) || isDNSName(host) {
		names = append(names, host)
	}
	return names
}

// addUserNames spells them out in kubeadm's own document, so that kubeadm keeps them too.
func (s *Spec) addUserNames() {
	server := &s.Cluster.APIServer
	for _, name := range s.Settings.userNames() {
		if !slices.Contains(server.CertSANs, name) {
			server.CertSANs = append(slices.Clip(server.CertSANs), name)
		}
	}
}

// userAddresses judges the Settings' two addresses beside the cluster's other documents.
func (r report) userAddresses(s *Spec) {
	r = r.about(SettingsKind)
	if endpoint := s.Settings.ExternalEndpoint; endpoint == BalancerEndpoint {
		r.fail("externalEndpoint", is(endpoint, "which only the cluster's own nodes reach"), "name your own balancer or DNS name")
	} else if endpoint != "" {
		r.hostPort("externalEndpoint", endpoint, false)
	}
	if s.Settings.VirtualIP == "" {
		return
	}
	if problem, remedy := r.virtualIPFault(s); problem != "" {
		r.fail("virtualIP", is(s.Settings.VirtualIP, "%s", problem), remedy)
	}
}

// userAddressesOfJoin warns of a joining node's own, since all control planes must agree.
func (r report) userAddressesOfJoin(own *Settings, cluster Settings) {
	given := copyOf(own)
	for _, field := range []struct{ path, given, stored string }{
		{"virtualIP", given.VirtualIP, cluster.VirtualIP}, {"externalEndpoint", given.ExternalEndpoint, cluster.ExternalEndpoint},
	} {
		if field.given != "" && field.given != field.stored {
			r.about(SettingsKind).warn(field.path, "is ignored by join, which takes it from the cluster", "change it with `apply` on each control plane")
		}
	}
}

func (r report) virtualIPFault(s *Spec) (problem, remedy string) {
	const chooseFree = "choose a free address in the control planes' subnet"
	address := s.Settings.Address()
	same := func(text string) bool {
		other, err := netip.ParseAddr(text)
		return err == nil && other.Unmap() == address
	}
	if !address.IsValid() || address.Is4In6() || address.Zone() != "" {
		return "which is not a plain IP address", "write one address, with no port or mask; a name goes in externalEndpoint"
	}
	if !address.IsGlobalUnicast() {
		return "which other machines cannot dial", chooseFree
	}
	for _, pods := range s.PodRanges() {
		if pods.Contains(address) {
			return fmt.Sprintf("which is inside the pod range %s", pods), chooseFree
		}
	}
	for _, services := range s.AllServiceRanges() {
		if services.Contains(address) {
			return fmt.Sprintf("which is inside the service range %s", services), chooseFree
		}
	}
	if slices.ContainsFunc(r.hostAddresses(s), same) {
		return "which is a host's own address", chooseFree
	}
	if shared, _ := SplitEndpoint(s.Cluster.ControlPlaneEndpoint); same(shared) {
		return "which is also the controlPlaneEndpoint; the nodes must not depend on an address that needs the cluster",
			"set controlPlaneEndpoint to " + BalancerEndpoint + ", which gives each node a balancer of its own"
	}
	bound, _ := ArgValue(s.Cluster.APIServer.ExtraArgs, "bind-address")
	if only, err := netip.ParseAddr(bound); err == nil && !only.IsUnspecified() {
		return "but the API server listens only on " + bound, "take bind-address out of apiServer.extraArgs"
	}
	return "", ""
}

// hostAddresses are those of this node, and of a fleet's hosts.
func (r report) hostAddresses(s *Spec) []string {
	own, _ := ArgValue(s.Node.KubeletExtraArgs, "node-ip")
	addresses := append(strings.Split(own, ","), s.Endpoint.AdvertiseAddress)
	if r.file.Fleet != nil {
		for _, host := range r.file.Fleet.Hosts {
			addresses = append(append(addresses, host.Address), host.NodeIPs()...)
		}
	}
	return addresses
}
