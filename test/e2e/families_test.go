//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/ipv6"

	"slipway/test/harness"
)

const podsIPv6, servicesIPv6 = "fd00:244::/56", "fd00:96::/112"

// networkingOf is the text for fleetFile.networking.
func networkingOf(pods, services string) string {
	return fmt.Sprintf("podSubnet: '%s', serviceSubnet: '%s'", pods, services)
}

// advertiseRouter has the lab's gateway send one router advertisement, with a lifetime of 9000 s.
func advertiseRouter(t *testing.T, lab *harness.Lab) {
	t.Helper()
	conn, err := lab.Dial(t.Context(), "ip6:58", "ff02::1%br0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err = ipv6.NewPacketConn(conn.(net.PacketConn)).SetMulticastHopLimit(255); err == nil {
		_, err = conn.Write([]byte{byte(ipv6.ICMPTypeRouterAdvertisement), 0, 0, 0, 64, 0, 0x23, 0x28, 0, 0, 0, 0, 0, 0, 0, 0})
	}
	if err != nil {
		t.Fatal(err)
	}
}

// takeRouteFromRouter makes a host what most are: it does not forward IPv6, and its default route comes from an advertisement.
func takeRouteFromRouter(t *testing.T, lab *harness.Lab, h *harness.Host) {
	t.Helper()
	h.Shell("cd /proc/sys/net/ipv6/conf && echo 0 >all/forwarding && echo 1 >eth0/accept_ra && ip -6 route delete default")
	harness.Eventually(t, 10*time.Second, func() error {
		advertiseRouter(t, lab)
		return h.Try("sh", "-c", "ip -6 route show default | grep 'proto ra'").Err()
	})
}

// describeNetwork logs what a failure would make one look at.
func describeNetwork(t *testing.T, cp, node *harness.Host) {
	t.Log(cp.TryKubectl("get", "nodes", "-o", "custom-columns=N:.metadata.name,A:.status.addresses[*].address,R:.spec.podCIDRs").Stdout)
	t.Log(cp.TryKubectl("get", "pods", "-A", "-o", "custom-columns=N:.metadata.name,A:.status.podIPs[*].ip,R:.status.containerStatuses[*].restartCount").Stdout)
	t.Log(node.Try("sh", "-c", "ip -o link | cut -c1-90; ip -br address; ip -6 route; cat /run/slipway-flannel/*; tail -n 15 /var/log/pods/*flannel*/kube-flannel/*.log").Stdout)
}

// wantWorkingFleet has the fleet's own commands try the cluster.
func (f fleetFile) wantWorkingFleet(t *testing.T) {
	t.Helper()
	wantStatus(t, f.start(t, "diff").Wait(), 0)
	wantStatus(t, f.start(t, "doctor", "--ignore", "SystemVerification").Wait(), 0, "The fleet is healthy")
	verified := f.start(t, "verify").Wait()
	t.Log(verified.Stdout)
	wantStatus(t, verified, 0)
}

