//go:build e2e && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// releaseFacts are what the kubeadm of a release gives a cluster.
type releaseFacts struct{ etcd, coreDNS, kubeletClient string }

func factsOf(version string) releaseFacts {
	const alone, inGroup = "CN = kube-apiserver-kubelet-client", "O = kubeadm:cluster-admins, CN = kube-apiserver-kubelet-client"
	return map[string]releaseFacts{
		"1.33.4": {"3.5.21-0", "v1.12.0", inGroup},
		"1.34.3": {"3.6.5-0", "v1.12.1", inGroup},
		"1.35.4": {"3.6.6-0", "v1.13.1", inGroup},
		"1.36.3": {"3.6.8-0", "v1.14.2", alone},
		"1.37.2": {"3.7.0-0", "v1.14.6", alone},
	}[version]
}

func hostsToUpgrade(lab *harness.Lab, names ...string) []*harness.Host {
	return lab.Hosts(names, harness.Version(upgradeFrom), harness.AlsoVersions(upgradeTo))
}

// strandedAddon selects nodes by the old role and the new, and tolerates only the old one's taint.
const strandedAddon = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: addon}
spec:
  selector: {matchLabels: {app: addon}}
  template:
    metadata: {labels: {app: addon}}
    spec:
      nodeSelector: {node-role.kubernetes.io/master: "", node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]
      containers: [{name: main, image: "` + harness.BusyboxImage + `", command: [sleep, "86400"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: addon}
spec: {minAvailable: 100%, selector: {matchLabels: {app: addon}}}
`

// TestUpgrade takes one cluster that the real kubeadm built through a failed, a killed and a finished upgrade.
func TestUpgrade(t *testing.T) {
	lab := harness.New(t)
	hosts := hostsToUpgrade(lab, "cp1", "w1")
	initCluster(hosts[0], "kubeadm", "certificateValidityPeriod: 480h\n")
	hosts[1].Run(joinArgs(hosts[0], "kubeadm", "kubeadm")...)
	lab.PodNetwork(hosts[0])
	lab.WaitReady(hosts[0], hosts[1])
	writer := startSteadyWriter(t, lab, hosts[0])

	for _, stage := range []struct {
		name string
		run  func(t *testing.T, cp, worker *harness.Host)
	}{
		{"looking ahead", testLookingAhead},
		{"a crashing API server is rolled back", testUpgradeRollback},
		{"a killed upgrade is finished", testKilledUpgrade},
		{"a worker with a hand edit", testWorkerUpgrade},
		{"every phase, and kubeadm afterwards", testUpgradePhases},
	} {
		t.Run(stage.name, func(t *testing.T) { stage.run(t, hosts[0].For(t), hosts[1].For(t)) })
	}
	writer.finish(t)
}

func testLookingAhead(t *testing.T, cp, worker *harness.Host) {
	cp.WriteFile("/root/addon.yaml", strandedAddon)
	const patch = "kubectl patch deployment addon"
	wantContains(t, cp.Try("slipway", "doctor", "--manifests", "/root/addon.yaml").Stdout, "/root/addon.yaml:", patch)
	cp.Apply(strandedAddon)
	wantKubectl(t, cp, "1", "get", "pdb", "addon", "-o", "jsonpath={.status.expectedPods}")
	wantKubectl(t, cp, "Unschedulable", "get", "pods", "-o", "jsonpath={.items[*].status.conditions[0].reason}")
	wantContains(t, cp.Try("slipway", "doctor").Stdout, "[Placement]", patch)

	before := upgradedFiles(cp)
	wantStatus(t, cp.Try("slipway", "upgrade", "diff", upgradeTo), 0, "+    image: registry.k8s.io/kube-apiserver:v"+upgradeTo, "-    image: registry.k8s.io/etcd:"+factsOf(upgradeFrom).etcd)
	wantStatus(t, cp.Try("slipway", "upgrade", "apply", upgradeTo, "--dry-run"), 0, "would write /etc/kubernetes/manifests/etcd.yaml", "kube-proxy:v"+upgradeTo)
	wantStatus(t, cp.Try("slipway", "upgrade", "apply", "1.38.0", "--yes", "--force"), 1, "more than one minor", "[VersionSkew]")
	wantStatus(t, cp.StartWithInput("n\n", "slipway", "upgrade", "apply", upgradeTo).Wait(), 1, "these will restart", "nothing was changed")
	wantStatus(t, worker.Try("slipway", "upgrade", "apply", upgradeTo, "--yes"), 1, "not a control plane")
	wantStatus(t, cp.Try("slipway", "upgrade", "plan", upgradeTo, "-o", "json"), 0, `"kind": "UpgradePlan"`, `"newVersion": "`+factsOf(upgradeTo).etcd)
	if upgradedFiles(cp) != before {
		t.Error("looking ahead changed a file")
	}

	plan := cp.Try("slipway", "upgrade", "plan", upgradeTo)
	t.Log(plan)
	wantStatus(t, plan, 0, "[Placement]", "[DisruptionBudget]", "[CertificateExpiry]", "upgrade apply v"+upgradeTo)
	_, rest, found := strings.Cut(plan.Stderr, patch)
	if !found {
		t.Fatal("the plan prints no patch")
	}
	rest, _, _ = strings.Cut(rest, "\n")
	cp.Shell("KUBECONFIG=/etc/kubernetes/admin.conf " + patch + rest)
	wantKubectl(t, cp, "cp1", "get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}")
}

// upgradedFiles has the hashes of what an upgrade writes, but for etcd's manifest.
func upgradedFiles(cp *harness.Host) string {
	return cp.Shell("find /etc/kubernetes /var/lib/kubelet/config.yaml -type f ! -name etcd.yaml | sort | xargs sha256sum")
}

func testUpgradeRollback(t *testing.T, cp, _ *harness.Host) {
	before := upgradedFiles(cp)
	cp.WriteFile("/root/fatal/kube-apiserver+json.yaml", "[{op: add, path: /spec/containers/0/command/-, value: --service-account-max-token-expiration=1s}]")
	result := cp.Try("slipway", "upgrade", "apply", upgradeTo, "--yes", "--patches", "/root/fatal", "--timings")
	t.Log(result)
	wantStatus(t, result, 1, "kube-apiserver exits at start", "must be between", "[RolledBack]", "wrote the backup /var/backups/slipway/before-upgrade-")
	wantContains(t, cp.Shell("slipway restore --verify-only $(ls /var/backups/slipway/before-upgrade-* | tail -n 1)"), "a snapshot of")
	if after := upgradedFiles(cp); after != before {
		t.Errorf("manifests and certificates were not put back:\n%s\nwas:\n%s", after, before)
	}
	wantContains(t, cp.Kubectl("get", "--raw", "/version"), `"v`+upgradeFrom+`"`)
	wantEtcdOf(t, cp, upgradeTo)
}

func testKilledUpgrade(t *testing.T, cp, _ *harness.Host) {
	corefile := strings.Replace(coreDNSFile(cp), "    errors\n", "    errors # ours\n    log\n", 1)
	cp.Kubectl("-n", "kube-system", "patch", "configmap", "coredns", "-p", fmt.Sprintf(`{"data":{"Corefile":%q}}`, corefile))
	cp.Kubectl("-n", "kube-system", "scale", "deployment", "coredns", "--replicas=1")
	cp.WriteFile("/root/upgrade.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply: {kubernetesVersion: v"+upgradeTo+"}\n")
	certificate, etcd := cp.ReadFile("/etc/kubernetes/pki/apiserver.crt"), cp.Run("pidof", "etcd")

	command := []string{"slipway", "upgrade", "apply", "--config", "/root/upgrade.yaml", "--yes", "--timings"}
	killed := cp.Start(command...)
	awaitUpgradeOf(t, killed, "kube-apiserver")
	killed.Kill()
	result := cp.Try(command...)
	t.Log(result)
	wantStatus(t, result, 0, "carrying on", "SUCCESS!", "[CertificateExpiry]")
	wantUpgraded(t, cp)
	wantAddonsAt(t, cp, upgradeTo)
	if cp.ReadFile("/etc/kubernetes/pki/apiserver.crt") == certificate {
		t.Error("the API server's certificate was not renewed")
	}
	wantKubeletClientOf(t, cp, upgradeTo)
	if cp.Run("pidof", "etcd") != etcd {
		t.Error("etcd restarted a second time")
	}
	if kept := coreDNSFile(cp); kept != corefile || !strings.Contains(kept, "# ours") {
		t.Errorf("the Corefile became:\n%s", kept)
	}
	wantKubectl(t, cp, "1 registry.k8s.io/coredns/coredns:"+factsOf(upgradeTo).coreDNS, "-n", "kube-system", "get", "deployment", "coredns", "-o", "jsonpath={.spec.replicas} {..image}")
}

func coreDNSFile(cp *harness.Host) string {
	return cp.Kubectl("-n", "kube-system", "get", "configmap", "coredns", "-o", "jsonpath={.data.Corefile}")
}

// awaitUpgradeOf returns once an upgrade has written a component's manifest.
func awaitUpgradeOf(t *testing.T, upgrade *harness.Process, component string) {
	t.Helper()
	awaitOutput(t, upgrade, "] write /etc/kubernetes/manifests/"+component+".yaml")
}

func testWorkerUpgrade(t *testing.T, cp, worker *harness.Host) {
	wantStatus(t, worker.Try("slipway", "upgrade", "node", "--dry-run"), 0)
	worker.Shell("echo 'podsPerCore: 99' >>/var/lib/kubelet/config.yaml")
	wantStatus(t, worker.Try("slipway", "upgrade", "node"), 1, "[HandEdit]", "podsPerCore: 99", "--discard-edits")
	wantStatus(t, worker.Try(harness.SlipwayAsKubeadm, "upgrade", "node", "--dry-run"), 0, "warning: /var/lib/kubelet/config.yaml has settings")
	wantStatus(t, worker.Try("slipway", "upgrade", "node", "--discard-edits", "-o", "json"), 0, `"result":{"node":"w1","version":"v`+upgradeTo)
	wantContains(t, worker.Shell("cat /var/lib/slipway/backups/*/config.yaml"), "podsPerCore: 99")
	if left := worker.ReadFile("/var/lib/kubelet/config.yaml"); strings.Contains(left, "podsPerCore") {
		t.Errorf("the edit was not discarded:\n%s", left)
	}
	worker.Install(upgradeTo)
	worker.Run("systemctl", "restart", "kubelet")
	wantKubelet(t, cp, worker, upgradeTo)
}

func wantKubelet(t *testing.T, cp, node *harness.Host, version string) {
	t.Helper()
	wantKubectl(t, cp, "v"+version+" True", "get", "node", node.Name, "-o", `jsonpath={.status.nodeInfo.kubeletVersion} {.status.conditions[?(@.type=="Ready")].status}`)
}

func testUpgradePhases(t *testing.T, cp, _ *harness.Host) {
	files, processes := upgradedFiles(cp), processIDs(cp)
	for _, phase := range []string{
		"apply phase preflight --yes", "apply phase control-plane", "apply phase upload-config all", "apply phase kubelet-config", "apply phase bootstrap-token",
		"apply phase addon all", "apply phase post-upgrade", "apply --yes " + upgradeTo,
		"node phase preflight", "node phase control-plane", "node phase kubelet-config", "node phase addon all", "node phase post-upgrade", "node",
	} {
		wantStatus(t, cp.Try(strings.Fields("slipway upgrade "+phase)...), 0)
	}
	if upgradedFiles(cp) != files || processIDs(cp) != processes {
		t.Error("running a finished upgrade again changed the node")
	}
	// A phase on its own mends what it is about.
	cp.Kubectl("delete", "clusterrolebinding", "kubeadm:kubelet-bootstrap")
	cp.Kubectl("-n", "kube-system", "set", "image", "daemonset/kube-proxy", "kube-proxy=registry.k8s.io/kube-proxy:v"+upgradeFrom)
	cp.Run("slipway", "upgrade", "apply", "phase", "bootstrap-token")
	cp.Run("slipway", "upgrade", "node", "phase", "addon", "kube-proxy")
	cp.Kubectl("get", "clusterrolebinding", "kubeadm:kubelet-bootstrap")
	wantAddonsAt(t, cp, upgradeTo)

	wantKubeadmAgrees(t, cp, upgradeTo)
	cp.Run(harness.Program(upgradeTo, "kubeadm"), "upgrade", "node", "--skip-phases", "control-plane", anyCgroupVersion)

	cp.Shell(`sed -i 's/- --leader-elect=true/&\n    - --v=3/' /etc/kubernetes/manifests/kube-scheduler.yaml`)
	wantStatus(t, cp.Try("slipway", "upgrade", "plan", upgradeTo), 1, "kube-scheduler.yaml has settings", "[HandEdit]", "extraArgs")
}

// wantProgram asks the binary of a running process for its version.
func wantProgram(t *testing.T, host *harness.Host, name, version string) {
	t.Helper()
	wantContains(t, host.Shell("/proc/$(pidof -s "+name+")/exe --version"), version)
}

func wantKubeadmAgrees(t *testing.T, cp *harness.Host, version string) {
	t.Helper()
	if diff := cp.Run(harness.Program(version, "kubeadm"), "upgrade", "diff", "v"+version); strings.Contains(diff, "+    image:") || strings.Contains(diff, "+    - --") {
		t.Errorf("kubeadm would still add this:\n%s", diff)
	}
}

func wantEtcdOf(t *testing.T, cp *harness.Host, kubernetes string) {
	t.Helper()
	wantProgram(t, cp, "etcd", "etcd Version: "+factsOf(kubernetes).etcd[:len("3.6.")])
}

// wantKubeletClientOf checks the certificate with which the API server calls kubelets, as it does for a pod's log.
func wantKubeletClientOf(t *testing.T, cp *harness.Host, kubernetes string) {
	t.Helper()
	wantContains(t, cp.Shell("openssl x509 -noout -subject -in /etc/kubernetes/pki/apiserver-kubelet-client.crt"), "subject="+factsOf(kubernetes).kubeletClient+"\n")
	harness.Eventually(t, time.Minute, func() error { return cp.TryKubectl("-n", "kube-system", "logs", "--tail=1", "etcd-"+cp.Name).Err() })
}

func wantControlPlaneAt(t *testing.T, cp *harness.Host, version string) {
	t.Helper()
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		wantProgram(t, cp, name, "v"+version)
	}
	wantContains(t, cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), "kubernetesVersion: v"+version)
}

func wantUpgraded(t *testing.T, cp *harness.Host) {
	t.Helper()
	wantEtcdOf(t, cp, upgradeTo)
	wantControlPlaneAt(t, cp, upgradeTo)
}

func wantAddonsAt(t *testing.T, cp *harness.Host, version string) {
	t.Helper()
	wantContains(t, cp.Kubectl("-n", "kube-system", "get", "daemonset", "kube-proxy", "-o", "jsonpath={.spec..image}"), "kube-proxy:v"+version)
}

func mustUpgrade(t *testing.T, host *harness.Host, args ...string) string {
	t.Helper()
	result := host.Try(append([]string{"slipway", "upgrade"}, append(args, "--timings")...)...)
	if t.Log(result); result.Status != 0 {
		t.FailNow()
	}
	return result.Stdout
}
