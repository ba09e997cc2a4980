//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/test/harness"
)

func TestRestoreAfterAllControlPlanesAreLost(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1", "spare"})
	cp1, cp2, cp3, worker, spare := hosts[0], hosts[1], hosts[2], hosts[3], hosts[4]
	clusterWorthSaving(t, lab, cp1, worker)
	join := joinArgs(cp1, "kubeadm", "kubeadm", controlPlaneFlags(cp1, "kubeadm")...)
	cp2.Run(append(join, "--patches", encrypting(cp2))...)
	archive := takeBackup(cp2) // cp3 is not in it
	cp3.Run(append(join, "--patches", encrypting(cp3))...)
	wantEtcdVoters(t, cp1, 3)
	wantUntouched(t, cp2, restoreArgs(cp2, archive), "[RestoreMembers]", "cp1 ("+cp1.IP+"), cp3 ("+cp3.IP+")")
	archive = takeBackup(cp3)

	cp1.Destroy()
	cp3.Destroy()
	// A member without a quorum serves no request, and still counts.
	wantUntouched(t, spare, append(restoreArgs(spare, archive), "--ignore-preflight-errors=all"), "[RestoreMembers]", "runs on cp2 ("+cp2.IP+"),")
	cp2.Destroy()

	output := spare.Run(restoreArgs(spare, archive)...)
	t.Log(output)
	wantContains(t, output, "kubectl delete node cp1 cp2 cp3\n")
	wantPreciousSecret(t, spare)
	startPod(t, spare, "afterwards")
	wantKubectl(t, spare, "True", "get", "node", worker.Name, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`)

	spare.Kubectl("delete", "node", "cp1", "cp2", "cp3")
	again := lab.Host("cp1")
	key := wordAfter(t, spare.Run("slipway", "init", "phase", "upload-certs", "--upload-certs"), "Using certificate key:")
	again.Run(joinArgs(spare, "slipway", "slipway", "--control-plane", "--certificate-key", key, "--patches", encrypting(again))...)
	wantEtcdVoters(t, spare, 2)
	wantNodes(t, again, controlPlanes, "cp1 spare")
}

// The backup's certificates are made to expire, and the restore kills itself after each change until it gets through.
func TestRestoreInterruptedWithExpiredCertificates(t *testing.T) {
	crashing := filepath.Join(t.TempDir(), "crashing")
	if output, err := exec.Command("go", "build", "-tags", "crashtest", "-o", crashing, "slipway/cmd/slipway").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	cp := harness.New(t).Host("cp1")
	initCluster(cp, "slipway", "")
	cp.Kubectl("create", "configmap", "saved")
	const validity = 3 * time.Second
	cp.WriteFile("/root/brief.yaml", fmt.Sprintln(cp.ClusterConfig()+"certificateValidityPeriod:", validity))
	for _, name := range []string{"apiserver", "scheduler.conf"} {
		cp.Run("slipway", "certs", "renew", name, "--config", "/root/brief.yaml")
	}
	time.Sleep(validity + time.Second)
	wantContains(t, cp.Try("slipway", "backup", backupFile).String(), "[CertificateExpiry]", "read from etcd", "Wrote "+backupFile)

	cp.Upload(crashing, "/usr/bin/crashing")
	for kills := 0; ; kills++ {
		result := cp.Try("crashing", "restore", backupFile, "--yes")
		if result.Status == 0 && kills > 10 {
			t.Logf("it was killed %d times, and then said:\n%s", kills, result)
			break
		}
		if result.Status != -1 && result.Status != 137 || kills == 40 {
			t.Fatalf("after %d kills: %s", kills, result)
		}
	}
	wantKubectl(t, cp, "configmap/saved", "get", "configmap", "saved", "-o", "name")
	if kept := cp.Shell("ls /var/lib/etcd | cut -d- -f1"); kept != "member\nmember.before\n" {
		t.Errorf("etcd's folder holds:\n%s", kept)
	}
	cp.Run("slipway", "diff")
}

// The host that runs etcd is a worker too, and reaches the API through a load balancer of its own.
func TestRestoreWithExternalEtcdAndNodeBalancers(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1", "spare"})
	cp, store, spare := hosts[0], hosts[1], hosts[2]
	store.Upload(lab.Bundle(store.Version).Binary("etcd"), "/usr/bin/etcd")
	store.Shell(`for name in etcd-ca etcd-server apiserver-etcd-client; do slipway init phase certs $name; done`)
	serve := func(dir string) {
		store.Run("systemd-run", "--unit=outside", "--collect", "etcd", "--data-dir="+dir, "--listen-client-urls=https://0.0.0.0:2379",
			"--advertise-client-urls=https://"+store.IP+":2379", "--client-cert-auth", "--trusted-ca-file=/etc/kubernetes/pki/etcd/ca.crt",
			"--cert-file=/etc/kubernetes/pki/etcd/server.crt", "--key-file=/etc/kubernetes/pki/etcd/server.key")
		harness.Eventually(t, time.Minute, func() error { return store.Try("bash", "-c", "</dev/tcp/127.0.0.1/2379").Err() })
	}
	serve("/var/lib/outside")
	copyFiles(store, "/etc/kubernetes/pki", cp, "/etc/store", "etcd/ca.crt apiserver-etcd-client.crt apiserver-etcd-client.key")
	cp.WriteFile(clusterFile, strings.Replace(cp.ClusterConfig(), cp.IP+":6443", config.BalancerEndpoint, 1)+fmt.Sprintf(`etcd:
  external: {endpoints: ["https://%s:2379"], caFile: /etc/store/etcd/ca.crt,
    certFile: /etc/store/apiserver-etcd-client.crt, keyFile: /etc/store/apiserver-etcd-client.key}
---
{apiVersion: %s, kind: %s, loadBalancerImage: %q}
`, store.IP, config.SettingsAPIVersion, config.SettingsKind, harness.HAProxyImage)+harness.ComponentConfigs)
	cp.Run("slipway", "init", "--config", clusterFile)
	store.Run(joinArgs(cp, "slipway", "slipway")...)
	lab.PodNetwork(cp)
	archive := takeBackup(cp)
	cp.Kubectl("create", "configmap", "later")
	cp.Destroy()

	store.Run("systemctl", "stop", "outside")
	serve("/var/lib/empty")
	wantUntouched(t, spare, restoreArgs(spare, archive), "[RestoreEtcd]", "does not hold this cluster")
	store.Run("systemctl", "stop", "outside")
	serve("/var/lib/outside")
	output := spare.Run(restoreArgs(spare, archive)...)
	t.Log(output)
	wantKubectl(t, spare, "configmap/later", "get", "configmap", "later", "-o", "name")
	wantContains(t, clusterInfo(spare), spare.IP+":6443")
	store.Run("slipway", "balancer", "set", "--backends", wordAfter(t, output, "balancer set --backends"))
	startPod(t, spare, "afterwards")
}
