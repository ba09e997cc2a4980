//go:build e2e && long && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/etcd"
	"slipway/test/harness"
)

// etcdMembersOn asks a host's own slipway.
func etcdMembersOn(t *testing.T, h *harness.Host) etcd.Health {
	t.Helper()
	var status struct{ Members etcd.Health }
	result := h.Try("slipway", "etcd", "status", "-o", "json")
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		t.Fatalf("%v: %s%s", err, result.Stdout, result.Stderr)
	}
	return status.Members
}

// wantSameMembersAt checks that these hosts have the members that they had, at the addresses that they have now.
func wantSameMembersAt(t *testing.T, before etcd.Health, hosts ...*harness.Host) {
	t.Helper()
	now := etcdMembersOn(t, hosts[0])
	for _, h := range hosts {
		was, _ := before.Members().Named(h.Name)
		is, _ := now.Members().WithPeerURL("https://" + h.IP + ":2380")
		if is.ID != was.ID || !now.Works(is.ID) {
			t.Errorf("%s had the member %s, and is at %s; etcd has %+v", h.Name, was.ID, h.IP, now)
		}
		if strings.Contains(h.ReadFile("/etc/kubernetes/manifests/etcd.yaml"), "_PROXY") {
			t.Errorf("the member on %s is still behind its proxy", h.Name)
		}
	}
}

// withAbsent is the file with these hosts marked absent.
func (f liveFleet) withAbsent(absent ...*harness.Host) fleetFile {
	file := f.fleetFile
	file.hosts = slices.Clone(f.hosts)
	for i, h := range f.all {
		if slices.Contains(absent, h) {
			file.hosts[i] = strings.Replace(file.hosts[i], "}", ", state: absent}", 1)
		}
	}
	return file
}

// watch runs a command that must succeed, and logs its output as it comes, since one that is stuck waits for minutes.
func (f fleetFile) watch(t *testing.T, args ...string) string {
	t.Helper()
	run := f.start(t, args...)
	shown := map[string]bool{}
	for ended := false; !ended; {
		select {
		case <-run.Done():
			ended = true
		case <-time.After(10 * time.Second):
		}
		var news string
		for line := range strings.Lines(run.Output()) {
			if !shown[line] {
				news, shown[line] = news+line, true
			}
		}
		if news != "" {
			t.Log("\n" + news)
		}
	}
	run.Succeed()
	return run.Output()
}

func (f liveFleet) cutPower() {
	for _, h := range f.all {
		h.Stop()
	}
}

// Two control planes swap their addresses, and the third and a worker come up behind the gateway.
func TestEveryHostComesUpElsewhere(t *testing.T) {
	f := storedFleet(t, 3, 2)
	cp1, cp2, cp3, w1, w2 := f.all[0], f.all[1], f.all[2], f.all[3], f.all[4]
	before := etcdMembersOn(t, cp1)
	first, second := cp1.IP, cp2.IP

	f.underTraffic(t, "the move of every host", func() {
		harness.Eventually(t, 2*time.Minute, func() error { return hasWrites(cp1, 25) })
		f.cutPower()
		f.lab.BootAt(cp3, "198.51.100.12")
		f.listHosts()
		alone := f.withAbsent(cp1, cp2, w1, w2)
		wantRefusal(t, alone.start(t, "apply", "--yes").Wait(), "[EtcdQuorum]", "only 1 of its 3 members", "slipway etcd recover")

		f.lab.BootAt(cp1, second)
		f.lab.BootAt(cp2, first)
		f.lab.BootAt(w1, "198.51.100.13")
		f.lab.BootAt(w2, "192.0.2.114")
		f.listHosts()
		wantRefusal(t, f.start(t, "etcd", "recover", "--yes").Wait(), "[EtcdMoved]", "slipway apply")

		// The hosts would finish their tasks without the operator, so one of them loses its power too.
		run := f.start(t, "apply", "--yes")
		harness.Eventually(t, 2*time.Minute, func() error {
			_, err := cp2.Output("grep", "-q", "HTTPS_PROXY", "/etc/kubernetes/manifests/etcd.yaml")
			return err
		})
		cp2.Stop()
		t.Log(run.Kill())
		cp2.Boot()
		f.watch(t, "apply", "--yes")
	})
	wantSameMembersAt(t, before, f.servers...)
	f.wantSettled(t, f.all...)
	f.recoverElsewhere(t)
}

// recoverElsewhere has one control plane and one worker move again, and the other control planes stay away.
func (f liveFleet) recoverElsewhere(t *testing.T) {
	cp1, cp2, cp3, w1, w2 := f.all[0], f.all[1], f.all[2], f.all[3], f.all[4]
	cp2.Kubectl("create", "configmap", "kept")
	cp2.Kubectl("create", "configmap", "later") // the member then has the first on its disk as committed
	f.cutPower()
	f.lab.BootAt(cp2, "198.51.100.11")
	f.lab.BootAt(w1, "192.0.2.113")
	w2.Boot()
	f.listHosts()
	left := f.withAbsent(cp1, cp3)

	wantContains(t, left.watch(t, "etcd", "recover", "--yes"), "have yet to follow their new addresses: w1")
	left.watch(t, "apply", "--yes")
	wantKubectl(t, cp2, "configmap/kept", "get", "configmap", "kept", "-o", "name")
	left.wantSettled(t, cp2, w1, w2)
}

func hasWrites(cp *harness.Host, count int) error {
	if now := strings.Count(cp.TryKubectl("get", "configmaps", "-o", "name").Stdout, "write-"); now < count {
		return fmt.Errorf("only %d writes are there", now)
	}
	return nil
}
