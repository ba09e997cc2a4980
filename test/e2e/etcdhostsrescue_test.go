//go:build e2e && long && linux

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/test/harness"
)

// rescue is a fleet with etcd hosts that loses one thing after another.
type rescue struct {
	// stacked is the file without the etcd hosts.
	stacked        fleetFile
	controlPlanes  []*harness.Host
	members, spare []*harness.Host
}

func (r *rescue) file() fleetFile { return r.stacked.withEtcdHosts(r.members) }

func TestEtcdHostsAreBackedUpRestoredAndRecovered(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "e1", "e2", "e3", "e4"}, harness.Bare())
	r := &rescue{controlPlanes: hosts[:2], members: slices.Clone(hosts[2:5]), spare: hosts[5:]}
	r.stacked = fleetFile{lab: lab, version: harness.DefaultVersion(), cluster: withQuota(300)}
	for _, h := range r.controlPlanes {
		r.stacked.hosts = append(r.stacked.hosts, fleetLine(h, "control-plane"))
	}
	r.file().apply(t)
	hosts[0].Kubectl("create", "configmap", "before-backup")
	wantStatus(t, r.file().start(t, "backup", "cluster.backup").Wait(), 0, "on hosts of their own")
	hosts[0].Kubectl("create", "configmap", "after-backup")

	t.Run("backups and rehearsals", r.testRehearsals)
	t.Run("two members are lost", r.testRecovery)
	t.Run("a restore", r.testRestore)
	t.Run("a member is lost in the middle of a move", r.testRecoveryDuringMove)
	t.Run("every control plane is lost", r.testKeepingEtcd)
}

func (r *rescue) open(t *testing.T, name string) *backup.Archive {
	t.Helper()
	archive, err := backup.Open(t.Context(), r.stacked.path(name), nil)
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

// upload puts the operator's backup on a host, and gives its path there.
func (r *rescue) upload(h *harness.Host, name string) string {
	path := filepath.Join("/root", name)
	h.Upload(r.stacked.path(name), path)
	return path
}

func (r *rescue) testRehearsals(t *testing.T) {
	archive := r.open(t, "cluster.backup")
	_, hasKey := archive.Files["/etc/kubernetes/pki/etcd/ca.key"]
	if held := archive.Etcd; !hasKey || held.External != nil || len(held.Members) != 3 || len(held.APIServers) != 2 {
		t.Errorf("it has the key of etcd's CA: %t, and describes %+v", hasKey, held)
	}
	cp := r.controlPlanes[1].For(t)
	wantRefusal(t, cp.Try("slipway", "backup", "--without-snapshot", "/root/half.backup"), "could not be restored")
	version := r.stacked.lab.Bundle(r.stacked.version).Tags()["v"+r.stacked.version].Etcd
	wantRehearsal := func(result harness.Result) {
		t.Helper()
		wantStatus(t, result, 0, "etcd "+version+" has started")
		if strings.Contains(result.Stdout, "external") {
			t.Errorf("it speaks of an external etcd: %s", result)
		}
	}
	wantRehearsal(cp.Try("slipway", "rehearse", "--backup", r.upload(cp, "cluster.backup")))
	wantRehearsal(r.stacked.withEtcdHosts(r.members, "state: absent").start(t, "rehearse").Wait())
	bad := r.file()
	bad.cluster = "etcd: {local: {extraArgs: [{name: heartbeat-interval, value: \"900\"}]}}\n"
	wantRefusal(t, bad.start(t, "rehearse").Wait(), "on the copy, etcd exits at start")
}

// recoverKilledAt kills a recovery at each of these lines of its output, and then lets one finish.
func recoverKilledAt(t *testing.T, f fleetFile, moments ...string) {
	t.Helper()
	for _, moment := range moments {
		run := f.start(t, "etcd", "recover", "--yes")
		awaitOutput(t, run, moment)
		t.Log(outlineOf(run.Kill()))
	}
	result := f.start(t, "etcd", "recover", "--yes").Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	t.Log(outlineOf(result))
}

// wantData asks each API server through its cache, which is where old data would linger.
func (r *rescue) wantData(t *testing.T, names string, controlPlanes ...*harness.Host) {
	t.Helper()
	for _, cp := range controlPlanes {
		listed := cp.For(t).Kubectl("--server=https://"+cp.IP+":6443", "get", "--raw", "/api/v1/namespaces/default/configmaps?resourceVersion=0")
		for _, name := range []string{"before-backup", "after-backup", "after-restore", "after-move"} {
			if has := strings.Contains(listed, `"name":"`+name+`"`); has != strings.Contains(names, name) {
				t.Errorf("%s has %s: %t", cp.Name, name, has)
			}
		}
	}
}

func (r *rescue) testRecovery(t *testing.T) {
	f, cp := r.file(), r.controlPlanes[0].For(t)
	survivor, damaged, lost := r.members[0].For(t), r.members[1].For(t), r.members[2].For(t)
	wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "etcd has its quorum")
	revision := cp.Kubectl("get", "configmap", "after-backup", "-o", "jsonpath={.metadata.resourceVersion}")
	lost.Stop()
	damageEtcdLog(damaged)
	wantStatus(t, cp.Try("slipway", "backup", "/root/served.backup"), 0, "on hosts of their own", "what this one member had committed")

	// A member that restarts without a quorum serves no client.
	survivor.Stop()
	survivor.Boot()
	harness.Eventually(t, time.Minute, func() error { return survivor.Try("curl", "-sf", "http://127.0.0.1:2381/metrics").Err() })
	t.Run("a backup of a member that serves no client", func(t *testing.T) {
		wantStatus(t, f.start(t, "backup", "silent.backup").Wait(), 0, "what this one member had committed")
		if archive := r.open(t, "silent.backup"); len(archive.Files) != len(r.open(t, "cluster.backup").Files) {
			t.Errorf("it has these files: %v", archive.Files.Paths())
		}
	})

	r.members[2] = r.spare[0]
	f = r.file().withEtcdHosts([]*harness.Host{lost}, "state: absent")
	recoverKilledAt(t, f, "[cp2] stop the kubelet", "[e2] add e2 to etcd")
	wantEtcdOn(t, r.members, r.controlPlanes)
	r.wantData(t, "before-backup after-backup", r.controlPlanes...)
	if now := cp.Kubectl("create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}"); len(now) <= len(revision)+3 {
		t.Errorf("the revision was %s, and is %s", revision, now)
	}
	wantContains(t, survivor.Shell("ls /var/backups/slipway /var/lib/etcd"), "survivor-", "member.before-")
	wantContains(t, damaged.Shell("ls /var/backups/slipway"), "survivor-", "etcd-")
	wantContains(t, cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), config.EtcdClientURL(r.spare[0].IP))
	r.file().wantSettled(t, slices.Concat(r.controlPlanes, r.members)...)
}

