package check

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// FirewallCheck is kubeadm's name. It covers ufw too.
const FirewallCheck = "Firewalld"

const defaultNodePorts = "30000-32767"

// FirewallNeeds is the one table of what a node's firewall must let through, with the ports that its config sets.
func FirewallNeeds(spec *config.Spec) firewall.Needs {
	return firewallNeeds(spec, thisMachine().plannedKubelet(spec))
}

func firewallNeeds(spec *config.Spec, kubelet *kubeletSettings) firewall.Needs {
	if spec.EtcdHost {
		address := advertised(spec)
		ports := append(ControlPlanePorts(spec), etcdMetrics(spec)...)
		return firewall.Needs{Addresses: []netip.Addr{address}, Ports: ports, EtcdHost: true, IPv4: address.Is4(), IPv6: address.Is6()}
	}
	needs := firewall.Needs{Addresses: nodeAddresses(spec, kubelet), Pods: spec.PodRangesInUse(), OtherNetwork: !spec.RunsFlannel()}
	for _, address := range append(rangeAddresses(spec), needs.Addresses...) {
		needs.IPv4, needs.IPv6 = needs.IPv4 || address.Is4(), needs.IPv6 || address.Is6()
	}
	if spec.ControlPlane {
		needs.ControlPlane = true
		needs.Ports = append(ControlPlanePorts(spec), controlPlaneMetrics(spec)...)
	}
	ranged, _ := config.ArgValue(spec.Cluster.APIServer.ExtraArgs, "service-node-port-range")
	if spec.ControlPlane { // only here are the patches known
		ranged, _ = config.ArgValue(plannedArgs(spec, layout.APIServer), "service-node-port-range")
	}
	if nodePorts, err := utilnet.ParsePortRange(cmp.Or(ranged, defaultNodePorts)); err == nil {
		first, last := nodePorts.Base, nodePorts.Base+nodePorts.Size-1
		needs.Ports = append(needs.Ports,
			firewall.Port{Protocol: "tcp", First: first, Last: last, From: firewall.Anyone},
			firewall.Port{Protocol: "udp", First: first, Last: last, From: firewall.Anyone})
	}
	needs.Ports = slices.Concat(needs.Ports,
		tcpPort("", strconv.Itoa(kubelet.port()), firewall.Nodes),
		tcpPort("", kubelet.text("read-only-port", "readOnlyPort"), firewall.Nodes))
	for _, field := range []string{"metricsBindAddress", "healthzBindAddress"} {
		if address, port, err := net.SplitHostPort(spec.KubeProxy.String(field)); err == nil {
			needs.Ports = append(needs.Ports, tcpPort(address, port, firewall.Nodes)...)
		}
	}
	if spec.RunsFlannel() {
		tunnel := firewall.Port{Protocol: "udp", First: render.FlannelPort, Last: render.FlannelPort, From: firewall.Nodes}
		needs.Ports = append(needs.Ports, tunnel)
	}
	return needs
}

// ControlPlanePorts are those without which no API server answers: its own, and etcd's.
func ControlPlanePorts(spec *config.Spec) []firewall.Port {
	var ports []firewall.Port
	if !spec.EtcdHost {
		port, _ := config.ArgValue(plannedArgs(spec, layout.APIServer), "secure-port")
		ports = tcpPort("", cmp.Or(port, strconv.Itoa(int(spec.Endpoint.BindPort))), firewall.Anyone)
	}
	for _, u := range etcdListenURLs(spec) {
		ports = append(ports, tcpPort(u.Hostname(), u.Port(), firewall.ControlPlanes)...)
	}
	return ports
}

// controlPlaneMetrics are on loopback, unless the config moves them so that a pod can collect them.
func controlPlaneMetrics(spec *config.Spec) (ports []firewall.Port) {
	usual := map[string]int{layout.ControllerManager: render.ControllerManagerPort, layout.Scheduler: render.SchedulerPort}
	for _, component := range layout.APIClients() {
		args := plannedArgs(spec, component)
		address, _ := config.ArgValue(args, "bind-address")
		port, _ := config.ArgValue(args, "secure-port")
		ports = append(ports, tcpPort(address, cmp.Or(port, strconv.Itoa(usual[component])), firewall.Nodes)...)
	}
	return append(ports, etcdMetrics(spec)...)
}

