//go:build e2e && long && linux

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/test/harness"
)

// withEtcdHosts is the file with a line for each host, and more on each line.
func (f fleetFile) withEtcdHosts(hosts []*harness.Host, more ...string) fleetFile {
	f.hosts = slices.Clone(f.hosts)
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "etcd", more...))
	}
	return f
}

// applyKilledAt kills an apply at each of these lines of its output, and then lets one finish.
func (f fleetFile) applyKilledAt(t *testing.T, moments ...string) {
	t.Helper()
	for _, moment := range moments {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, moment)
		t.Log(outlineOf(run.Kill()))
	}
	f.apply(t)
}

// wantEtcdOn checks that these hosts run all of etcd, that the API servers dial them, and that the control planes have none.
func wantEtcdOn(t *testing.T, members, controlPlanes []*harness.Host) {
	t.Helper()
	var endpoints []string
	for _, h := range members {
		wantEtcdVoters(t, h.For(t), len(members))
		endpoints = append(endpoints, config.EtcdClientURL(h.IP))
	}
	slices.Sort(endpoints)
	for _, cp := range controlPlanes {
		cp = cp.For(t)
		running := cp.Shell(`for p in $(grep -lx kube-apiserver /proc/[0-9]*/comm 2>/dev/null); do tr '\0' '\n' <${p%comm}cmdline; done`)
		wantContains(t, running, "--etcd-servers="+strings.Join(endpoints, ",")+"\n")
		left := cp.Shell(`grep -lx etcd /proc/[0-9]*/comm 2>/dev/null || find /var/lib/etcd /etc/kubernetes/manifests/*etcd* /etc/kubernetes/pki/etcd/peer.* -type f 2>/dev/null || true`)
		if left != "" {
			t.Errorf("%s still has:\n%s", cp.Name, left)
		}
	}
}

func TestAFleetBuiltWithEtcdHosts(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "e1", "e2", "e3"}, harness.Bare())
	controlPlanes, members := hosts[:2], hosts[2:]
	stacked := fleetFile{lab: lab, version: harness.DefaultVersion()}
	for _, h := range controlPlanes {
		stacked.hosts = append(stacked.hosts, fleetLine(h, "control-plane"))
	}
	f := stacked.withEtcdHosts(members)
	f.apply(t)
	wantEtcdOn(t, members, controlPlanes)
	wantNodes(t, hosts[0], "", "cp1 cp2")
	f.wantSettled(t, hosts...)

	t.Run("to kubeadm it is external", func(t *testing.T) {
		cp := hosts[0].For(t)
		cp.Upload(lab.Bundle(f.version).Dir+"/bin/kubeadm", "/root/kubeadm")
		wantContains(t, cp.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), "external:", config.EtcdClientURL(members[0].IP))
		wantContains(t, cp.Run("/root/kubeadm", "certs", "check-expiration"), "apiserver-kubelet-client")
	})
	t.Run("a file that leaves them out moves nothing", func(t *testing.T) {
		wantStatus(t, stacked.start(t, "diff").Wait(), 0, "the host of the etcd member e1 is not in the file")
	})
	t.Run("a setting reaches each member, and no API server restarts", func(t *testing.T) {
		before := kubeProcesses(controlPlanes...)
		f.cluster = withQuota(300)
		f.apply(t)
		for _, h := range members {
			wantContains(t, h.For(t).Run("curl", "-s", "http://127.0.0.1:2381/metrics"), "etcd_server_quota_backend_bytes 3.145728e+08")
		}
		if after := kubeProcesses(controlPlanes...); after != before {
			t.Errorf("processes before:\n%safter:\n%s", before, after)
		}
	})
	t.Run("a value that stops etcd is rolled back on the first member", func(t *testing.T) {
		bad := f
		bad.cluster = "etcd: {local: {extraArgs: [{name: heartbeat-interval, value: \"900\"}]}}\n"
		wantRefusal(t, bad.start(t, "apply", "--yes").Wait(), "e1: ", "rolled back")
		f.wantSettled(t, hosts...)
	})
	t.Run("it grows to five", func(t *testing.T) {
		more := lab.Hosts([]string{"e4", "e5"}, harness.Bare())
		wantRefusal(t, f.withEtcdHosts(more[:1]).start(t, "diff").Wait(), "has 4 hosts with role: etcd")
		f = f.withEtcdHosts(more)
		f.apply(t)
		wantEtcdOn(t, slices.Concat(members, more), controlPlanes)
	})
}

