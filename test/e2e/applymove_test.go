//go:build e2e && long && linux

package e2e

import (
	"slices"
	"strings"
	"testing"

	"slipway/test/harness"
)

const changedEndpoint = "api.example.test"

// TestApplyMovesAndGrows takes a lone control plane that the real kubeadm built through what interrupts its API.
func TestApplyMovesAndGrows(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1", "cp2"})
	c := kubeadmCluster(hosts[0], hosts[1])
	stage := changeStages(t, hosts[0], hosts[1])
	stage("a fatal flag of the API server is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		bad := c
		bad.apiServer = "apiServer: {extraArgs: [{name: enable-admission-plugins, value: Nonesuch}]}\n"
		wantRolledBack(t, cp, bad, `"Nonesuch" is unknown`, "apiServer.extraArgs[enable-admission-plugins]")
	})
	stage("a new address, the old one gone", func(t *testing.T, cp, worker *harness.Host) { testChangedAddress(t, cp, worker, &c) })
	stage("an endpoint, and a second control plane", func(t *testing.T, cp, worker *harness.Host) {
		testGrowth(t, cp, worker, hosts[2].For(t), &c)
	})
}

func testChangedAddress(t *testing.T, cp, worker *harness.Host, c *changeConfig) {
	// As after a boot at the new address: etcd cannot listen, so nothing serves the stored config.
	cp.Shell(`link=$(ip -o -4 address show to ` + cp.IP + ` | awk '{print $2}')
		ip address del ` + cp.IP + `/24 dev $link
		ip address add ` + changedAddress + `/24 dev $link
		ip route replace default via ` + harness.MachineIP + `
		kill -9 $(pidof etcd kube-apiserver)
		systemctl restart kubelet`)
	wantStatus(t, cp.Try("slipway", "apply", "--yes"), 1, "does not have the address "+cp.IP)
	c.init = "localAPIEndpoint: {advertiseAddress: " + changedAddress + "}\n"
	wantBehind(t, applyConfig(t, cp, *c), "w1")
	wantServed(t, cp, changedAddress, changedAddress)
	wantKubectl(t, cp, changedAddress, "get", "node", "cp1", "-o", "jsonpath={.status.addresses[?(@.type=='InternalIP')].address}")
	traces := cp.Shell(`cat /etc/kubernetes/*.conf /etc/kubernetes/manifests/* | grep -v -- -data:
		kubectl --kubeconfig /etc/kubernetes/admin.conf get configmaps -A --field-selector metadata.name!=slipway-config -o yaml
		cd /etc/kubernetes/pki/etcd; curl -sSf --cacert ca.crt --cert peer.crt --key peer.key https://` + changedAddress + `:2380/members`)
	for line := range strings.Lines(traces) {
		if strings.Contains(line, cp.IP) {
			t.Errorf("the old address is left in: %s", line)
		}
	}
	wantContains(t, traces, `"peerURLs":["https://`+changedAddress+`:2380"]`)
	applyConfig(t, worker, *c)
	wantContains(t, worker.ReadFile("/etc/kubernetes/kubelet.conf"), changedAddress)
}

func testGrowth(t *testing.T, cp, worker, second *harness.Host, c *changeConfig) {
	for _, host := range []*harness.Host{cp, worker, second} {
		host.Shell("echo " + changedAddress + " " + changedEndpoint + " >>/etc/hosts")
	}
	c.cluster = "controlPlaneEndpoint: " + changedEndpoint + "\n"
	if result := applyConfig(t, cp, *c); !slices.Equal(result.Restarts, []string{"kube-proxy"}) && !slices.Equal(result.Restarts, []string{"kubelet", "kube-proxy"}) {
		t.Errorf("an endpoint restarted %v", result.Restarts)
	}
	wantStatus(t, worker.Try("slipway", "apply", "--yes"), 0, "the cluster answers at https://"+changedEndpoint+":6443")
	join := joinArgs(cp, "kubeadm", "slipway", controlPlaneFlags(cp, "slipway")...)
	wantContains(t, strings.Join(join, " "), changedEndpoint+":6443")
	second.Run(join...)
	wantNodes(t, cp, controlPlanes, "cp1 cp2")
	wantEtcdVoters(t, second, 2)
	wantNoDiff(t, second, "slipway", "diff")

	c.apiServer = "apiServer: {certSANs: [last.example.test]}\n"
	wantBehind(t, applyConfig(t, cp, *c), "cp2")
	// The first node's file serves here too: its InitConfiguration does not move this node.
	wantBehind(t, applyConfig(t, second, *c))
	wantServed(t, second, "last.example.test", second.IP)
	cp.WriteFile("/root/unsafe.yaml", strings.Replace(c.String(), changedEndpoint, "new.example.test", 1))
	wantStatus(t, cp.Try("slipway", "apply", "-f", "/root/unsafe.yaml", "--yes"), 1, "[EndpointInUse]")
}
