//go:build e2e && long && linux

package e2e

import (
	"slices"
	"strings"
	"testing"

	"slipway/test/harness"
)

const (
	finalAddress    = "192.0.2.78"
	changedEndpoint = "api.example.test"
)

// TestApplyMoves takes a lone control plane that the real kubeadm built through what interrupts its API.
func TestApplyMoves(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1", "cp2"})
	c := kubeadmCluster(hosts[0], hosts[1], "kubeadm")
	stage := changeStages(t, hosts[0], hosts[1])
	stage("a fatal flag of the API server is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		bad := c
		bad.apiServer = "apiServer: {extraArgs: [{name: service-account-max-token-expiration, value: 1s}]}\n"
		wantRolledBack(t, cp, bad, "must be between", "apiServer.extraArgs[service-account-max-token-expiration]")
	})
	stage("a new address, the old one gone", func(t *testing.T, cp, worker *harness.Host) { testChangedAddress(t, cp, worker, &c) })
	stage("a new address beside the old one, with etcd's flags, CoreDNS and taints", func(t *testing.T, cp, worker *harness.Host) {
		testPlannedMove(t, cp, worker, &c)
	})
	stage("a control plane joins while the old address is still there", func(t *testing.T, cp, _ *harness.Host) {
		c.cluster += "controlPlaneEndpoint: " + finalAddress + "\n"
		applyConfig(t, cp, c)
		printed := strings.Fields(cp.Run("slipway", "init", "phase", "upload-certs", "--upload-certs"))
		second := hosts[2].For(t)
		second.Run(joinArgs(cp, "slipway", "slipway", "--control-plane", "--certificate-key", printed[len(printed)-1])...)
		wantEtcdVoters(t, second, 2)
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
	wantStatus(t, cp.Try("slipway", "doctor"), 2, "slipway apply -f FILE")
	wantStatus(t, cp.Try("slipway", "apply", "--yes"), 1, "does not have the address "+cp.IP)
	c.init = "localAPIEndpoint: {advertiseAddress: " + changedAddress + "}\n"
	wantMoved(t, cp, worker, *c, cp.IP, changedAddress)
}

func testPlannedMove(t *testing.T, cp, worker *harness.Host, c *changeConfig) {
	cp.Shell(`ip address add ` + finalAddress + `/24 dev $(ip -o -4 address show to ` + changedAddress + ` | awk '{print $2}')`)
	cp.WriteFile("/root/patches/corednsdeployment.yaml", "spec: {replicas: 3}\n")
	c.init = "localAPIEndpoint: {advertiseAddress: " + finalAddress + "}\npatches: {directory: /root/patches}\n" +
		"nodeRegistration: {taints: [{key: example.test/special, effect: PreferNoSchedule}]}\n"
	c.cluster = "etcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '3000000000'}]}}\n"
	wantMoved(t, cp, worker, *c, changedAddress, finalAddress)
	wantContains(t, cp.Run("curl", "-sSf", "http://127.0.0.1:2381/metrics"), "etcd_server_quota_backend_bytes 3e+09")
	wantContains(t, cp.Kubectl("get", "deployment", "coredns", "-n", "kube-system", "-o", "jsonpath={.spec.replicas}"), "3")
	if taints := cp.Kubectl("get", "node", "cp1", "-o", "jsonpath={.spec.taints}"); !strings.Contains(taints, "example.test/special") || strings.Contains(taints, controlPlanes) {
		t.Errorf("the taints are %s", taints)
	}
}

// wantMoved applies a config with a new address to both nodes.
func wantMoved(t *testing.T, cp, worker *harness.Host, c changeConfig, from, to string) {
	t.Helper()
	wantBehind(t, applyConfig(t, cp, c), "w1")
	wantServed(t, cp, to, to)
	wantContains(t, cp.Kubectl("get", "node", "cp1", "-o", "jsonpath={.status.addresses}"), to)
	// etcd's peer port hangs up on a source address that is not in the client's certificate.
	traces := cp.Try("bash", "-c", `cat /etc/kubernetes/*.conf /etc/kubernetes/manifests/* | grep -v -- -data:
		kubectl --kubeconfig /etc/kubernetes/admin.conf get configmaps -A --field-selector metadata.name!=slipway-config -o yaml
		cd /etc/kubernetes/pki/etcd; curl -sSf --http1.1 --interface `+to+` --cacert ca.crt --cert peer.crt --key peer.key https://`+to+`:2380/members`)
	wantStatus(t, traces, 0, "name: cluster-info", `"peerURLs":["https://`+to+`:2380"]`)
	for line := range strings.Lines(traces.Stdout) {
		if strings.Contains(line, from) {
			t.Errorf("the old address is left in: %s", line)
		}
	}
	applyConfig(t, worker, c)
	wantContains(t, worker.ReadFile("/etc/kubernetes/kubelet.conf"), to)
	certsRequireHeartbeat(t, cp, worker)
}

// TestApplyGrows gives an endpoint to a lone control plane that the real kubeadm built, and joins a second one.
func TestApplyGrows(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1", "cp2"})
	cp, worker, second := hosts[0], hosts[1], hosts[2]
	c := kubeadmCluster(cp, worker, "slipway")
	c.init = "localAPIEndpoint: {advertiseAddress: " + cp.IP + "}\n"
	for _, host := range hosts {
		host.Shell("echo " + cp.IP + " " + changedEndpoint + " >>/etc/hosts")
	}
	c.cluster = "controlPlaneEndpoint: " + changedEndpoint + "\n"
	if result := applyConfig(t, cp, c); !slices.Equal(result.Restarts, []string{"kube-proxy"}) {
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
	wantBehind(t, applyConfig(t, cp, c), "cp2")
	// The first node's file serves here too: its InitConfiguration does not move this node.
	wantBehind(t, applyConfig(t, second, c))
	wantServed(t, second, "last.example.test", second.IP)
	cp.WriteFile("/root/unsafe.yaml", strings.Replace(c.String(), changedEndpoint, "new.example.test", 1))
	wantStatus(t, cp.Try("slipway", "apply", "-f", "/root/unsafe.yaml", "--yes"), 1, "[EndpointInUse]")
}
