//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway/internal/condition"
	"slipway/test/harness"
)

const pkiDir = "/etc/kubernetes/pki/"

// TestKeysStayInStep takes one small cluster through what could leave a node with other keys than the cluster's.
func TestKeysStayInStep(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "w1"}, harness.SSH(), harness.Version(prebuiltFrom))
	cp, second, worker := hosts[0], hosts[1], hosts[2]
	initCluster(cp, "slipway", "")
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)
	beforeEncryption := takeBackup(cp)

	t.Run("a profile that fails at the kubelet goes back whole", func(t *testing.T) { testProfileGoesBack(t, cp.For(t)) })
	t.Run("a restore ends a later encryption", func(t *testing.T) { testRestoreEndsEncryption(t, cp.For(t), beforeEncryption) })
	t.Run("a control plane with dropped keys is refused", func(t *testing.T) { testDroppedKeysAreRefused(t, cp.For(t), second.For(t)) })
	t.Run("a worker that a rotation has locked out is taken along", func(t *testing.T) { testLateWorker(t, lab, cp.For(t), worker.For(t)) })
	t.Run("a new version is rehearsed with the file's settings", func(t *testing.T) { testRehearsalWithSettings(t, lab, cp.For(t)) })
	t.Run("a control plane joins with an upload that had no config", func(t *testing.T) {
		cp, second := cp.For(t), second.For(t)
		encryptSecrets(t, cp)
		second.Run(joinArgs(cp, "slipway", "slipway", uploadWithoutConfig(cp)...)...)
		second.Kubectl("--server=https://"+second.IP+":6443", "create", "secret", "generic", "second", "--from-literal=a=b")
		for _, server := range []*harness.Host{cp, second} {
			wantContains(t, cp.Kubectl("--server=https://"+server.IP+":6443", "get", "secrets"), "precious", "second")
		}
	})
	t.Run("what a rollback cannot undo is no hand edit", func(t *testing.T) { testPartialRollback(t, cp.For(t)) })
}

// writeConfig writes the cluster's file with more fields of the ClusterConfiguration and more documents.
func writeConfig(cp *harness.Host, name, more string) string {
	cp.WriteFile("/root/"+name, cp.ClusterConfig()+more+harness.ComponentConfigs)
	return "/root/" + name
}

func encryptSecrets(t *testing.T, cp *harness.Host) {
	t.Helper()
	cp.Run("slipway", "apply", "--yes", "-f", writeConfig(cp, "encrypted.yaml", settingsHead+"secretsEncryption: true\n"))
	if inTheClear(cp, secretValue) {
		t.Error("etcd has the Secret in the clear")
	}
}

func uploadWithoutConfig(cp *harness.Host) []string {
	printed := strings.Fields(cp.Run("slipway", "init", "phase", "upload-certs", "--upload-certs"))
	return []string{"--control-plane", "--certificate-key", printed[len(printed)-1]}
}

// failAtTheKubelet applies a file that asks for a kubelet's serving certificate, on a kubelet that exits when it is asked for one.
func failAtTheKubelet(cp *harness.Host, file string) harness.Result {
	cp.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--feature-gates=RotateKubeletServerCertificate=false\n")
	defer cp.Run("rm", "/etc/default/kubelet")
	return cp.Try("slipway", "apply", "--yes", "-f", file)
}

func testProfileGoesBack(t *testing.T, cp *harness.Host) {
	before := cp.ReadFile(apiServerManifest)
	hardened := writeConfig(cp, "hardened.yaml", settingsHead+"profile: hardened\n")
	wantRefusal(t, failAtTheKubelet(cp, hardened), "RotateKubeletServerCertificate", "[RolledBack]")
	if after := cp.ReadFile(apiServerManifest); after != before || cp.Exists(pkiDir+"encryption.yaml") {
		t.Errorf("the encryption config stays, or the API server has:\n%s", after)
	}
	wantNoDiff(t, cp, "slipway", "diff", "-f", clusterFile)
	cp.Run("slipway", "apply", "--yes", "-f", hardened)
	wantNoDiff(t, cp, "slipway", "diff", "-f", hardened)
}