// The hosts have no IPv4 address but loopback's.
func TestFamiliesIPv6Only(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "w1"}, harness.Bare())
	cp1, cp2, w1 := hosts[0], hosts[1], hosts[2]
	f := fleetFile{lab: lab, version: cp1.Version, networking: networkingOf(podsIPv6, servicesIPv6)}
	f.settings = "podNetwork: flannel\nvirtualIP: '" + virtualIPv6 + "'\n"
	for i, role := range []string{"control-plane", "control-plane", "worker"} {
		h := hosts[i]
		h.Shell("ip -4 address flush dev eth0 && printf '127.0.0.1 localhost\\n::1 localhost\\n' >/etc/hosts")
		f.hosts = append(f.hosts, fmt.Sprintf("{address: '%s', name: %s, role: %s}", h.IPv6, h.Name, role))
	}
	takeRouteFromRouter(t, lab, w1)
	defer describeNetwork(t, cp1, w1)
	wantContains(t, f.apply(t, "--accept-new-host-keys"), "pods on 3 nodes reach each other")

	wantContains(t, w1.Run("ip", "-6", "route", "show", "default"), "proto ra")
	wantContains(t, w1.ReadFile("/etc/sysctl.d/90-slipway.conf"), "net.ipv6.conf.eth0.accept_ra = 2")
	wantKubectl(t, cp1, cp1.IPv6+" "+cp2.IPv6+" "+w1.IPv6, "get", "nodes", "-o", internalIPs)
	wantContains(t, w1.Run("ip", "link", "show", "cni0"), "mtu 1430")
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	f.wantWorkingFleet(t)
	wantStatus(t, f.start(t, "backup", "cluster.backup").Wait(), 0)
	wantStatus(t, f.start(t, "status").Wait(), 0, "2 of 2 members healthy")

	// The worker's balancer has both servers.
	renewed := func() string {
		return cp1.Kubectl("-n", "kube-node-lease", "get", "lease", "w1", "-o", "jsonpath={.spec.renewTime}")
	}
	for _, shut := range hosts[:2] {
		w1.Shell("ip -6 route add unreachable " + shut.IPv6)
		before := renewed()
		harness.Eventually(t, 40*time.Second, func() error {
			if renewed() == before {
				return fmt.Errorf("without %s, the worker's kubelet has not been heard since %s", shut.Name, before)
			}
			return nil
		})
		w1.Shell("ip -6 route delete unreachable " + shut.IPv6)
	}
}

const internalIPs = `jsonpath={.items[*].status.addresses[?(@.type=="InternalIP")].address}`

// SSH reaches each host in the family that is not the cluster's first.
func TestFamiliesDualStack(t *testing.T) {
	const secondIPv6 = "2001:db8::77"
	for _, first := range []string{"IPv4", "IPv6"} {
		t.Run(first+" first", func(t *testing.T) {
			both := func(separator, ipv4, ipv6 string) string {
				if first == "IPv4" {
					return ipv4 + separator + ipv6
				}
				return ipv6 + separator + ipv4
			}
			lab := harness.New(t)
			hosts := lab.Hosts([]string{"cp", "w1"}, harness.Bare())
			cp, w1 := hosts[0], hosts[1]
			// The kernel lists the newest address first, and that is the one which flannel would take.
			w1.Shell("ip address add " + secondIPv6 + "/64 dev eth0 nodad && ip address add 2001:db8::78/64 dev eth0 nodad")
			_, dialled, _ := strings.Cut(both(" ", cp.IP, cp.IPv6), " ")
			f := fleetFile{lab: lab, version: cp.Version, settings: "podNetwork: flannel\n", cluster: "controlPlaneEndpoint: 127.0.64.43:7443\n"}
			f.networking = networkingOf(both(",", "10.244.0.0/16", podsIPv6), both(",", "10.96.0.0/16", servicesIPv6))
			f.hosts = []string{
				"{address: '" + dialled + "', name: cp, role: control-plane}",
				fleetLine(w1, "worker", "nodeIP: '"+both(",", w1.IP, secondIPv6)+"'"),
			}
			defer describeNetwork(t, cp, w1)
			wantContains(t, f.apply(t, "--accept-new-host-keys"), "pods on 2 nodes reach each other")

			wantKubectl(t, cp, both(" ", cp.IP, cp.IPv6)+" "+both(" ", w1.IP, secondIPv6), "get", "nodes", "-o", internalIPs)
			wantKubectl(t, cp, secondIPv6, "get", "node", "w1", "-o", `jsonpath={.metadata.annotations.flannel\.alpha\.coreos\.com/public-ipv6}`)
			f.wantWorkingFleet(t)
			if first == "IPv6" {
				return
			}
			w1.Run("ip", "link", "set", "flannel-v6.1", "down")
			result := f.start(t, "doctor", "--network", "--ignore", "SystemVerification").Wait()
			if wantStatus(t, result, 2, "from cp to w1 ([fd00:244:"); strings.Contains(result.Stdout, "(10.244.") {
				t.Error(result)
			}
		})
	}
}
