//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// damageEtcdLog leaves a control plane whose etcd exits at every start. The log is emptied, since etcd would cut a garbled one
// short by itself, and it is a new file, since the running etcd still writes to the old one.
func damageEtcdLog(cp *harness.Host) {
	cp.Shell(`for log in /var/lib/etcd/member/wal/*.wal; do rm $log && touch $log; done`)
	cp.Stop()
	cp.Boot()
}

// identityOf changes if a control plane is reset, or if any of its keys or of its API components' manifests is touched.
func identityOf(cp *harness.Host) string {
	return cp.Shell(`cd /etc/kubernetes; find pki manifests/kube-*.yaml -type f | sort | xargs sha256sum`)
}

func wantControlPlanePods(t *testing.T, cp *harness.Host) {
	t.Helper()
	wantKubectl(t, cp, "True True True True", "-n", "kube-system", "get", "pods", "--selector=tier=control-plane",
		"--field-selector=status.phase=Running,spec.nodeName="+cp.Name, "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`)
}

// failWhileLeaving has a recovery fail half way through stopping a control plane. Its data must have been copied by then.
func failWhileLeaving(t *testing.T, f fleetFile, cp *harness.Host) {
	const dropIn = "/etc/systemd/system/kubelet.service.d/unstoppable.conf"
	data := cp.Shell("cd /var/lib/etcd && sha256sum member/wal/*.wal")
	cp.WriteFile(dropIn, "[Unit]\nRefuseManualStop=yes\n")
	cp.Run("systemctl", "daemon-reload")
	wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), cp.Name, "kubelet")
	cp.Shell("rm " + dropIn + " && systemctl daemon-reload")
	wantContains(t, cp.Shell("cd /var/backups/slipway/etcd-* && sha256sum member/wal/*.wal"), data)
	wantRefusal(t, cp.Try("slipway", "upgrade", "node"), "[Recovery]")
}

// testRecoveryRefusals needs a lost quorum. Nothing may change before every check has passed.
func testRecoveryRefusals(t *testing.T, f fleetFile, survivor *harness.Host, damaged ...*harness.Host) {
	state := func() (all string) {
		for _, cp := range damaged {
			all += identityOf(cp) + cp.Shell("sha256sum /etc/kubernetes/manifests/etcd.yaml /var/lib/etcd/member/wal/*.wal")
		}
		return all + identityOf(survivor) + survivor.Run("ls", "/var/lib/etcd")
	}
	wantUnchanged := func(parts ...string) {
		before := state()
		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), parts...)
		if after := state(); after != before {
			t.Errorf("the hosts had:\n%s\nand have:\n%s", before, after)
		}
	}

	const spare = "example.com/spare:1"
	image := "registry.k8s.io/kube-scheduler:v" + survivor.Version
	survivor.Run("ctr", "-n", "k8s.io", "images", "tag", image, spare)
	survivor.Run("ctr", "-n", "k8s.io", "images", "rm", image)
	wantUnchanged("[ImagePull]", image)
	survivor.Run("ctr", "-n", "k8s.io", "images", "tag", spare, image)

	cp := damaged[0]
	cp.Shell("cp -a /etc/kubernetes/pki/etcd /root/etcd-keys")
	cp.WriteFile("/root/brief.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncertificateValidityPeriod: 1s\n")
	cp.Shell("slipway certs renew etcd-peer --config /root/brief.yaml && sleep 2")
	wantUnchanged("etcd's certificates have expired: etcd-peer")
	cp.Shell("cp -a /root/etcd-keys/. /etc/kubernetes/pki/etcd")
}

