//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/node"
	"slipway/test/harness"
)

// changeConfig is the config file of TestApply, which each stage edits.
type changeConfig struct{ version, init, cluster, apiServer, kubelet, kubeProxy string }

func (c changeConfig) String() string {
	components := strings.Replace(harness.ComponentConfigs, "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\n"+c.kubelet, 1)
	return "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n" + c.init +
		"---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n" + c.version + "networking: {podSubnet: 10.244.0.0/16}\n" +
		c.cluster + c.apiServer + components + c.kubeProxy
}

const (
	changedAddress  = "192.0.2.77"
	changedEndpoint = "api.example.test"
	changedSecret   = "hunter2-hunter2"
	defaultIssuer   = "  - {name: service-account-issuer, value: 'https://kubernetes.default.svc.cluster.local'}\n"
	encryptionArg   = "  - {name: encryption-provider-config, value: /etc/encryption/config.yaml}\n"
)

// TestApply takes one cluster that the real kubeadm built through every kind of change. Each stage builds on the last.
func TestApply(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1", "cp2"})
	cp, worker, second := hosts[0], hosts[1], hosts[2]
	c := changeConfig{version: "kubernetesVersion: v" + cp.Version + "\n", kubelet: "nodeStatusUpdateFrequency: 5000ms\n"}
	cp.WriteFile(clusterFile, c.String())
	cp.Run("kubeadm", "init", "--config", clusterFile)
	worker.Run(joinArgs(cp, "kubeadm", "kubeadm")...)

	stage := func(name string, run func(t *testing.T, cp, worker *harness.Host)) {
		finished := false
		t.Run(name, func(t *testing.T) { run(t, cp.For(t), worker.For(t)); finished = true })
		if !finished {
			t.FailNow()
		}
	}
	stage("the file that built it changes nothing", func(t *testing.T, cp, worker *harness.Host) {
		before := processIDs(cp)
		wantNoDiff(t, cp, "HTTPS_PROXY=http://192.0.2.1:1", "NO_PROXY=192.0.2.0/24", "slipway", "diff")
		wantNoDiff(t, worker, "slipway", "diff")
		if result := applyConfig(t, cp, c); result.Applied || len(result.Differences) > 0 || processIDs(cp) != before {
			t.Errorf("something changed: %+v", result)
		}
	})
	stage("refusals", func(t *testing.T, cp, worker *harness.Host) { testUnsafeChanges(t, cp, worker, c) })
	stage("settings, through hand edits and a kill", func(t *testing.T, cp, worker *harness.Host) { testChangedSettings(t, cp, worker, &c) })
	stage("a fatal flag is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		bad := c
		bad.cluster += "controllerManager: {extraArgs: [{name: controllers, value: nonesuch}]}\n"
		bad.apiServer = strings.Replace(bad.apiServer, "more.example.test", "other.example.test", 1)
		cp.WriteFile(clusterFile, bad.String())
		result := cp.Try("slipway", "apply", "-f", clusterFile, "--yes")
		t.Log(result)
		wantRefusal(t, result, `"nonesuch" is not in the list`, "controllerManager.extraArgs[controllers]", "[RolledBack]")
		wantServed(t, cp, "more.example.test", cp.IP)
		wantNoDiff(t, cp, "slipway", "diff")
	})
	stage("a new address, the old one gone", func(t *testing.T, cp, worker *harness.Host) { testChangedAddress(t, cp, worker, &c) })
	stage("an endpoint, and a second control plane", func(t *testing.T, cp, worker *harness.Host) {
		testGrowth(t, cp, worker, second.For(t), &c)
	})
}

func testUnsafeChanges(t *testing.T, cp, worker *harness.Host, c changeConfig) {
	const file = "/root/unsafe.yaml"
	const networking = "networking: {podSubnet: 10.244.0.0/16}\n"
	for _, unsafe := range []struct{ from, to, says string }{
		{networking, "networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.100.0.0/16}\n", "networking.serviceSubnet cannot change"},
		{networking, "networking: {podSubnet: 10.245.0.0/16}\n", "networking.podSubnet cannot change"},
		{networking, "networking: {podSubnet: 10.244.0.0/16, dnsDomain: example.test}\n", "networking.dnsDomain cannot change"},
		{networking, networking + "etcd: {local: {dataDir: /srv/etcd}}\n", "etcd.local.dataDir cannot change"},
		{networking, networking + "etcd: {external: {endpoints: ['http://192.0.2.1:2379']}}\n", "from local to external"},
		{networking, networking + "apiServer: {extraArgs: [{name: service-cluster-ip-range, value: 10.100.0.0/16}]}\n", "--service-cluster-ip-range cannot change"},
		{c.version, "kubernetesVersion: v" + cp.Version[:strings.LastIndex(cp.Version, ".")] + ".99\n", "slipway upgrade apply"},
		{"kind: InitConfiguration\n", "kind: InitConfiguration\nnodeRegistration: {name: other}\n", "nodeRegistration.name cannot change"},
		{"kind: InitConfiguration\n", "kind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: " + changedAddress + "}\n", "does not have the address"},
	} {
		cp.WriteFile(file, strings.Replace(c.String(), unsafe.from, unsafe.to, 1))
		wantStatus(t, cp.Try("slipway", "apply", "-f", file, "--yes"), 1, unsafe.says)
	}
	wantStatus(t, cp.Try("slipway", "diff", "-f", file), 2, "does not have the address")
	c.kubelet += "maxPods: 1\n"
	worker.WriteFile(file, c.String())
	wantStatus(t, worker.Try("slipway", "apply", "-f", file, "--yes"), 1, "on a control plane first")
	cp.WriteFile(file, c.String())
	wantStatus(t, cp.StartWithInput("n\n", "slipway", "apply", "-f", file).Wait(), 1, "+maxPods: 1", "This restarts: kubelet.", "nothing was changed")
	wantNoDiff(t, cp, "slipway", "diff")
}