func testPartialRollback(t *testing.T, cp *harness.Host) {
	const issuers = `apiServer:
  extraArgs:
  - {name: service-account-issuer, value: "https://a.example"}
  - {name: service-account-issuer, value: "https://kubernetes.default.svc.cluster.local"}
`
	failing := writeConfig(cp, "failing.yaml", issuers+"  certSANs: [more.example]\n"+settingsHead+"profile: hardened\n")
	wantRefusal(t, failAtTheKubelet(cp, failing), "[RolledBack]", "only as far as", apiServerManifest)
	corrected := writeConfig(cp, "corrected.yaml", issuers+settingsHead+"secretsEncryption: true\n")
	cp.Run("slipway", "apply", "--yes", "-f", corrected)
	wantNoDiff(t, cp, "slipway", "diff", "-f", corrected)
	if server := cp.ReadFile(apiServerManifest); strings.Contains(server, "audit") {
		t.Errorf("the API server keeps the profile's flags:\n%s", server)
	}
}

func testRestoreEndsEncryption(t *testing.T, cp *harness.Host, archive string) {
	if !cp.Exists(pkiDir + "encryption.yaml") {
		encryptSecrets(t, cp)
	}
	key := cp.ReadFile(pkiDir + "encryption.yaml")
	cp.Run(restoreArgs(cp, archive)...)
	if cp.Exists(pkiDir+"encryption.yaml") || cp.Shell("cat /var/lib/slipway/replaced/*"+pkiDir+"encryption.yaml") != key {
		t.Error("the later key is still in force, or was not saved")
	}
	if !inTheClear(cp, secretValue) {
		t.Fatal("the backup's Secret is not in the clear, so there is nothing to encrypt")
	}
	encryptSecrets(t, cp)
	wantPreciousSecret(t, cp)
}

func testDroppedKeysAreRefused(t *testing.T, cp, second *harness.Host) {
	encryptSecrets(t, cp)
	shared := []string{
		"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key", "sa.pub", "encryption.yaml",
	}
	dropped := map[string]string{}
	for _, name := range shared {
		dropped[name] = cp.ReadFile(pkiDir + name)
	}
	withOldKey := uploadWithoutConfig(cp)
	upload := cp.Kubectl("-n", "kube-system", "get", "secret", "kubeadm-certs", "-o", "jsonpath={.data}")
	cp.Run("slipway", "rotate", "service-account-key", "encryption-key", "front-proxy-ca", "etcd-ca", "--yes")

	// As if kubeadm had uploaded them from a host that the rotation missed.
	cp.Apply("apiVersion: v1\nkind: Secret\nmetadata: {name: kubeadm-certs, namespace: kube-system}\ndata: " + upload)
	join := joinArgs(cp, "slipway", "slipway")
	downloading := second.Try(slices.Concat(join, withOldKey, []string{"--ignore-preflight-errors=all"})...)
	wantRefusal(t, downloading, "[StaleKeys]", "the uploaded", "upload-certs")
	if left := second.Shell("find /etc/kubernetes /var/lib/kubelet -type f 2>/dev/null || true"); left != "" {
		t.Errorf("the refused join has left:\n%s", left)
	}

	for _, stale := range [][]string{
		{"front-proxy-ca.crt", "front-proxy-ca.key"}, {"etcd/ca.crt", "etcd/ca.key"}, {"sa.key", "sa.pub"}, {"encryption.yaml"},
	} {
		for _, name := range shared {
			content := cp.ReadFile(pkiDir + name)
			if slices.Contains(stale, name) {
				content = dropped[name]
			}
			second.WriteFile(pkiDir+name, content)
		}
		refused := second.Try(slices.Concat(join, []string{"--control-plane", "--skip-phases=preflight"})...)
		wantRefusal(t, refused, "[StaleKeys]", pkiDir+stale[0]+" is not the one that the cluster uses", "copy all the shared keys again")
		t.Log(refused.Stderr)
	}
	if second.Exists(pkiDir + "apiserver.crt") {
		t.Error("a refused join has made certificates")
	}
	second.Run("rm", "-r", pkiDir)
}

