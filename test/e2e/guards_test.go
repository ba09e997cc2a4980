//go:build e2e && long && linux

package e2e

import (
	"fmt"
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
		wantHidden(t, cp.Try(proxy, "NO_PROXY=192.0.2.0/24", "slipway", "upgrade", "apply", upgradeTo, "--dry-run"))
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
		cp.WriteFile("/root/fatal.yaml", cp.ClusterConfig()+secrets+"controllerManager: {extraArgs: [{name: controllers, value: nonesuch}]}\n")
		wantRefusal(t, cp.Try("slipway", "apply", "-f", "/root/fatal.yaml", "--yes"), "[RolledBack]")
		wantKubectl(t, cp, "true yes", "get", "node", cp.Name, "-o", "jsonpath={.spec.unschedulable} {.metadata.labels.theirs}")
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

func TestEtcdIsNotRestartedWhileTheQuorumHangsOnIt(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "cp2", "cp3"})
	cp := hosts[0]
	initCluster(cp, "slipway", "")
	for _, other := range hosts[1:] {
		other.Run(joinArgs(cp, "slipway", "slipway", controlPlaneFlags(cp, "slipway")...)...)
	}
	hosts[2].Stop()
	harness.Eventually(t, time.Minute, func() error {
		return cp.TryKubectl("create", "configmap", fmt.Sprint("at-", time.Now().UnixNano())).Err()
	})
	process := cp.Run("pidof", "etcd")

	cp.WriteFile("/root/short.yaml", cp.ClusterConfig()+"certificateValidityPeriod: 1ms\n")
	cp.Run("slipway", "certs", "renew", "etcd-healthcheck-client", "--config", "/root/short.yaml")
	cp.WriteFile("/root/flag.yaml", cp.ClusterConfig()+"etcd: {local: {extraArgs: [{name: snapshot-count, value: '5000'}]}}\n")
	wantRefusal(t, cp.Try("slipway", "apply", "-f", "/root/flag.yaml", "--yes"), "[EtcdUnreachable]", "can spare it")
	wantRefusal(t, cp.Try("slipway", "certs", "renew", "all", "--restart", "--extend-cas"), "[EtcdQuorum]", "cp3")
	if cp.Run("pidof", "etcd") != process {
		t.Error("etcd was restarted")
	}

	hosts[2].Boot()
	harness.Eventually(t, 2*time.Minute, func() error { return cp.Try("slipway", "certs", "renew", "all", "--restart").Err() })
	if cp.Run("pidof", "etcd") == process {
		t.Error("the restart that was owed did not follow")
	}
}
