//go:build e2e && long && linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/firewall"
	"slipway/internal/fleet/agent"
	"slipway/internal/remote"
	"slipway/test/harness"
)

// firewallCase is how an operator uses one of the firewalls.
type firewallCase struct {
	// start also adds the operator's own rules: port 8080, and one that slipway needs too.
	start, stop, reload, list string
	// runtimeRule opens port 8081 until the next reload.
	runtimeRule string
	// obstacle is a rule that keeps the cluster from working, and that slipway cannot get round.
	obstacle string
}

var firewallCases = map[string]firewallCase{
	"firewalld": {
		start: `systemctl enable --now firewalld
firewall-cmd --permanent --add-port=8080/tcp --add-port=29000-30100/tcp
firewall-cmd --permanent --add-rich-rule='rule port port=6443 protocol=tcp accept'
firewall-cmd --reload`,
		stop: "systemctl disable --now firewalld", reload: "firewall-cmd --reload\n" + translation,
		list:        "firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones",
		runtimeRule: "firewall-cmd --add-port=8081/tcp",
		obstacle:    "firewall-cmd --permanent --zone=internal --add-source=10.0.0.0/8",
	},
	"ufw": {
		start: "ufw allow 22/tcp; ufw allow 8080/tcp; ufw allow 6443/tcp comment mine; ufw --force enable",
		stop:  "ufw disable", reload: "ufw reload",
		list:        "ufw show added; iptables -S | grep ufw-user | sort; ip6tables -S | grep ufw6-user | sort",
		runtimeRule: "iptables -I INPUT -p tcp --dport 8081 -j ACCEPT",
		obstacle:    "ufw route deny from 10.244.0.0/16",
	},
}

// translation is flannel's and kube-proxy's. They write it again after a reload of firewalld, which drops it.
const translation = `iptables -t nat -A POSTROUTING -s 10.244.0.0/16 -j MASQUERADE
iptables -t nat -A PREROUTING -p tcp --dport 31000 -j DNAT --to 10.244.0.2:80`

// podAndListeners stands in for Kubernetes: a pod behind a bridge, the translation, and the components' ports.
const podAndListeners = `sysctl -qw net.ipv4.ip_forward=1
ip netns add pod
ip link add cni0 type bridge
ip link add veth0 type veth peer eth0 netns pod
ip link set veth0 master cni0 up
ip addr add 10.244.0.1/24 dev cni0
ip link set cni0 up
ip -n pod addr add 10.244.0.2/24 dev eth0
ip -n pod link set eth0 up
ip -n pod route add default via 10.244.0.1
` + translation + `
for port in 6443 2379 10250 8080 8081; do systemd-run -q busybox httpd -f -p $port; done
systemd-run -q ip netns exec pod busybox httpd -f -p 80`

// firewallHost is asked as a fleet asks its hosts. The lab's own side stands for a peer, or for a stranger.
type firewallHost struct {
	*harness.Host
	t     *testing.T
	lab   *harness.Lab
	build string
	// cluster has the documents besides the Fleet.
	cluster string
}

// Run implements agent.Runner.
func (h firewallHost) Run(_ context.Context, command remote.Command) error {
	var request json.RawMessage
	if err := json.NewDecoder(command.Stdin).Decode(&request); err != nil {
		return err
	}
	result := h.StartWithInput(string(request), command.Args...).Wait()
	_, err := command.Stdout.Write([]byte(result.Stdout))
	if result.Status != 0 {
		return fmt.Errorf("%v", result)
	}
	return err
}

const firewallFleet = `apiVersion: slipway/v1alpha1
kind: Fleet
hosts: [{address: 192.0.2.10, role: control-plane}]
`

const firewallCluster = `apiVersion: slipway/v1alpha1
kind: Settings
podNetwork: flannel
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: "10.244.0.0/16,fd00:10:244::/56", serviceSubnet: "10.96.0.0/16,fd00:10:96::/112"}
`

// converge brings the firewall up to these peers, and returns how many rules that took.
func (h firewallHost) converge(controlPlanes []string, workers ...string) int {
	h.t.Helper()
	blocks := func(texts []string) []netip.Prefix {
		var addresses []netip.Addr
		for _, text := range texts {
			addresses = append(addresses, netip.MustParseAddr(text))
		}
		return firewall.Blocks(addresses)
	}
	var query agent.PreviewFirewall
	query.Peers = firewall.Peers{Nodes: blocks(append(workers, controlPlanes...)), ControlPlanes: blocks(controlPlanes)}
	query.FileName, query.FileText = "fleet.yaml", []byte(firewallFleet+"---\n"+h.cluster)
	query.Host = config.FleetHost{Address: h.IP, Role: "control-plane"}
	client := agent.Client{Conn: h, Program: "slipway", Build: h.build}
	planned, err := agent.Ask(h.t.Context(), client, query, nil)
	if err == nil {
		err = client.Do(h.t.Context(), agent.OpenFirewall{Rules: planned.Add}, nil)
	}
	if err == nil {
		err = client.Do(h.t.Context(), agent.CloseFirewall{Rules: planned.Remove}, nil)
	}
	if err != nil {
		h.t.Fatal(err)
	}
	return len(planned.Add) + len(planned.Remove)
}

