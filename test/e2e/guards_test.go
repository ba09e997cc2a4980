//go:build e2e && long && linux

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const (
	etcdManifest      = "/etc/kubernetes/manifests/etcd.yaml"
	apiServerManifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
)

// TestGuardsOfALoneControlPlane does what has cost operators their data or their secrets.
func TestGuardsOfALoneControlPlane(t *testing.T) {
	cp := hostsToUpgrade(harness.New(t), "cp1")[0]
	const secrets = "etcd: {local: {extraArgs: [{name: initial-cluster-token, value: " + changedSecret + "1}]}}\n" +
		"scheduler: {extraEnvs: [{name: CLOUD, value: " + changedSecret + "2}]}\n"
	const proxy = "HTTPS_PROXY=http://me:" + changedSecret + "3@" + harness.MachineIP + ":1"
	wantHidden := func(t *testing.T, result harness.Result) {
		t.Helper()
		if wantStatus(t, result, 0, "[hidden]"); strings.Contains(result.Stdout+result.Stderr, changedSecret) {
			t.Errorf("a secret is shown: %s", result)
		}
	}
	cp.WriteFile(clusterFile, cp.ClusterConfig()+secrets+harness.ComponentConfigs)
	wantHidden(t, cp.Try(proxy, "NO_PROXY=192.0.2.0/24", "slipway", "init", "--config", clusterFile, "--dry-run", "-o", "json"))
	cp.Run("slipway", "init", "--config", clusterFile)
	cp.Kubectl("create", "configmap", "precious")
	stage := changeStages(t, cp, cp)

	stage("previews hide secrets", func(t *testing.T, cp, _ *harness.Host) {
		wantHidden(t, cp.Try("slipway", "upgrade", "diff", upgradeTo, "--context-lines=99"))
		wantHidden(t, cp.Try(proxy, "NO_PROXY=192.0.2.0/24", "slipway", "upgrade", "apply", upgradeTo, "--dry-run", "--ignore-preflight-errors=ControlPlaneNodesReady"))
		restore := restoreArgs(cp, takeBackup(cp))
		cp.Run("mv", "/etc/kubernetes/manifests/kube-scheduler.yaml", "/root") // so that the restore has a manifest to show
		wantHidden(t, cp.Try(append(restore, "--dry-run")...))
		cp.Run("mv", "/root/kube-scheduler.yaml", "/etc/kubernetes/manifests")
		harness.Eventually(t, time.Minute, func() error { return cp.Try("curl", "-fk", "https://127.0.0.1:10259/livez").Err() })
	})
	stage("a rollback keeps a cordon", func(t *testing.T, cp, _ *harness.Host) {
		const registration = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {taints: [{key: ours, effect: PreferNoSchedule}]}\n"
		// The run waits for the new kube-proxy after it has changed the Node, which leaves time to kill it.
		cp.WriteFile("/root/stuck.yaml", cp.ClusterConfig()+secrets+registration+harness.ComponentConfigs+"metricsBindAddress: 127.0.0.1:10333\n")
		killed := cp.Start("slipway", "apply", "-f", "/root/stuck.yaml", "--yes")
		awaitOutput(t, killed, "[node] update")
		killed.Kill()
		cp.Kubectl("cordon", cp.Name)
		cp.Kubectl("label", "node", cp.Name, "theirs=yes")
		cp.Kubectl("taint", "node", cp.Name, "theirs:PreferNoSchedule")
		cp.WriteFile("/root/fatal.yaml", cp.ClusterConfig()+secrets+"controllerManager: {extraArgs: [{name: max-endpoints-per-slice, value: '5000'}]}\n")
		wantRefusal(t, cp.Try("slipway", "apply", "-f", "/root/fatal.yaml", "--yes"), "[RolledBack]")
		wantKubectl(t, cp, "true yes PreferNoSchedule", "get", "node", cp.Name, "-o", `jsonpath={.spec.unschedulable} {.metadata.labels.theirs} {.spec.taints[?(@.key=="theirs")].effect}`)
	})
	stage("one that is healthy only for a moment is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		cp.WriteFile("/root/brief.yaml", cp.ClusterConfig()+strings.Replace(secrets, "scheduler: {", "scheduler: {extraArgs: [{name: leader-elect-lease-duration, value: 1s}], ", 1))
		wantRefusal(t, cp.Try("slipway", "apply", "-f", "/root/brief.yaml", "--yes"), "kube-scheduler", "[RolledBack]")
		if stored := cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"); strings.Contains(stored, "lease-duration") {
			t.Errorf("the flag is stored:\n%s", stored)
		}
	})

	stage("an etcd that comes back empty is rolled back", func(t *testing.T, cp, _ *harness.Host) {
		// etcd reads its data folder from a config file in place of the flags, which no check of the manifest sees.
		cp.Shell(`sed -n 's/^    - --\([a-z-]*-urls\|name\|initial-cluster\)=/\1: /p' ` + etcdManifest + ` >/etc/kubernetes/pki/etcd/config.yaml
			echo 'data-dir: /var/lib/etcd/empty
client-transport-security: {cert-file: /etc/kubernetes/pki/etcd/server.crt, key-file: /etc/kubernetes/pki/etcd/server.key}
peer-transport-security: {cert-file: /etc/kubernetes/pki/etcd/peer.crt, key-file: /etc/kubernetes/pki/etcd/peer.key}' >>/etc/kubernetes/pki/etcd/config.yaml`)
		cp.WriteFile("/root/empty.yaml", cp.ClusterConfig()+strings.Replace(secrets, "extraArgs: [", "extraArgs: [{name: config-file, value: /etc/kubernetes/pki/etcd/config.yaml}, ", 1))
		wantRefusal(t, cp.Try("slipway", "apply", "-f", "/root/empty.yaml", "--yes"), "[EtcdData]", "[RolledBack]")
		wantKubectl(t, cp, "configmap/precious", "get", "configmap", "precious", "-o", "name")
	})

	// The renewal keeps the name that the killed run added, so any later apply would stop at it.
	stage("an unfinished apply holds an upgrade off, and outlives a renewal", func(t *testing.T, cp, _ *harness.Host) {
		before := cp.ReadFile(apiServerManifest)
		cp.WriteFile("/root/wrong.yaml", cp.ClusterConfig()+secrets+"apiServer: {certSANs: [more.example], extraArgs: [{name: etcd-servers, value: 'https://127.0.0.1:1'}]}\n")
		killed := cp.Start("slipway", "apply", "-f", "/root/wrong.yaml", "--yes")
		awaitOutput(t, killed, "[control-plane] write "+apiServerManifest)
		killed.Kill()
		harness.Eventually(t, 2*time.Minute, func() error {
			if cp.TryKubectl("--request-timeout=2s", "get", "nodes").Status == 0 {
				return errors.New("the old API server still answers")
			}
			return nil
		})

		wantRefusal(t, cp.Try("slipway", "upgrade", "apply", upgradeTo, "--yes", "--ignore-preflight-errors=all"), "unfinished apply", "slipway abandon")
		wantContains(t, cp.Try("slipway", "doctor").Stdout, "unfinished apply")
		wantStatus(t, cp.Try("slipway", "certs", "renew", "all"), 0, "unfinished apply")
		wantStatus(t, cp.Try("slipway", "apply", "-f", "/root/wrong.yaml", "--yes"), 1, "read from etcd", "[RolledBack]")
		if cp.ReadFile(apiServerManifest) != before {
			t.Error("the manifest was not put back")
		}
		wantContains(t, cp.Run("slipway", "abandon"), "Nothing is unfinished")
	})

	stage("the timer waits for a fleet", func(t *testing.T, cp, _ *harness.Host) {
		cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: 1ms\n")
		cp.Run("slipway", "certs", "renew", "etcd-healthcheck-client", "--config", "/root/short.yaml")
		fleet := cp.Start("flock", "--no-fork", "/var/lib/slipway/fleet.lock", "sh", "-c", "echo held; exec sleep 600")
		awaitOutput(t, fleet, "held")
		timer := cp.Start("slipway", "certs", "renew", "all", "--if-due")
		awaitOutput(t, timer, "waiting for")
		fleet.Kill()
		wantContains(t, timer.Succeed(), "healthcheck-client.crt")
		wantKubectl(t, cp, "", "-n", "kube-system", "get", "lease", "slipway-renew-certs", "--ignore-not-found")
	})

	stage("an upgrade keeps moved data and encryption", func(t *testing.T, cp, _ *harness.Host) {
		// With the kubelet stopped, the edits restart nothing.
		cp.Shell(`systemctl stop kubelet
			sed -i 's|path: /var/lib/etcd$|path: /var/lib/etcd-restored|' ` + etcdManifest + `
			sed -i 's|^    - kube-apiserver$|&\n    - --encryption-provider-config=/etc/kubernetes/pki/encryption.yaml|' ` + apiServerManifest)
		before := upgradedFiles(cp) + cp.ReadFile(etcdManifest)
		for _, command := range []string{
			harness.SlipwayAsKubeadm + " upgrade apply --force --ignore-preflight-errors=all " + upgradeTo,
			"slipway upgrade apply --yes --discard-edits --skip-phases=preflight " + upgradeTo,
			"slipway upgrade plan " + upgradeTo,
		} {
			wantRefusal(t, cp.Try(strings.Fields(command)...), "etcd's data folder cannot change", "--encryption-provider-config cannot be removed")
		}
		if upgradedFiles(cp)+cp.ReadFile(etcdManifest) != before {
			t.Error("a refused upgrade changed a file")
		}
	})
}
