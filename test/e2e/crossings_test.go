//go:build e2e && long && linux

package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/test/harness"
)

const refusedManifest = `apiVersion: v1
kind: Service
metadata: {name: wrong}
spec: {ports: [{port: 70000}]}
`

// TestOneCommandAfterAnother shares a small fleet among commands that each used to harm what another had left.
func TestOneCommandAfterAnother(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp", "worker", "spare"}, harness.SSH())
	cp, worker, spare := hosts[0], hosts[1], hosts[2]
	f := fleetFile{
		lab:   lab,
		hosts: []string{fleetLine(cp, "control-plane"), fleetLine(worker, "worker", "pool: big")},
		fleet: "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\n" +
			"pools: {big: {labels: {size: big}, kubelet: {maxPods: 200}}}\n" +
			"files: [{source: s3.ini, path: /etc/slipway/s3.ini, role: control-plane}, {source: s3.ini, path: /etc/of-the-pool, pool: big}]\n",
		cluster: "controlPlaneEndpoint: " + config.BalancerEndpoint + "\netcd: {local: {extraArgs: [{name: name, value: first}, " +
			"{name: initial-cluster, value: 'first=https://" + cp.IP + ":2380'}]}}\n",
	}
	f.write(t, "s3.ini", storeCredentials)
	f.apply(t)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, worker)
	cp.Kubectl("create", "secret", "generic", "precious", "--from-literal=word="+secretValue)

	t.Run("recover leaves a member with another name alone", func(t *testing.T) {
		const describe = "find /etc/kubernetes -type f -exec sha256sum {} + | sort; ls /var/lib/etcd/member"
		before := cp.For(t).Shell(describe)
		wantRefusal(t, cp.Try("slipway", "etcd", "recover", "--yes"), "etcd has its quorum")
		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "etcd has its quorum")
		if cp.For(t).Shell(describe) != before {
			t.Error("the control plane was changed")
		}
	})
	t.Run("a manifest that the server refuses stops the plan", func(t *testing.T) {
		wrong := f
		wrong.fleet = strings.Replace(f.fleet, "200", "150", 1) + "manifests: [wrong.yaml]\n"
		wrong.write(t, "wrong.yaml", refusedManifest)
		wantStatus(t, wrong.start(t, "diff").Wait(), 2, "does not take the Service wrong")
		wantRefusal(t, wrong.start(t, "apply", "--yes").Wait(), "does not take the Service wrong", "wrong.yaml:1")
		wantContains(t, worker.For(t).ReadFile("/var/lib/kubelet/config.yaml"), "maxPods: 200")
	})
	t.Run("adopt finds what the file gave each host", func(t *testing.T) {
		lab.Slipway("adopt", cp.IP, "-o", "adopted.yaml").Succeed()
		wantStatus(t, lab.Slipway("diff", "-f", "adopted.yaml").Wait(), 0, "Nothing differs")
		adopted, _ := os.ReadFile(f.path("adopted.yaml"))
		wantContains(t, string(adopted), "maxPods: 200", "size: big", "/etc/slipway/s3.ini", "/etc/of-the-pool")
	})

	archive := takeBackup(cp)
	f.settings = "secretsEncryption: true\n"
	t.Run("encryption is turned on again after a restore", func(t *testing.T) {
		f.apply(t)
		cp.For(t).Run(restoreArgs(cp, archive)...)
		if !inTheClear(cp.For(t), secretValue) {
			t.Fatal("the backup does not have the Secret in the clear")
		}
		f.apply(t)
		wantContains(t, cp.For(t).Kubectl("-n", "kube-system", "get", "configmap", "slipway-config", "-o", "yaml"), "secretsEncrypted: true")
		if inTheClear(cp.For(t), secretValue) {
			t.Error("etcd has the Secret in the clear")
		}
	})
	t.Run("rotate all does not take another rotation for its own", func(t *testing.T) {
		wantContains(t, f.run(t, "rotate", "encryption-key", "--keep-old", "--yes"), "Switched: encryption-key.")
		wantRefusal(t, f.start(t, "rotate", "all", "--yes").Wait(), "a rotation of encryption-key is under way", "slipway rotate encryption-key -f fleet.yaml")
		wantRefusal(t, cp.Try("slipway", "upgrade", "apply", "v"+cp.Version, "--yes"), "a rotation of encryption-key is under way")
		wantContains(t, f.run(t, "rotate", "encryption-key", "--yes"), "Rotated: encryption-key.")
	})
	t.Run("a node that joins during a rotation is taken along", func(t *testing.T) {
		cp, worker := cp.For(t), worker.For(t)
		// The worker is out of sight while the plan is made, and registers once the rotation has begun.
		worker.Run("systemctl", "stop", "kubelet")
		cp.Kubectl("delete", "node", worker.Name)
		without := f
		without.hosts = f.hosts[:1]
		rotation := without.start(t, "rotate", "ca", "--yes")
		awaitOutput(t, rotation, "[cp] back the cluster up")
		worker.Run("systemctl", "start", "kubelet")
		wantRefusal(t, rotation.Wait(), "the node worker has joined since the plan was made", "list it in the file")
		wantRefusal(t, spare.For(t).Try(joinArgs(cp, "slipway", "slipway")...), "a rotation of ca is under way")
		wantContains(t, f.run(t, "rotate", "ca", "--yes"), "Rotated: ca.")
		lab.PodNetwork(cp)
		f.apply(t)
		lab.WaitReady(cp, worker)
	})
	t.Run("a worker drops the CA of a rotation that a restore has ended", func(t *testing.T) {
		cp, worker := cp.For(t), worker.For(t)
		cp.Run("rm", backupFile)
		archive, ca := takeBackup(cp), worker.ReadFile("/etc/kubernetes/pki/ca.crt")
		rotation := f.start(t, "rotate", "ca", "--yes")
		awaitOutput(t, rotation, "[cp] have its kubelet and pods accept both CAs")
		rotation.Kill()
		if worker.ReadFile("/etc/kubernetes/pki/ca.crt") == ca {
			t.Fatal("the worker has not got the later CA")
		}
		harness.Eventually(t, 5*time.Minute, func() error { return cp.Try(restoreArgs(cp, archive)...).Err() }) // the stage may still hold the node
		wantContains(t, f.apply(t), "forget a CA that the cluster does not have")
		if now := worker.ReadFile("/etc/kubernetes/pki/ca.crt"); now != ca {
			t.Errorf("the worker trusts:\n%s", now)
		}
		wantStatus(t, f.start(t, "diff").Wait(), 0)
	})
	t.Run("apply finishes a restore at a new address", func(t *testing.T) {
		f.cluster = "controlPlaneEndpoint: " + config.BalancerEndpoint + "\n"
		f.apply(t)
		cp.For(t).Run("rm", backupFile)
		archive := takeBackup(cp.For(t))
		cp.Destroy()
		spare.For(t).Run(restoreArgs(spare, archive)...)
		f.hosts = []string{fleetLine(spare, "control-plane"), f.hosts[1], fleetLine(cp, "control-plane", "state: absent")}
		f.apply(t)
		wantContains(t, worker.For(t).ReadFile(balancerManifest), spare.IP+":6443")
		wantNodes(t, spare.For(t), controlPlanes, "spare")
		lab.PodNetwork(spare.For(t))
		lab.WaitReady(spare.For(t), worker)
		wantStatus(t, f.start(t, "diff").Wait(), 0)
	})
}