func testChangedSettings(t *testing.T, cp, worker *harness.Host, c *changeConfig) {
	cp.Shell("echo 'podsPerCore: 99' >>/var/lib/kubelet/config.yaml")
	wantStatus(t, cp.Try("slipway", "diff"), 1, "[HandEdit]", "-podsPerCore: 99")

	cp.WriteFile("/etc/encryption/config.yaml", `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
		"providers": [{"aescbc": {"keys": [{"name": "one", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}}, {"identity": {}}]}]}`)
	cp.WriteFile("/root/patches/kube-scheduler.yaml", "spec: {containers: [{name: kube-scheduler, env: [{name: CLOUD, value: "+changedSecret+"}]}]}\n")
	c.version, c.init = "", "patches: {directory: /root/patches}\n"
	c.apiServer = "apiServer:\n  certSANs: [more.example.test]\n  extraVolumes: [{name: encryption, hostPath: /etc/encryption, mountPath: /etc/encryption}]\n  extraArgs:\n" +
		encryptionArg + "  - {name: service-account-issuer, value: 'https://issuer.example.test'}\n" + defaultIssuer
	c.kubelet += "maxPods: 77\n"
	c.kubeProxy = "metricsBindAddress: 127.0.0.1:10333\n"
	cp.WriteFile(clusterFile, c.String())
	wantStatus(t, cp.Try("slipway", "apply", "-f", clusterFile, "--yes"), 1, "[HandEdit]", "podsPerCore was added: 99", "--discard-edits")
	diff := cp.Try("slipway", "diff", "-f", clusterFile)
	t.Log(diff)
	wantStatus(t, diff, 1, "not valid for more.example.test", "+maxPods: 77", "name: CLOUD", "w1: the kubelet's settings",
		"This restarts: kube-apiserver, kube-scheduler, kubelet, kube-proxy.")
	if strings.Contains(diff.Stdout, changedSecret) {
		t.Error("the diff shows a variable's value")
	}

	etcd := cp.Run("pidof", "etcd")
	killed := cp.Start("slipway", "apply", "-f", clusterFile, "--yes", "--discard-edits")
	harness.Eventually(t, time.Minute, func() error {
		if output := killed.Output(); !strings.Contains(output, "] write /etc/kubernetes/manifests/kube-apiserver.yaml") {
			return fmt.Errorf("it has not reached the API server:\n%s", output)
		}
		return nil
	})
	killed.Kill()
	result := applyConfig(t, cp, *c, "--discard-edits")
	wantBehind(t, result, "w1")
	if cp.Run("pidof", "etcd") != etcd {
		t.Error("etcd restarted")
	}
	wantServed(t, cp, "more.example.test", cp.IP)
	wantContains(t, cp.TryKubectl("get", "--raw", "/.well-known/openid-configuration").Stdout, `"issuer":"https://issuer.example.test"`)
	wantContains(t, cp.Shell(`tr '\0' ' ' </proc/$(pidof kube-scheduler)/environ`), "CLOUD="+changedSecret)
	wantContains(t, cp.TryKubectl("get", "--raw", "/api/v1/nodes/cp1/proxy/configz").Stdout, `"maxPods":77`)
	wantStatus(t, cp.Try("curl", "-sS", "http://127.0.0.1:10333/proxyMode"), 0, "iptables")
	wantContains(t, cp.Shell("cat /var/lib/slipway/backups/*/config.yaml"), "podsPerCore: 99")
	wantStatus(t, cp.Try("slipway", "init", "--config", clusterFile), 0, "already")

	for removed, says := range map[string]string{encryptionArg: "--encryption-provider-config cannot be removed", defaultIssuer: "token issuer"} {
		cp.WriteFile("/root/unsafe.yaml", strings.Replace(c.String(), removed, "", 1))
		wantStatus(t, cp.Try("slipway", "apply", "-f", "/root/unsafe.yaml", "--yes", "--discard-edits"), 1, says)
	}

	// A worker that kubeadm joined is behind, not edited, and keeps its own flag.
	worker.Shell(`sed -i 's/ARGS="/ARGS="--image-gc-low-threshold=42 /' /var/lib/kubelet/kubeadm-flags.env`)
	wantStatus(t, worker.Try("slipway", "apply", "--yes"), 0, "This restarts: kubelet.")
	wantNoDiff(t, worker, "slipway", "diff")
	wantKubectl(t, cp, "77 77", "get", "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}")
	wantContains(t, worker.Shell(`tr '\0' ' ' </proc/$(pidof kubelet)/cmdline`), "--image-gc-low-threshold=42")
	wantBehind(t, changeResult(t, cp.Try("slipway", "diff", "-o", "json")))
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
	// The patches are left out from here on, and stay.
	c.init = "localAPIEndpoint: {advertiseAddress: " + changedAddress + "}\n"
	wantBehind(t, applyConfig(t, cp, *c), "w1")
	wantServed(t, cp, changedAddress, changedAddress)
	wantContains(t, cp.Shell(`tr '\0' ' ' </proc/$(pidof kube-scheduler)/environ`), "CLOUD=")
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
	second.WriteFile("/etc/encryption/config.yaml", cp.ReadFile("/etc/encryption/config.yaml"))
	join := joinArgs(cp, "kubeadm", "slipway", controlPlaneFlags(cp, "slipway")...)
	wantContains(t, strings.Join(join, " "), changedEndpoint+":6443")
	second.Run(join...)
	wantNodes(t, cp, controlPlanes, "cp1 cp2")
	wantEtcdVoters(t, second, 2)
	wantNoDiff(t, second, "slipway", "diff")

	c.apiServer = strings.Replace(c.apiServer, "more.example.test", "last.example.test", 1)
	wantBehind(t, applyConfig(t, cp, *c), "cp2")
	// The first node's file serves here too: its InitConfiguration does not move this node.
	wantBehind(t, applyConfig(t, second, *c))
	wantServed(t, second, "last.example.test", second.IP)
	cp.WriteFile("/root/unsafe.yaml", strings.Replace(c.String(), changedEndpoint, "new.example.test", 1))
	wantStatus(t, cp.Try("slipway", "apply", "-f", "/root/unsafe.yaml", "--yes"), 1, "[EndpointInUse]")
}

