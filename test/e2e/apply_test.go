//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/op/apply"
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
	changedAddress = "192.0.2.77"
	changedSecret  = "hunter2-hunter2"
	defaultIssuer  = "  - {name: service-account-issuer, value: 'https://kubernetes.default.svc.cluster.local'}\n"
	encryptionArg  = "  - {name: encryption-provider-config, value: /etc/encryption/config.yaml}\n"
)

// kubeadmCluster has the real kubeadm build a control plane with no controlPlaneEndpoint, and a tool join a worker.
func kubeadmCluster(cp, worker *harness.Host, joiner string) changeConfig {
	c := changeConfig{version: "kubernetesVersion: v" + cp.Version + "\n", kubelet: "nodeStatusUpdateFrequency: 5000ms\n"}
	cp.WriteFile(clusterFile, c.String())
	cp.Run("kubeadm", "init", "--config", clusterFile, anyCgroupVersion)
	worker.Run(joinArgs(cp, "kubeadm", joiner)...)
	return c
}

// changeStages runs subtests that build on one another: after one that stops half way, none follows.
func changeStages(t *testing.T, cp, worker *harness.Host) func(string, func(t *testing.T, cp, worker *harness.Host)) {
	return func(name string, run func(t *testing.T, cp, worker *harness.Host)) {
		finished := false
		t.Run(name, func(t *testing.T) { run(t, cp.For(t), worker.For(t)); finished = true })
		if !finished {
			t.FailNow()
		}
	}
}

// TestApply changes the settings of a cluster that the real kubeadm built.
func TestApply(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "w1"})
	c := kubeadmCluster(hosts[0], hosts[1], "kubeadm")
	stage := changeStages(t, hosts[0], hosts[1])
	stage("the file that built it changes nothing", func(t *testing.T, cp, worker *harness.Host) {
		before := processIDs(cp)
		wantNoDiff(t, cp, "HTTPS_PROXY=http://"+harness.MachineIP+":1", "NO_PROXY=192.0.2.0/24", "slipway", "diff")
		wantNoDiff(t, worker, "slipway", "diff")
		if result := applyConfig(t, cp, c); result.Applied || len(result.Differences) > 0 || processIDs(cp) != before {
			t.Errorf("something changed: %+v", result)
		}
	})
	stage("refusals", func(t *testing.T, cp, worker *harness.Host) { testUnsafeChanges(t, cp, worker, c) })
	stage("settings, through hand edits and a kill", func(t *testing.T, cp, worker *harness.Host) { testChangedSettings(t, cp, worker, &c) })
	stage("a fatal flag is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		bad := c
		bad.init = "" // the patches stay all the same
		bad.cluster += "controllerManager: {extraArgs: [{name: max-endpoints-per-slice, value: '5000'}]}\n"
		bad.apiServer = strings.Replace(bad.apiServer, "more.example.test", "other.example.test", 1)
		wantRolledBack(t, cp, bad, "must not be more than", "controllerManager.extraArgs[max-endpoints-per-slice]")
		wantServed(t, cp, "more.example.test", cp.IP)
		wantContains(t, cp.ReadFile("/etc/kubernetes/manifests/kube-scheduler.yaml"), "CLOUD")
	})
	stage("reset removes the renewal timer", func(t *testing.T, cp, _ *harness.Host) {
		cp.Run("slipway", "certs", "auto-renew", "enable")
		cp.Run("slipway", "reset", "--force")
		if left := cp.Shell("systemctl list-units --all --no-legend 'slipway*'; find /etc/systemd -name 'slipway*'"); left != "" {
			t.Errorf("reset left:\n%s", left)
		}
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
		{networking, networking + "etcd: {external: {endpoints: ['http://127.0.0.1:2379']}}\n", "from local to external"},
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
	wantStatus(t, cp.Try("slipway", "diff"), 2, "[HandEdit]", "-podsPerCore: 99")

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
	wantStatus(t, diff, 2, "not valid for more.example.test", "+maxPods: 77", "name: CLOUD", "w1: the kubelet's settings",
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
	harness.Eventually(t, time.Minute, func() error {
		if cp.TryKubectl("get", "--raw", "/livez").Status == 0 {
			return errors.New("the old API server still answers")
		}
		return nil
	})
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
	cp.Kubectl("create", "secret", "generic", "sealed", "--from-literal", "key="+changedSecret)
	wantStatus(t, cp.Try("grep", "-rqa", "k8s:enc:aescbc:v1:one:", "/var/lib/etcd/member/wal"), 0)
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
	worker.Shell(`sed -i 's/ARGS="/ARGS="--max-open-files=4242 /' /var/lib/kubelet/kubeadm-flags.env`)
	wantStatus(t, worker.Try("slipway", "apply", "--yes"), 1, "[HandEdit]", "--max-open-files")
}

// applyCommand is interrupted, and so says how far it got, long before the test would be killed.
func applyCommand(flags ...string) []string {
	return append([]string{"timeout", "120", "slipway", "apply", "-f", clusterFile, "--yes"}, flags...)
}

func wantRolledBack(t *testing.T, cp *harness.Host, c changeConfig, says ...string) {
	t.Helper()
	cp.WriteFile(clusterFile, c.String())
	result := cp.Try(applyCommand("-v", "1")...)
	t.Log(result)
	wantRefusal(t, result, append(says, "[RolledBack]")...)
	wantNoDiff(t, cp, "slipway", "diff")
}

// applyConfig applies a config, and checks that a second diff is empty.
func applyConfig(t *testing.T, host *harness.Host, c changeConfig, flags ...string) apply.Result {
	t.Helper()
	host.WriteFile(clusterFile, c.String())
	run := host.Try(applyCommand(append(flags, "-o", "json")...)...)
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

func changeResult(t *testing.T, run harness.Result) apply.Result {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(run.Stdout), "\n")
	var last struct{ Result *apply.Result }
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || last.Result == nil {
		t.Fatalf("the last line is no result: %s", run)
	}
	return *last.Result
}

func wantBehind(t *testing.T, result apply.Result, names ...string) {
	t.Helper()
	if !slices.EqualFunc(result.Behind, names, func(other apply.NodeBehind, name string) bool { return other.Name == name }) {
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