// expectOpen dials the ports from the lab's side.
func (h firewallHost) expectOpen(when, address, open string) {
	h.t.Helper()
	var answered []string
	for _, port := range []string{"2379", "6443", "8080", "10250", "31000"} {
		if h.answers(address, port) {
			answered = append(answered, port)
		}
	}
	if got := strings.Join(answered, " "); got != open {
		h.t.Errorf("%s, %s answers on %q, and not on %q", when, address, got, open)
	}
}

func (h firewallHost) answers(address, port string) bool {
	ctx, cancel := context.WithTimeout(h.t.Context(), 2*time.Second)
	defer cancel()
	conn, err := h.lab.Dial(ctx, "tcp", net.JoinHostPort(address, port))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// expectPodTraffic has the pod dial its host, and a server outside.
func (h firewallHost) expectPodTraffic(when string, outside net.Addr, passes bool) {
	h.t.Helper()
	for _, target := range []string{h.IP + "/10250", strings.Replace(outside.String(), ":", "/", 1)} {
		result := h.Try("ip", "netns", "exec", "pod", "timeout", "3", "bash", "-c", ": </dev/tcp/"+target)
		if (result.Status == 0) != passes {
			h.t.Errorf("%s, the pod's connection to %s: %v", when, target, result)
		}
	}
}

func TestRealFirewalls(t *testing.T) {
	for name, c := range firewallCases {
		t.Run(name, func(t *testing.T) {
			lab := harness.New(t)
			h := firewallHost{Host: lab.Host("h", harness.OfKind(harness.Firewalls)), t: t, lab: lab, cluster: firewallCluster}
			h.Upload(harness.Binary(t), "/usr/bin/slipway")
			h.build = strings.Fields(h.Shell("slipway version"))[1]
			outside := lab.Listen(0).Addr()
			h.Shell(c.start)
			h.Shell(podAndListeners)
			before := h.Shell(c.list)
			h.expectPodTraffic("at first", outside, false)

			fleet := fleetFile{lab: lab, version: harness.DefaultVersion(), settings: "podNetwork: flannel\n"}
			fleet.hosts = []string{fleetLine(h.Host, "control-plane")}
			shown := fleet.start(t, "diff", "--ignore-preflight-errors=Port-6443,Port-2379,Port-10250").Wait()
			t.Log(shown.Stdout)
			if shown.Status != 1 || !strings.Contains(shown.Stdout, "8472") || h.Shell(c.list) != before {
				t.Errorf("diff does not only show the rules: %v", shown)
			}

			own, labSide := []string{h.IP, h.IPv6}, []string{harness.MachineIP, "2001:db8::1"}
			h.Shell(c.runtimeRule)
			h.converge(own)
			h.expectOpen("to a stranger", h.IP, "6443 8080 31000")
			h.expectOpen("to a stranger", h.IPv6, "6443 8080")
			h.expectPodTraffic("once open", outside, true)
			h.converge(own, labSide...)
			h.expectOpen("to a worker", h.IP, "6443 8080 10250 31000")
			h.converge(append(labSide, own...))
			h.expectOpen("to a control plane", h.IPv6, "2379 6443 8080 10250")
			if !h.answers(h.IP, "8081") {
				t.Error("the operator's runtime rule is gone")
			}

			h.Shell(c.reload)
			h.expectOpen("after a reload", h.IP, "2379 6443 8080 10250 31000")
			h.expectPodTraffic("after a reload", outside, true)
			h.Stop()
			h.Boot()
			// firewalld counts as started before it has flushed iptables. It answers only afterwards.
			h.Shell("systemctl is-system-running --wait || true\n" + c.list + "\n" + podAndListeners)
			h.expectOpen("after a boot", h.IP, "2379 6443 8080 10250 31000")
			if changes := h.converge(append(labSide, own...)); changes != 0 {
				t.Errorf("a second run changes %d rules", changes)
			}
			h.converge(own)
			h.expectOpen("to a host that has left", h.IP, "6443 8080 31000")

			expectAsBefore := func(when string) {
				if after := h.Shell(c.list); after != before || h.Exists("/var/lib/slipway/firewall.json") {
					t.Errorf("%s:\n%s\nbefore:\n%s", when, after, before)
				}
			}
			h.Shell("slipway reset --force")
			expectAsBefore("after a reset")
			h.cluster = strings.Replace(firewallCluster, "flannel", "none", 1)
			h.converge(own, labSide...)
			h.expectOpen("to a node of another pod network", h.IP, "2379 6443 8080 10250 31000")
			h.Shell(c.stop + "\nslipway reset --force\n" + c.start)
			expectAsBefore("after a reset with the firewall off")

			// Without a fleet, the advice works as printed, and is then not given again.
			h.WriteFile("/root/cluster.yaml", firewallCluster)
			const preflight = "slipway init phase preflight --config /root/cluster.yaml 2>&1 || true"
			advice := regexp.MustCompile(`next: +((?:ufw|firewall-cmd) .*)`)
			h.Shell(c.obstacle + "\n" + c.reload)
			for range 2 { // the second time for what the obstacle has hidden
				for _, remedy := range advice.FindAllStringSubmatch(h.Shell(preflight), -1) {
					h.Shell(remedy[1])
				}
			}
			h.Shell(c.reload)
			h.expectOpen("to the host's network", h.IP, "2379 6443 8080 10250 31000")
			h.expectPodTraffic("after the advice", outside, true)
			if again := h.Shell(preflight); advice.MatchString(again) {
				t.Errorf("the advice is given again:\n%s", again)
			}
		})
	}
}