// applyConfig applies a config, and checks that a second diff is empty.
func applyConfig(t *testing.T, host *harness.Host, c changeConfig, flags ...string) node.ApplyResult {
	t.Helper()
	host.WriteFile(clusterFile, c.String())
	run := host.Try(append([]string{"slipway", "apply", "-f", clusterFile, "--yes", "-o", "json"}, flags...)...)
	var log strings.Builder
	for line := range strings.Lines(run.Stdout) {
		var event struct {
			Step, Message string
			Seconds       float64
			DryRun        bool
		}
		if json.Unmarshal([]byte(line), &event) == nil && !event.DryRun && (event.Message != "" || event.Seconds > 0.5) {
			fmt.Fprintf(&log, "%s: %s %.1fs\n", event.Step, event.Message, event.Seconds)
		}
	}
	t.Logf("apply on %s took %s:\n%s%s", host.Name, run.Elapsed, &log, run.Stderr)
	if run.Status != 0 {
		t.FailNow()
	}
	wantNoDiff(t, host, "slipway", "diff", "-f", clusterFile)
	return changeResult(t, run)
}

func changeResult(t *testing.T, run harness.Result) node.ApplyResult {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(run.Stdout), "\n")
	var last struct{ Result *node.ApplyResult }
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || last.Result == nil {
		t.Fatalf("the last line is no result: %s", run)
	}
	return *last.Result
}

func wantBehind(t *testing.T, result node.ApplyResult, names ...string) {
	t.Helper()
	if !slices.EqualFunc(result.Behind, names, func(other node.NodeBehind, name string) bool { return other.Name == name }) {
		t.Errorf("want %v behind, got %+v", names, result.Behind)
	}
}

func wantStatus(t *testing.T, result harness.Result, status int, parts ...string) {
	t.Helper()
	if result.Status != status {
		t.Errorf("want status %d from %s", status, result)
		return
	}
	wantContains(t, result.Stdout+result.Stderr, parts...)
}

func wantNoDiff(t *testing.T, host *harness.Host, command ...string) {
	t.Helper()
	result := host.Try(command...)
	if wantStatus(t, result, 0, "Nothing differs"); result.Status == 0 && result.Stderr != "" {
		t.Errorf("nothing differs, but: %s", result.Stderr)
	}
}

// wantServed has curl verify the API server's certificate for a name.
func wantServed(t *testing.T, host *harness.Host, name, address string) {
	t.Helper()
	harness.Eventually(t, 10*time.Second, func() error {
		return host.Try("curl", "-sSf", "--cacert", "/etc/kubernetes/pki/ca.crt", "--connect-to", "::"+address+":", "https://"+name+":6443/livez").Err()
	})
}

func processIDs(host *harness.Host) string {
	return host.Run("pidof", "kubelet", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
}