func TestEtcdMovesToHostsOfItsOwn(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "e1", "e2", "e3"}, harness.Bare())
	controlPlanes, members := hosts[:3], slices.Clone(hosts[3:])
	stacked := fleetFile{lab: lab, version: upgradeFrom, settings: "podNetwork: flannel\n"}
	for _, h := range controlPlanes {
		stacked.hosts = append(stacked.hosts, fleetLine(h, "control-plane"))
	}
	stacked.apply(t)
	stage := func(name string, work func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			writer := startSteadyWriter(t, lab, controlPlanes...)
			work(t)
			writer.finish(t)
		})
	}
	first := hosts[0].Kubectl("create", "configmap", "from-before", "-o", "jsonpath={.metadata.uid}")

	stage("out, killed at each stage", func(t *testing.T) {
		f := stacked.withEtcdHosts(members)
		const manifest = "/etc/kubernetes/manifests/etcd.yaml"
		edited := hosts[2].For(t)
		edited.Run("sed", "-i", "s/--snapshot-count=10000/--snapshot-count=12345/", manifest)
		wantRefusal(t, f.start(t, "apply", "--yes").Wait(), "cp3: "+manifest+" has settings that the etcd hosts would not get", "12345")
		harness.Eventually(t, 2*time.Minute, func() error {
			return edited.Try("sh", "-c", "grep -qa snapshot-count=[1]2345 /proc/[0-9]*/cmdline && curl -sf http://127.0.0.1:2381/readyz").Err()
		})
		f.cluster = "etcd: {local: {extraArgs: [{name: snapshot-count, value: '12345'}]}}\n"
		stacked.cluster = f.cluster
		f.applyKilledAt(t, "[e2] add e2 to etcd", "[cp2] write /etc/kubernetes/manifests/kube-apiserver", "[cp1] remove the etcd member")
		wantEtcdOn(t, members, controlPlanes)
		f.wantSettled(t, hosts...)
	})
	stage("one is lost, and replaced", func(t *testing.T) {
		lost := members[:1]
		lost[0].Stop()
		harness.Eventually(t, time.Minute, func() error { return hosts[1].TryKubectl("create", "configmap", "after-the-loss").Err() })
		members = append(slices.Clone(members[1:]), lab.Host("e4", harness.Bare()))
		stacked.withEtcdHosts(lost, "state: absent").withEtcdHosts(members).apply(t)
		wantEtcdOn(t, members, controlPlanes)
	})
	stage("upgrade", func(t *testing.T) {
		stacked.version = upgradeTo
		f := stacked.withEtcdHosts(members)
		f.applyKilledAt(t, "[e3] write /etc/kubernetes/manifests/etcd")
		minor := strings.Join(strings.Split(lab.Bundle(upgradeTo).Tags()["v"+upgradeTo].Etcd, ".")[:2], ".")
		for _, h := range members {
			wantContains(t, h.For(t).Run("curl", "-s", "http://127.0.0.1:2381/metrics"), `etcd_server_version{server_version="`+minor+".")
			wantContains(t, h.For(t).Shell("/proc/$(systemctl show -p MainPID --value kubelet)/exe --version"), "v"+upgradeTo)
		}
		f.wantSettled(t, slices.Concat(controlPlanes, members)...)
	})
	stage("rotate", func(t *testing.T) {
		const ca = "/etc/kubernetes/pki/etcd/ca.crt"
		old := members[0].ReadFile(ca)
		f := stacked.withEtcdHosts(members)
		f.run(t, "rotate", "etcd-ca", "--yes")
		now := members[0].ReadFile(ca)
		for _, h := range slices.Concat(controlPlanes, members) {
			if own := h.For(t).ReadFile(ca); own != now || strings.Contains(own, old) {
				t.Errorf("%s trusts:\n%s", h.Name, own)
			}
		}
		wantEtcdOn(t, members, controlPlanes)
	})
	stage("back, killed at each stage", func(t *testing.T) {
		f := stacked.withEtcdHosts(members, "state: absent")
		f.applyKilledAt(t, "[cp2] add cp2 to etcd", "[cp2] write /etc/kubernetes/manifests/kube-apiserver", "[e3] remove the etcd member")
		for _, cp := range controlPlanes {
			wantEtcdVoters(t, cp.For(t), 3)
			wantContains(t, cp.For(t).ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), "--etcd-servers=https://127.0.0.1:2379\n")
		}
		for _, h := range members {
			if left := h.For(t).Shell("find /var/lib/etcd /etc/kubernetes -type f"); left != "" {
				t.Errorf("%s still has:\n%s", h.Name, left)
			}
		}
		f.wantSettled(t, controlPlanes...)
	})
	wantKubectl(t, hosts[2], first, "get", "configmap", "from-before", "-o", "jsonpath={.metadata.uid}")
}
