//go:build e2e && long && linux

package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"slipway/test/harness"
)

// Each host meets its faults one after another, and ends as a control plane without a reset.
func TestRarerFaultsOfInit(t *testing.T) {
	lab := harness.New(t)
	older := lab.Host("older", harness.DebianRuntime())
	faultNamedInTime(t, "cgroup driver mismatch, ignored", older, faultCgroupDriver.write(older, "CgroupDriver"), "slice:prefix:name", "error: etcd cannot start", "[CgroupDriver]")
	older.Destroy()

	hosts := lab.Hosts([]string{"cp1", "cp2"})
	var both sync.WaitGroup
	both.Go(func() { t.Run("pods", func(t *testing.T) { faultsBeforeAnyPod(t, hosts[0].For(t)) }) })
	both.Go(func() { t.Run("components", func(t *testing.T) { faultsOfComponents(t, hosts[1].For(t)) }) })
	both.Wait()
}

func faultsBeforeAnyPod(t *testing.T, cp *harness.Host) {
	cp.Shell(faultSwap)
	faultNamedInTime(t, "swap, ignored", cp, faultConfig{init: faultFailOnSwap}.write(cp, "Swap"), "with swap on", "[KubeletStart]", "swapoff")
	cp.Run("umount", "/proc/swaps")

	for _, fault := range []struct {
		name   string
		config faultConfig
		words  string
		says   []string
	}{
		{"kubelet setting", faultConfig{kubelet: "systemCgroups: /system.slice"}, "invalid configuration", []string{"[KubeletStart]", "  systemCgroups\n"}},
		{"rejected manifest", faultConfig{patch: "spec: {dnsPolicy: Sometimes}"}, "Sometimes", []string{"[ManifestRejected]", "kube-apiserver.yaml:1"}},
		{"image in a patch", faultConfig{patch: "spec: {containers: [{name: kube-apiserver, image: '127.0.0.1:5999/none:1'}]}"},
			"127.0.0.1:5999/none:1", []string{"[ImageMissing]", "kube-apiserver.yaml:1"}},
		{"missing hostPath", faultConfig{cluster: "apiServer: {extraVolumes: [{name: audit, hostPath: /root/audit.yaml, mountPath: /audit.yaml, pathType: File}]}"},
			"is not a file", []string{"[PodCreate]", "cluster.yaml:6  apiServer.extraVolumes[audit]"}},
	} {
		faultNamedInTime(t, fault.name, cp, fault.config.write(cp, "Config"), fault.words, fault.says...)
	}
	cp.WriteFile("/root/audit.yaml", "")
	cp.Run("slipway", "init", "--config", clusterFile)
}

func faultsOfComponents(t *testing.T, cp *harness.Host) {
	faultNamedInTime(t, "etcd flag", cp, faultConfig{cluster: "etcd: {local: {extraArgs: [{name: heartbeat-interval, value: '5000'}]}}"}.write(cp),
		"at least as 5 times", "etcd exits at start", "cluster.yaml:6  etcd.local.extraArgs[heartbeat-interval]")
	const unknown = "not in the list of known controllers"
	controllers := faultConfig{cluster: faultControllers}.write(cp, "Config")
	faultNamedInTime(t, "controller manager flag", cp, controllers, unknown, "controllerManager.extraArgs[controllers]")
	faultNamed(t, "the same again", cp.Try(controllers...), unknown)

	// The scheduler waits for a file that someone else supplies later.
	late := faultConfig{cluster: `scheduler:
  extraArgs: [{name: config, value: /late/scheduler.yaml}]
  extraVolumes: [{name: late, hostPath: /root/late, mountPath: /late, pathType: DirectoryOrCreate}]`}
	faultNamedInTime(t, "late scheduler", cp, late.write(cp, "Config"), "scheduler.yaml: no such file", "error: kube-scheduler exits at start", "scheduler.extraArgs[config]")
	result := cp.Try(late.write(cp, "Config", "ControlPlaneComponents")...)
	if result.Err() != nil || !strings.Contains(result.Stderr, "warning: kube-scheduler") {
		t.Fatalf("with the check ignored, want success and a warning: %s", result)
	}
	faultDoctor(t, cp, 2, "ComponentStart")
}

func faultMembers(t *testing.T, h *harness.Host, want ...string) {
	t.Helper()
	got := strings.Fields(h.Run("slipway", "etcd", "members", "-o", `jsonpath={range .members[*]}{.name} {end}`))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("etcd's members: got %v, want %v", got, want)
	}
	wantEtcdVoters(t, h, len(want))
}

func TestFaultsOfControlPlaneJoin(t *testing.T) {
	hosts := harness.New(t).Hosts([]string{"cp1", "cp2", "cp3", "cp4"})
	cp1, cp2, cp3, cp4 := hosts[0], hosts[1], hosts[2], hosts[3]
	initCluster(cp1, "slipway", "")
	join := slices.Clip(joinArgs(cp1, "slipway", "slipway", controlPlaneFlags(cp1, "slipway")...))

	cp2.WriteFile("/root/patches/etcd+json.yaml", "- {op: add, path: /spec/containers/0/command/-, value: --heartbeat-interval=5000}")
	faultNamedInTime(t, "etcd flag in a join", cp2, append(join, "--patches", "patches"), "at least as 5 times", "etcd exits at start", "etcd+json.yaml:1")
	faultMembers(t, cp1, "cp1")

	for _, both := range []*harness.Process{cp2.Start(join...), cp3.Start(join...)} {
		both.Succeed()
	}
	faultMembers(t, cp1, "cp1", "cp2", "cp3")

	cp3.Stop()
	faultNamed(t, "dead etcd member", cp4.Try(join...), "[EtcdMemberDown]", "`slipway etcd remove-member cp3`")
	faultDoctor(t, cp2, 2, "EtcdMemberDown")
	faultNamed(t, "a removal that costs the quorum", cp1.Try("slipway", "etcd", "remove-member", "cp2", "--force"), "[EtcdQuorum]")
	cp1.Run("slipway", "etcd", "remove-member", "cp3")
	cp4.WriteFile("/root/patches/kube-scheduler+json.yaml", "- {op: add, path: /spec/containers/0/command/-, value: --leader-elect-lease-duration=1s}")
	faultNamed(t, "healthy only for a moment", cp4.Try(append(join, "--patches", "patches")...), "kube-scheduler", "[ComponentStart]")
	cp4.Run(join...)
	faultMembers(t, cp1, "cp1", "cp2", "cp4")

	cp2.Stop()
	cp4.Stop()
	faultDoctor(t, cp1, 2, "EtcdQuorum", "APIUnreachable")
}