// testLateWorker hides a worker from the rotation until the old CA is dropped, as if it had joined just after the plan was made.
func testLateWorker(t *testing.T, lab *harness.Lab, cp, worker *harness.Host) {
	join := joinArgs(cp, "slipway", "slipway")
	info := []string{"-n", "kube-public", "annotate", "configmap", "cluster-info"}
	cp.Kubectl(append(info, condition.AnnotationRotation+"=ca")...)
	wantRefusal(t, worker.Try(append(join, "--ignore-preflight-errors=all")...), "[Rotation]", "a rotation of ca is under way")
	cp.Kubectl(append(info, condition.AnnotationRotation+"-")...)

	worker.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
	wantNodes(t, cp, "", "cp1 w1")
	worker.Run("systemctl", "stop", "kubelet")
	cp.Kubectl("delete", "node", "w1")
	cp.Kubectl("-n", "kube-system", "delete", "pods", "--field-selector=spec.nodeName=w1", "--force")
	f := fleetFile{lab: lab, cluster: "controlPlaneEndpoint: " + cp.IP + ":6443\n", hosts: []string{fleetLine(cp, "control-plane")}}
	run := f.start(t, "rotate", "ca", "--yes")
	awaitOutput(t, run, "[cp1] have its kubelet and pods forget")
	run.Kill()
	worker.Run("systemctl", "start", "kubelet")
	cp.Apply("{apiVersion: v1, kind: Node, metadata: {name: w1, labels: {kubernetes.io/hostname: w1}}}")
	asKubelet := []string{"kubectl", "--kubeconfig=/etc/kubernetes/kubelet.conf", "get", "node", "w1"}
	wantRefusal(t, worker.Try(asKubelet...), "unknown authority")
	wantRefusal(t, f.start(t, "rotate", "ca", "--yes").Wait(), "w1", "list it in the file")

	f.hosts = append(f.hosts, fleetLine(worker, "worker"))
	finished := f.start(t, "rotate", "ca", "--yes").Wait()
	wantStatus(t, finished, 0)
	t.Log(outlineOf(finished))
	worker.Run(asKubelet...)
	if worker.ReadFile(pkiDir+"ca.crt") != cp.ReadFile(pkiDir+"ca.crt") {
		t.Error("the worker does not have just the new CA")
	}
	wantKubectl(t, cp, "ok", "get", "--raw", "/api/v1/nodes/w1/proxy/healthz")
}

func testRehearsalWithSettings(t *testing.T, lab *harness.Lab, cp *harness.Host) {
	const (
		endpoint = "controlPlaneEndpoint: %s:6443\n"
		server   = `apiServer:
  extraArgs: [{name: audit-policy-file, value: /etc/audit/policy.yaml}, {name: audit-log-path, value: "-"}%s]
  extraVolumes: [{name: audit, hostPath: /etc/audit, mountPath: /etc/audit, readOnly: true}]
`
		removedInTheNewVersion = `, {name: feature-gates, value: "LegacySidecarContainers=false"}`
	)
	f := fleetFile{
		lab: lab, version: prebuiltTo, fleet: "files: [{source: policy.yaml, path: /etc/audit/policy.yaml}]\n",
		hosts: []string{fleetLine(cp, "control-plane")},
	}
	f.write(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n")
	f.cluster = fmt.Sprintf(endpoint+server, cp.IP, "")
	wantStatus(t, f.start(t, "rehearse").Wait(), 0, prebuiltTo)
	f.cluster = fmt.Sprintf(endpoint+server, cp.IP, removedInTheNewVersion)
	refused := f.start(t, "rehearse").Wait()
	wantRefusal(t, refused, "unrecognized feature gate: LegacySidecarContainers")
	t.Log(refused)
	if cp.Exists("/etc/audit/policy.yaml") {
		t.Error("the rehearsal has placed the file")
	}
}
