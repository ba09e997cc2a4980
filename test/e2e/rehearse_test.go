//go:build e2e && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const rehearsalExtras = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.elsewhere.example.com}
spec: {group: elsewhere.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: none}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func wantNoCopy(t *testing.T, h *harness.Host) {
	t.Helper()
	left := h.Shell(`ctr -n k8s.io containers ls -q | grep slipway || true; ctr -n k8s.io snapshots ls | grep slipway || true; ls -d /var/lib/slipway/rehearsal 2>/dev/null || true`)
	if left != "" {
		t.Errorf("a rehearsal has left:\n%s", left)
	}
}

// TestRehearsalAndTrial tries things on copies of a lone control plane, and then takes it to the next minor on trial.
func TestRehearsalAndTrial(t *testing.T) {
	lab := harness.New(t)
	hosts := hostsToUpgrade(lab, "cp1", "spare")
	const encrypted = settingsHead + "secretsEncryption: true\n"
	initCluster(hosts[0], "slipway", encrypted)
	lab.PodNetwork(hosts[0])
	hosts[0].Kubectl("create", "secret", "generic", "lost", "--from-literal=word=abracadabra")
	hosts[0].Apply(rehearsalExtras)
	hosts[0].Run("slipway", "backup", "/root/good.backup")
	hosts[0].Kubectl("delete", "secret/lost", "apiservice/v1.elsewhere.example.com")
	lab.WaitReady(hosts[0])
	const liveFiles = "find /etc/kubernetes -type f | sort | xargs sha256sum"
	processes, files := kubeProcesses(hosts[0]), hosts[0].Shell(liveFiles)
	stage := changeStages(t, hosts[0], hosts[1])

	stage("a deleted Secret is read out of a backup", func(t *testing.T, cp, spare *harness.Host) {
		read := cp.Try("slipway", "rehearse", "--backup", "good.backup", "--", "kubectl", "get", "secret", "lost", "-o", "go-template={{.data.word | base64decode}}")
		if wantStatus(t, read, 0, "Not checked: the aggregated API elsewhere.example.com/v1", "The rehearsal passed"); read.Stdout != "abracadabra" {
			t.Errorf("the command's output is not alone: %s", read)
		}
		t.Log(read)
		spare.StartWithInput(cp.Run("cat", "good.backup"), "sh", "-c", "cat >good.backup").Succeed()
		wantStatus(t, spare.Try("slipway", "rehearse", "--backup", "good.backup", "-o", "json"), 0, `{"name":"things.example.com","objects":0}`)
		wantStatus(t, cp.Try("slipway", "rehearse", "--backup", "good.backup", "--", "curl", "-k", "https://"+cp.IP+":6443"), 7)
	})
	stage("Secrets that cannot be decrypted", func(t *testing.T, cp, _ *harness.Host) {
		cp.Shell(`cd /etc/kubernetes/pki; cp -p encryption.yaml /root/
			sed -i "s|secret: .*|secret: $(head -c 32 /dev/zero | base64)|" encryption.yaml
			slipway backup /root/bad.backup; cp -p /root/encryption.yaml .`)
		wantRefusal(t, cp.Try("slipway", "rehearse", "--backup", "bad.backup"), "cannot decrypt its secrets")
	})
	stage("a change that would not start", func(t *testing.T, cp, _ *harness.Host) {
		cp.WriteFile("/root/plugin.yaml", cp.ClusterConfig()+"apiServer: {extraArgs: [{name: enable-admission-plugins, value: Nonesuch}]}\n")
		wantRefusal(t, cp.Try("slipway", "rehearse", "-f", "plugin.yaml"), "kube-apiserver exits at start", "Nonesuch", "plugin.yaml:")
		cp.WriteFile("/root/mask.yaml", cp.ClusterConfig()+"controllerManager: {extraArgs: [{name: cidr-allocator-type, value: Nonesuch}]}\n")
		wantRefusal(t, cp.Try("slipway", "apply", "-f", "mask.yaml", "--rehearse", "--yes"), "on the copy, kube-controller-manager exits")
	})
	stage("the next minor", func(t *testing.T, cp, _ *harness.Host) {
		result := cp.Try("slipway", "rehearse", "--to", upgradeTo)
		wantStatus(t, result, 0, "etcd "+factsOf(upgradeTo).etcd+" has started", "kube-controller-manager v"+upgradeTo+" has started", "kube-scheduler v"+upgradeTo)
		t.Log(result)
	})
	stage("a full disk, and a kill", func(t *testing.T, cp, _ *harness.Host) {
		wantRefusal(t, cp.Try("unshare", "-m", "sh", "-c", "mount -t tmpfs -o size=50m tmpfs /var/lib/slipway; slipway rehearse --backup good.backup"), "[DiskSpace]")
		killed := cp.Start("slipway", "rehearse", "--backup", "good.backup")
		awaitOutput(t, killed, "has started")
		wantRefusal(t, cp.Try("slipway", "rehearse", "--backup", "good.backup"), "[AlreadyRunning]")
		killed.Kill()
		harness.Eventually(t, time.Minute, func() error {
			if now := kubeProcesses(cp); now != processes {
				return fmt.Errorf("the processes were:\n%sand are:\n%s", processes, now)
			}
			return nil
		})
		cp.Run("slipway", "version")
		if wantNoCopy(t, cp); cp.Shell(liveFiles) != files {
			t.Error("a live file has changed")
		}
	})
	stage("a trial is taken back while its API server is down", func(t *testing.T, cp, _ *harness.Host) {
		wantRefusal(t, cp.Try("slipway", "upgrade", "revert", "--yes"), "there is no trial")
		etcdProcess := cp.Run("pidof", "etcd")
		mustUpgrade(t, cp, "apply", upgradeTo, "--reversible", "--yes")
		wantProgram(t, cp, "kube-apiserver", "v"+upgradeTo)
		wantAddonsAt(t, cp, upgradeFrom)
		wantNoDiff(t, cp, "slipway", "diff")
		wantContains(t, cp.Try("slipway", "doctor").Stdout, "on trial")
		wantRefusal(t, cp.Try("slipway", "upgrade", "apply", upgradeTo, "--yes"), "upgrade finalize")
		cp.Kubectl("create", "configmap", "meanwhile")

		cp.Shell(`sed -i 's|^    - kube-apiserver$|&\n    - --crash|' /etc/kubernetes/manifests/kube-apiserver.yaml; pkill -KILL kube-apiserver`)
		// Until the kubelet has read the edit, it may start the old pod once more.
		harness.Eventually(t, time.Minute, func() error {
			return cp.Try("sh", "-c", "grep -q 'unknown flag: --crash' /var/log/pods/*/kube-apiserver/*.log").Err()
		})
		mustUpgrade(t, cp, "revert", "--yes", "--discard-edits")
		wantControlPlaneAt(t, cp, upgradeFrom)
		wantKubectl(t, cp, "configmap/meanwhile", "get", "configmap", "meanwhile", "-o", "name")
		if cp.Run("pidof", "etcd") != etcdProcess {
			t.Error("etcd was restarted")
		}
	})
	stage("one that is being finalized cannot be", func(t *testing.T, cp, _ *harness.Host) {
		lab.WaitReady(cp)
		mustUpgrade(t, cp, "apply", upgradeTo, "--reversible", "--yes")
		killed := cp.Start("slipway", "upgrade", "finalize", "--yes")
		awaitOutput(t, killed, "kube-apiserver v"+upgradeTo+" is healthy")
		killed.Kill()
		wantRefusal(t, cp.Try("slipway", "upgrade", "revert", "--yes"), "is being finalized")
		mustUpgrade(t, cp, "finalize", "--yes")
		wantUpgraded(t, cp)
		wantAddonsAt(t, cp, upgradeTo)
		if stored := cp.Kubectl("-n", "kube-system", "get", "configmap", "slipway-config", "-o", "yaml"); strings.Contains(stored, "trial") {
			t.Error(stored)
		}
	})
}
