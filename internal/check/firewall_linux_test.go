package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/firewall"
	"slipway/internal/host"
)

func (h *fakeHost) startFirewalld() {
	h.firewall.Has = func(program string) bool { return program == "firewall-cmd" }
	h.firewall.Interface = func(address netip.Addr) host.Interface {
		return host.Interface{Name: "eth0", Addresses: []netip.Prefix{netip.PrefixFrom(address, 24)}}
	}
	h.firewall.Run = func(_ context.Context, _ string, args ...string) (string, error) {
		switch args[len(args)-1] {
		case "firewalld":
			return "active", nil
		case "--get-default-zone":
			return "public", nil
		}
		return "public\n  target: default\ntrusted\n  target: ACCEPT", nil
	}
}

func specForFirewall(t *testing.T, cluster, more string) *config.Spec {
	text := `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10, bindPort: 7443}
nodeRegistration: {name: n, kubeletExtraArgs: [{name: node-ip, value: 192.0.2.10}]}
---
apiVersion: slipway/v1alpha1
kind: Settings
podNetwork: flannel
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
`
	return initSpec(t, text+cluster+"\n"+more, config.Facts{Offline: true})
}

func TestFirewallNeedsFollowTheConfig(t *testing.T) {
	const usual = "all tcp 30000-32767, all tcp 7443-7443, all udp 30000-32767, "
	for name, c := range map[string]struct {
		cluster, more, want string
		worker, etcdHost    bool
	}{
		"control plane": {want: usual + "etcd tcp 2379-2379, etcd tcp 2380-2380, nodes tcp 10250-10250, nodes udp 8472-8472"},
		"worker": {worker: true, cluster: flagOf("apiServer", "service-node-port-range", "20000-20100"),
			want: "all tcp 20000-20100, all udp 20000-20100, nodes tcp 10250-10250, nodes udp 8472-8472"},
		"etcd host": {etcdHost: true, want: "etcd tcp 2379-2379, etcd tcp 2380-2380"},
		"external etcd": {cluster: "etcd: {external: {endpoints: ['http://192.0.2.9:2379']}}",
			want: usual + "nodes tcp 10250-10250, nodes udp 8472-8472"},
		"moved": {
			cluster: flagOf("scheduler", "bind-address", "0.0.0.0") + "\netcd: {local: {extraArgs: [" +
				"{name: listen-peer-urls, value: 'https://192.0.2.10:3380'}, {name: listen-metrics-urls, value: 'http://0.0.0.0:2381'}]}}",
			more: "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nport: 11250\n" +
				"---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmetricsBindAddress: 0.0.0.0:10249\n",
			want: usual + "etcd tcp 2379-2379, etcd tcp 3380-3380, " +
				"nodes tcp 10249-10249, nodes tcp 10259-10259, nodes tcp 11250-11250, nodes tcp 2381-2381, nodes udp 8472-8472",
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := specForFirewall(t, c.cluster, c.more)
			spec.ControlPlane = !c.worker
			if c.etcdHost {
				spec = spec.OnEtcdHost()
			}
			audiences := map[firewall.Audience]string{firewall.Anyone: "all", firewall.Nodes: "nodes", firewall.ControlPlanes: "etcd"}
			var ports []string
			for _, port := range firewallNeeds(spec, soundHost(t).plannedKubelet(spec)).Ports {
				ports = append(ports, fmt.Sprintf("%s %s %d-%d", audiences[port.From], port.Protocol, port.First, port.Last))
			}
			slices.Sort(ports)
			if got := strings.Join(ports, ", "); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAWorkerIsToldHowToOpenItsFirewall(t *testing.T) {
	h, spec := soundHost(t), specForFirewall(t, "", "")
	spec.ControlPlane = false
	h.startFirewalld()
	expect(t, h.closedFirewall(spec, h.plannedKubelet(spec))(t.Context()),
		`warning Firewalld ... address="192.0.2.0/24" port port="8472" protocol="udp" ... --permanent '--add-source=10.244.0.0/16'`)
}
