//go:build e2e && linux

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const (
	backupFile     = "/root/cluster.backup"
	passphraseFile = "/root/passphrase"
	secretValue    = "swordfish"
)

// The flag comes from a patch, so that, like a hand edit, it is in no stored config.
const encryptionPatch = `spec:
  volumes: [{name: keys, hostPath: {path: /srv/keys, type: Directory}}]
  containers: [{name: kube-apiserver, volumeMounts: [{name: keys, mountPath: /keys}], args: [--encryption-provider-config=/keys/secrets.yaml]}]
`

const secretsEncryption = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]
`

// encrypting prepares a control plane that encrypts Secrets, and returns its folder of patches.
func encrypting(cp *harness.Host) string {
	cp.WriteFile("/srv/keys/secrets.yaml", secretsEncryption)
	cp.WriteFile("/root/patches/kube-apiserver.yaml", encryptionPatch)
	return "/root/patches"
}

// clusterWorthSaving has kubeadm build a cluster behind the load balancer, with a worker and an encrypted Secret.
func clusterWorthSaving(t *testing.T, lab *harness.Lab, cp, worker *harness.Host) {
	cp.WriteFile(clusterFile, strings.Replace(cp.ClusterConfig(), cp.IP+":6443", harness.Endpoint, 1)+harness.ComponentConfigs+
		"\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\npatches: {directory: "+encrypting(cp)+"}\n")
	cp.Run("kubeadm", "init", "--config", clusterFile, anyCgroupVersion)
	worker.Run(joinArgs(cp, "kubeadm", "kubeadm")...)
	lab.PodNetwork(cp)
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)
	if cp.Try("grep", "-rq", secretValue, "/var/lib/etcd").Status != 1 {
		t.Fatal("the Secret is not encrypted in etcd")
	}
}

func takeBackup(cp *harness.Host) string {
	cp.WriteFile(passphraseFile, "correct horse\n")
	cp.Run("slipway", "backup", backupFile, "--passphrase-file", passphraseFile)
	return cp.ReadFile(backupFile)
}

// restoreArgs puts an archive on a host, and returns the command that restores it.
func restoreArgs(host *harness.Host, archive string) []string {
	host.WriteFile(backupFile, archive)
	host.WriteFile(passphraseFile, "correct horse\n")
	return []string{"slipway", "restore", backupFile, "--passphrase-file", passphraseFile, "--yes"}
}

func wantPreciousSecret(t *testing.T, cp *harness.Host) {
	t.Helper()
	wantKubectl(t, cp, base64.StdEncoding.EncodeToString([]byte(secretValue)), "get", "secret", "precious", "-o", "jsonpath={.data.word}")
}

// startPod needs the scheduler, and a worker that is Ready, follows the API server and reports to it.
func startPod(t *testing.T, cp *harness.Host, name string) {
	t.Helper()
	harness.Eventually(t, time.Minute, func() error { return cp.TryKubectl("get", "serviceaccount", "default").Err() })
	cp.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 0,
  containers: [{name: main, image: %q, command: [sleep, "86400"]}]}}`, name, harness.BusyboxImage))
	wantKubectl(t, cp, "w1 Running", "get", "pod", name, "-o", "jsonpath={.spec.nodeName} {.status.phase}")
}

// sleeps reports whether a pod of startPod's runs on a host.
func sleeps(host *harness.Host) bool {
	return strings.Contains(host.Shell("cat /proc/[0-9]*/cmdline 2>/dev/null || true"), "sleep\x0086400")
}

// nodeFiles describes what a restore replaces.
func nodeFiles(host *harness.Host) string {
	return host.Shell(`find /etc/kubernetes /srv /var/lib/slipway /var/lib/kubelet/config.yaml -type f ! -name lock -exec sha256sum {} + 2>/dev/null | sort || true
		ls /var/lib/etcd 2>/dev/null || true`)
}

func wantUntouched(t *testing.T, host *harness.Host, args []string, parts ...string) {
	t.Helper()
	before := nodeFiles(host)
	wantRefusal(t, host.Try(args...), parts...)
	if after := nodeFiles(host); after != before {
		t.Errorf("the refused restore changed %s from\n%s\nto\n%s", host.Name, before, after)
	}
}

func TestBackupAndRestore(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1", "spare"})
	clusterWorthSaving(t, lab, hosts[0], hosts[1])
	hosts[0].Shell("echo ADDED=by-hand >>/var/lib/kubelet/kubeadm-flags.env; slipway certs auto-renew enable")
	archive := takeBackup(hosts[0])

	t.Run("refusals change nothing", func(t *testing.T) {
		cp, worker, spare := hosts[0].For(t), hosts[1].For(t), hosts[2].For(t)
		wantRefusal(t, worker.Try("slipway", "backup", backupFile), "not a control plane")
		wantUntouched(t, cp, restoreArgs(cp, archive[:len(archive)-1]), "[BackupDamaged]")
		restore := restoreArgs(cp, archive)
		wantUntouched(t, cp, restore[:len(restore)-1], "every change since is lost", "nothing was changed")
		wantUntouched(t, spare, restoreArgs(spare, archive), "[RestoreMembers]", "cp1 ("+cp.IP+")")
		before := nodeFiles(cp)
		wantContains(t, cp.Run(append(restore, "--dry-run")...), "would stop the control plane", "move the old data to /var/lib/etcd/member.before-")
		if nodeFiles(cp) != before {
			t.Error("the dry run changed files")
		}
	})

	t.Run("in place", func(t *testing.T) {
		cp, worker := hosts[0].For(t), hosts[1].For(t)
		startPod(t, cp, "later")
		if !sleeps(worker) {
			t.Fatal("the pod's process cannot be seen")
		}
		cp.Kubectl("delete", "secret", "precious")
		cp.WriteFile("/srv/keys/secrets.yaml", "damaged since")
		output := cp.Run(restoreArgs(cp, archive)...)
		t.Log(output)
		wantPreciousSecret(t, cp)
		wantContains(t, cp.Shell("cat /var/lib/slipway/replaced/*/srv/keys/secrets.yaml; grep -rl /registry/pods/default/later /var/lib/etcd"),
			"damaged since", "/var/lib/etcd/member.before-")
		// The worker's kubelet was not restarted: only the raised revision makes it drop what it knew.
		harness.Eventually(t, 90*time.Second, func() error {
			if sleeps(worker) {
				return errors.New("the pod from after the backup still runs")
			}
			return nil
		})
	})

	t.Run("on a blank host with another name and address", func(t *testing.T) {
		spare := hosts[2].For(t)
		hosts[0].Destroy()
		output := spare.Run(restoreArgs(spare, archive)...)
		t.Log(output)
		wantContains(t, output, "kubectl delete node cp1\n")
		wantPreciousSecret(t, spare)
		wantNodes(t, spare, controlPlanes, "cp1 spare")
		wantEtcdVoters(t, spare, 1)
		wantContains(t, spare.ReadFile("/var/lib/kubelet/kubeadm-flags.env"), "ADDED=by-hand")
		spare.Run("systemctl", "is-active", "slipway-renew-certs.timer")
		wantContains(t, spare.ReadFile("/etc/kubernetes/kubelet.conf"), "kubelet-client-current.pem")
		wantContains(t, spare.Try("slipway", "diff").String(), "[HandEdit]", "encryption-provider-config")
	})
}