func TestSurvivorsRejoinWithTheirKeys(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"}, harness.SSH(), harness.Version(prebuiltFrom), harness.AlsoVersions(prebuiltTo))
	cp1, cp2, cp3 := hosts[0], hosts[1], hosts[2]
	const balancer = "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\n"
	f := fleetFile{lab: lab, fleet: balancer, cluster: "kubernetesVersion: " + prebuiltFrom + "\n"}
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
	}
	f.apply(t)
	lab.PodNetwork(cp1)
	lab.WaitReady(cp1, cp2, cp3)

	// loseAndRecover has lose take the quorum. The returning control planes must come back as they were, and with the last write.
	loseAndRecover := func(t *testing.T, lose func(), returning ...*harness.Host) {
		last := fmt.Sprint("last-", time.Now().Unix())
		cp2.For(t).Kubectl("create", "configmap", last)
		identities := map[string]string{}
		for _, cp := range returning {
			identities[cp.Name] = identityOf(cp.For(t))
		}
		lose()
		t.Log(f.run(t, "etcd", "recover", "--yes"))
		wantEtcdVoters(t, cp2.For(t), len(returning)+1)
		for _, cp := range returning {
			cp := cp.For(t)
			wantKubectl(t, cp, "configmap/"+last, "--server=https://"+cp.IP+":6443", "get", "configmap", last, "-o", "name")
			if now := identityOf(cp); now != identities[cp.Name] {
				t.Errorf("%s had:\n%s\nand has:\n%s", cp.Name, identities[cp.Name], now)
			}
			wantControlPlanePods(t, cp)
		}
	}
	stage := func(name string, work func(*testing.T)) {
		if !t.Run(name, work) {
			t.FailNow()
		}
	}

	stage("through refusals, a failure, a kill, a reboot and a deleted Node", func(t *testing.T) {
		loseAndRecover(t, func() {
			damageEtcdLog(cp1.For(t))
			damageEtcdLog(cp3.For(t))
			testRecoveryRefusals(t, f, cp2.For(t), cp1.For(t), cp3.For(t))
			failWhileLeaving(t, f, cp1.For(t))
			run := f.start(t, "etcd", "recover", "--yes")
			awaitOutput(t, run, "to etcd as a learner")
			t.Log(run.Kill())
			cp3.For(t).Stop()
			cp3.For(t).Boot()
			cp2.For(t).Kubectl("delete", "node", "cp3", "--wait=false")
		}, cp1, cp3)
		wantNodes(t, cp2.For(t), controlPlanes, "cp1 cp2 cp3")
		wantKubectl(t, cp2.For(t), "NoSchedule", "get", "node", "cp3", "-o", `jsonpath={.spec.taints[?(@.key=="`+controlPlanes+`")].effect}`)
		wantStatus(t, f.start(t, "diff").Wait(), 0)
		lab.PodNetwork(cp2) // the new Node has another pod subnet
	})
	t.Run("no request fails while the keys are switched", func(t *testing.T) {
		writer := startSteadyWriter(t, lab, hosts...)
		wantNoFailedRead(t, cp2, func() { t.Log(f.run(t, "rotate", "ca", "etcd-ca", "--keep-old", "--yes")) })
		writer.finishWithNoneRefused(t)
	})
	stage("during a rotation", func(t *testing.T) {
		oldCA := cp1.For(t).ReadFile("/etc/kubernetes/pki/etcd/ca.crt")
		loseAndRecover(t, func() {
			cp3.For(t).Destroy()
			f.hosts[2] = fleetLine(cp3, "control-plane", "state: absent")
			damageEtcdLog(cp1.For(t))
		}, cp1)
		f.hosts = f.hosts[:2]
		// Two members cannot spare one, and no third can join before the rotation ends.
		f.run(t, "rotate", "ca", "etcd-ca", "--yes", "--ignore-preflight-errors=EtcdQuorum")
		for _, cp := range hosts[:2] {
			ca := cp.For(t).ReadFile("/etc/kubernetes/pki/etcd/ca.crt")
			if strings.Count(ca, "BEGIN") != 1 || !strings.HasPrefix(oldCA, ca) {
				t.Errorf("%s does not trust the new CA of etcd alone", cp.Name)
			}
		}
		// The lost host has left the file, and only an apply takes it off the balancers' list.
		wantContains(t, f.apply(t), "balance over "+cp1.IP+":6443, "+cp2.IP+":6443\n")
		wantStatus(t, f.start(t, "diff").Wait(), 0)
	})
	stage("during a trial", func(t *testing.T) {
		f.cluster, f.fleet = "kubernetesVersion: "+prebuiltTo+"\n", balancer+"rollout: {reversible: true}\n"
		f.apply(t)
		loseAndRecover(t, func() { damageEtcdLog(cp1.For(t)) }, cp1)
		wantContains(t, f.run(t, "status"), "v"+prebuiltTo+" as v"+prebuiltFrom)
		wantStatus(t, f.start(t, "diff").Wait(), 0)
	})
	stage("from the other's backup when the chosen survivor is lost", func(t *testing.T) {
		cp1, cp2 := cp1.For(t), cp2.For(t)
		cp1.Shell("rm -r /var/backups/slipway")
		cp1.Kubectl("--server=https://"+cp1.IP+":6443", "create", "configmap", "before-the-loss")
		harness.Eventually(t, time.Minute, func() error { return cp1.Try("grep", "-q", "before-the-loss", "/var/lib/etcd/member/snap/db").Err() })
		damageEtcdLog(cp1)
		failWhileLeaving(t, f, cp1)
		cp2.Destroy()
		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "slipway restore /var/backups/slipway/survivor-TIME.tar.gz")
		cp1.Shell("slipway restore --yes /var/backups/slipway/survivor-*.tar.gz")
		f.run(t, "etcd", "recover", "--yes")
		wantNodes(t, cp1, controlPlanes, "cp1")
		wantKubectl(t, cp1, "configmap/before-the-loss", "get", "configmap", "before-the-loss", "-o", "name")
	})
}