func (r *rescue) testRestore(t *testing.T) {
	cp, other := r.controlPlanes[0].For(t), r.controlPlanes[1].For(t)
	path := r.upload(cp, "cluster.backup")
	// The backup does not know the newest member.
	wantRefusal(t, cp.Try("slipway", "restore", "--yes", path), "e1 (", r.spare[0].IP, "--keep-etcd", "API server of the old cluster still runs on "+other.IP)
	old := append([]*harness.Host{other}, r.members...)
	for _, h := range old {
		h.For(t).Stop()
	}
	wantContains(t, cp.Run("slipway", "restore", "--yes", path), "etcd runs on this control plane now")
	r.wantData(t, "before-backup", cp)
	wantContains(t, cp.Run("curl", "-s", "http://127.0.0.1:2381/metrics"), "etcd_server_quota_backend_bytes 3.145728e+08")
	cp.Kubectl("create", "configmap", "after-restore")

	// The old members come back as a quorum of their own.
	for _, h := range old {
		h.For(t).Boot()
	}
	wantRefusal(t, r.file().start(t, "apply", "--yes").Wait(), "looks for the etcd that a restore has replaced", "slipway reset")
	other.Run("slipway", "reset", "--force")
}

// testRecoveryDuringMove loses one of the two members that vote. The other is the control plane's.
func (r *rescue) testRecoveryDuringMove(t *testing.T) {
	f, cp, lost := r.file(), r.controlPlanes[0].For(t), r.members[0].For(t)
	run := f.start(t, "apply", "--yes")
	awaitOutput(t, run, "[e1] add e1 to etcd")
	t.Log(outlineOf(run.Kill()))
	// The host finishes its task, which gives it its vote.
	harness.Eventually(t, time.Minute, func() error {
		return cp.Try("sh", "-c", `[ $(slipway etcd members -o json | grep -o '"learner": *false' | wc -l) = 2 ]`).Err()
	})
	lost.Stop()
	// The two other etcd hosts are still a quorum, of the cluster from before the restore.
	recoverKilledAt(t, f)
	lost.Boot()
	f.apply(t)
	wantEtcdOn(t, r.members, r.controlPlanes[1:])
	// The data from before the recovery stays until a reset.
	if left := strings.Fields(cp.Run("ls", "/var/lib/etcd")); len(left) != 1 || !strings.HasPrefix(left[0], "member.before-") {
		t.Errorf("%s has %v", cp.Name, left)
	}
	wantContains(t, cp.ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), config.EtcdClientURL(lost.IP))
	r.wantData(t, "before-backup after-restore", r.controlPlanes...)
	cp.Kubectl("create", "configmap", "after-move")
}

func (r *rescue) testKeepingEtcd(t *testing.T) {
	f, cp := r.file(), r.controlPlanes[0].For(t)
	for _, h := range r.controlPlanes {
		h.For(t).Run("slipway", "reset", "--force")
	}
	address := r.members[2].IP
	wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "slipway restore --keep-etcd "+address)
	cp.Run("slipway", "restore", "--yes", "--keep-etcd", address, "/root/cluster.backup")
	f.apply(t)
	wantEtcdOn(t, r.members, r.controlPlanes)
	r.wantData(t, "before-backup after-restore after-move", r.controlPlanes...)
	f.wantSettled(t, slices.Concat(r.controlPlanes, r.members)...)
}

func TestKeepingEtcdNeedsTheKeysOfItsSecrets(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "e1", "e2", "e3"}, harness.Bare())
	cp := hosts[0]
	stacked := fleetFile{lab: lab, version: harness.DefaultVersion(), hosts: []string{fleetLine(cp, "control-plane")}}
	stacked.settings = "secretsEncryption: true\n"
	f := stacked.withEtcdHosts(hosts[1:])
	f.apply(t)
	cp.Kubectl("create", "secret", "generic", "kept", "--from-literal=word=text")
	cp.Run("slipway", "backup", "/root/before.backup")
	wantContains(t, f.run(t, "rotate", "encryption-key", "--yes"), "Rotated: encryption-key.")
	cp.Run("slipway", "backup", "/root/after.backup")
	cp.Run("slipway", "reset", "--force")

	restore := func(file string) harness.Result {
		return cp.Try("slipway", "restore", "--yes", "--keep-etcd", hosts[1].IP, file)
	}
	wantRefusal(t, restore("/root/before.backup"), "the encryption of Secrets has changed since this backup", "its keys cannot read")
	wantStatus(t, restore("/root/after.backup"), 0)
	wantContains(t, cp.Kubectl("get", "secret", "kept", "-o", "jsonpath={.data.word}"), "dGV4dA==")
}