func etcdMetrics(spec *config.Spec) (ports []firewall.Port) {
	if spec.ExternalEtcd() {
		return nil
	}
	list, _ := config.ArgValue(plannedArgs(spec, layout.Etcd), "listen-metrics-urls")
	for text := range strings.SplitSeq(list, ",") {
		if u, err := url.Parse(text); err == nil {
			ports = append(ports, tcpPort(u.Hostname(), u.Port(), firewall.Nodes)...)
		}
	}
	return ports
}

// tcpPort is nothing for a listener that is switched off, or on loopback.
func tcpPort(address, port string, from firewall.Audience) []firewall.Port {
	number, _ := strconv.Atoi(port)
	bound, _ := netip.ParseAddr(address)
	if number <= 0 || bound.IsLoopback() || address == "localhost" {
		return nil
	}
	return []firewall.Port{{Protocol: "tcp", First: number, Last: number, From: from}}
}

// nodeAddresses are the kubelet's and the API server's.
func nodeAddresses(spec *config.Spec, kubelet *kubeletSettings) (addresses []netip.Addr) {
	for text := range strings.SplitSeq(kubelet.text("node-ip", ""), ",") {
		if address, err := netip.ParseAddr(text); err == nil && !address.IsUnspecified() {
			addresses = append(addresses, address)
		}
	}
	if addresses == nil {
		addresses = append(addresses, cmp.Or(host.DefaultAddresses()))
	}
	if spec.ControlPlane {
		addresses = append(addresses, advertised(spec))
	}
	return slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !address.IsValid() })
}

// closedFirewall gives the commands that open a firewall, on a host for which no fleet has done so.
func (m *machine) closedFirewall(spec *config.Spec, kubelet *kubeletSettings) probe {
	return func(ctx context.Context) finding.List {
		active := m.firewall.Active(ctx)
		if own, _ := m.firewall.Added(); len(active) == 0 || len(own) > 0 { // Compare reports a record that cannot be read
			return nil
		}
		goal, notes := m.goalWithoutFleet(firewallNeeds(spec, kubelet))
		difference, found, err := m.firewall.Compare(ctx, goal)
		if err != nil {
			found = finding.From(err)
		}
		if len(difference.Add) > 0 {
			closed := finding.Warnf(FirewallCheck, "%s is on, and lacks rules that the cluster needs", difference.Add[0].Tool)
			found = append(found, closed.Quoting(append(notes, goal.Needs.Unknowns()...)...).Next("%s", firewall.Script(difference.Add)))
		}
		for i := range found {
			found[i].Name, found[i].Severity = FirewallCheck, finding.Warning
		}
		return found
	}
}

// goalWithoutFleet takes the host's own networks for the other nodes, whose addresses it cannot know.
func (m *machine) goalWithoutFleet(needs firewall.Needs) (goal firewall.Goal, notes []string) {
	var networks []netip.Prefix
	for _, address := range needs.Addresses {
		for _, prefix := range m.firewall.Interface(address).Addresses {
			if !prefix.IsSingleIP() && !slices.Contains(networks, prefix.Masked()) {
				networks = append(networks, prefix.Masked())
			}
		}
	}
	if slices.ContainsFunc(networks, func(network netip.Prefix) bool { return slices.ContainsFunc(needs.Addresses, network.Contains) }) {
		notes = []string{"the commands take the other nodes to be on this host's network; for a node elsewhere, repeat those that name it"}
		return firewall.Goal{Needs: needs, Peers: firewall.Peers{Nodes: networks, ControlPlanes: networks}}, notes
	}
	notes = []string{"this host's address has no network around it, so the commands open each port to all; narrow them if you can"}
	for i := range needs.Ports {
		needs.Ports[i].From = firewall.Anyone
	}
	if needs.OtherNetwork {
		needs.OtherNetwork, notes = false, append(notes, "also open the ports of your pod network to the nodes")
	}
	return firewall.Goal{Needs: needs}, notes
}
