//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway/test/harness"
)

// cutScript freezes the command as soon as the condition holds, so that it cannot finish before the power goes.
const cutScript = `
"$@" >/run/output 2>&1 &
trap 'cat /run/output' EXIT
until eval "$0"; do kill -0 $! || exit; sleep 0.1; done
kill -STOP $!`

// cutPowerDuring runs a command on a VM until a line of shell succeeds, cuts the power, and boots the VM again.
func cutPowerDuring(t *testing.T, vm *harness.Host, command []string, condition string) {
	t.Helper()
	printed := vm.Run(slices.Concat([]string{"bash", "-c", cutScript, condition}, command)...)
	vm.Stop()
	t.Logf("the power went after:\n%s", printed)
	vm.Boot()
}

// kubeletHasKeys also flushes their folder, which is the worst case: the names last, and the contents may not.
const kubeletHasKeys = `cd /var/lib/kubelet/pki 2>/dev/null && test -s kubelet.key -a -s kubelet-client-current.pem && sync .`

func powerCycle(vm *harness.Host) {
	vm.Stop()
	vm.Boot()
}

// joinPatched is a join whose kubelet has settings of its own.
func joinPatched(cp, vm *harness.Host, settings string, flags ...string) []string {
	vm.WriteFile("/root/patches/kubeletconfiguration.yaml", settings)
	return joinArgs(cp, "slipway", "slipway", append(flags, "--patches=/root/patches")...)
}

// wantLimitsInCgroupV2 runs a pod, which reads its own limits where only cgroup v2 has them.
func wantLimitsInCgroupV2(t *testing.T, cp, vm *harness.Host) {
	t.Helper()
	harness.Eventually(t, harness.VMPatience, func() error { return cp.TryKubectl("get", "serviceaccount", "default").Err() })
	cp.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: limited}, spec: {nodeName: %s, restartPolicy: Never, containers: [
		{name: main, image: %q, command: [cat, /sys/fs/cgroup/memory.max, /sys/fs/cgroup/cpu.max], resources: {limits: {memory: 64Mi, cpu: 500m}}}]}}`,
		vm.Name, harness.BusyboxImage))
	cp.Kubectl("wait", "pod/limited", "--for=jsonpath={.status.phase}=Succeeded", "--timeout="+harness.VMPatience.String())
	if got := cp.Kubectl("logs", "limited"); got != "67108864\n50000 100000\n" {
		t.Errorf("the pod's limits: %q", got)
	}
}

// One bare VM becomes a worker, and meets on the way what only a kernel of its own can show.
func TestKernelOfAWorker(t *testing.T) {
	lab := harness.New(t)
	cp := lab.Host("cp1")
	initCluster(cp, "slipway", "")
	vm := lab.Host("w1", harness.VM(), harness.Bare(),
		harness.Carrying(lab.Bundle(cp.Version).Dir, "/root/bundle"), harness.Carrying(harness.Binary(t), "/root/slipway"))

	for _, step := range []struct {
		name string
		run  func(t *testing.T, cp, vm *harness.Host)
	}{
		{"install", installThroughPowerCuts},
		{"clock a day behind", joinADayBehind},
		{"swap on", joinWithSwap},
		{"join", func(t *testing.T, cp, vm *harness.Host) { joinThroughPowerCuts(t, lab, cp, vm) }},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, cp.For(t), vm.For(t)) }) {
			return
		}
	}
}

func installThroughPowerCuts(t *testing.T, _, vm *harness.Host) {
	const kernel = `stat -fc %T /sys/fs/cgroup; grep -owE '^(overlay|br_netfilter)' /proc/modules | sort
		sysctl -en net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables`
	wantKernel := func(want string) {
		t.Helper()
		if got := strings.Join(strings.Fields(vm.Run("sh", "-c", kernel)), " "); got != want {
			t.Errorf("the kernel has %q, want %q", got, want)
		}
	}
	const prepared = "cgroup2fs br_netfilter overlay 1 1"
	wantKernel("cgroup2fs 0")
	install := []string{"./slipway", "install", "--bundle", "bundle", "--ignore-preflight-errors=SandboxBundle"}
	cutPowerDuring(t, vm, install, "grep -q import /run/output")
	t.Log(vm.Run(install...))
	wantKernel(prepared)

	powerCycle(vm)
	wantKernel(prepared)
	vm.Run("systemctl", "is-enabled", "kubelet")
	if again := vm.Run(install...); strings.Contains(again, "import") || strings.Contains(again, "/usr/") {
		t.Errorf("the power cut undid some of a finished install:\n%s", again)
	}
	if lost := vm.Shell(`find /var/lib/containerd/*.overlayfs/snapshots/*/fs -type f -empty -perm -100
		find /usr/bin /usr/local/bin /opt /var/lib/slipway -name '.*.tmp'`); lost != "" {
		t.Errorf("programs of images that are empty, and files that are unfinished:\n%s", lost)
	}
}

// setClock moves a VM's clock until its next boot.
func setClock(vm *harness.Host, by string) { vm.Run("date", "--set", by) }

// A clock is often set right soon after a boot, so join names the cause and keeps trying.
func joinADayBehind(t *testing.T, cp, vm *harness.Host) {
	setClock(vm, "-1 day")
	join := vm.Start(joinArgs(cp, "slipway", "slipway", "--dry-run")...)
	harness.Eventually(t, faultTimeout, func() error {
		if said := join.Output(); !strings.Contains(said, "[ClockSkew]") || !strings.Contains(said, "clock is behind") {
			return fmt.Errorf("join has not named the clock:\n%s", said)
		}
		return nil
	})
	setClock(vm, "+1 day")
	join.Succeed()
}

// joinWithSwap leaves the swap on, also after a boot.
func joinWithSwap(t *testing.T, cp, vm *harness.Host) {
	vm.Shell("fallocate -l 64M /swap; chmod 600 /swap; mkswap /swap; swapon /swap; echo /swap none swap sw >>/etc/fstab; sync")
	faultNamed(t, "swap", vm.Try(joinPatched(cp, vm, "failSwapOn: true")...), "[Swap]", "(/swap)", "swapoff")
}

// containerd 2 tells the kubelet its cgroup driver, so the one in the kubelet's config does no harm.
func joinThroughPowerCuts(t *testing.T, lab *harness.Lab, cp, vm *harness.Host) {
	join := joinPatched(cp, vm, "cgroupDriver: cgroupfs")
	cutPowerDuring(t, vm, join, kubeletHasKeys)
	t.Log(vm.Run("ls", "-lL", "/var/lib/kubelet/pki", "/etc/kubernetes"))
	t.Log(vm.Run(join...))

	powerCycle(vm)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, vm)
	wantContains(t, vm.Shell("cat /proc/swaps /var/lib/kubelet/config.yaml; ls /sys/fs/cgroup"), "/swap ", "cgroupDriver: cgroupfs", "kubepods.slice")
	wantLimitsInCgroupV2(t, cp, vm)
	lab.CheckPodTraffic(cp, vm, cp)
}

// containerd 1.6 cannot tell the kubelet its cgroup driver, so the two must be given the same.
func TestKernelWithAnOldRuntime(t *testing.T) {
	lab := harness.New(t)
	cp := lab.Host("cp1")
	initCluster(cp, "slipway", "")
	vm := lab.Host("w1", harness.VM(), harness.DebianRuntime())
	vm.Run("sysctl", "net.ipv4.ip_forward=1")
	setDriver := func(systemd bool) {
		vm.Shell(fmt.Sprintf("sed -i 's/SystemdCgroup = .*/SystemdCgroup = %t/' /etc/containerd/config.toml; systemctl restart containerd", systemd))
	}

	faultNamed(t, "the kubelet on cgroupfs", vm.Try(joinPatched(cp, vm, "cgroupDriver: cgroupfs")...), "[CgroupDriver]", "set cgroupDriver: systemd")
	// Under cgroup v1 this pair gets only a warning.
	setDriver(false)
	join := joinArgs(cp, "slipway", "slipway")
	faultNamed(t, "containerd on cgroupfs", vm.Try(join...), "[CgroupDriver]", "SystemdCgroup = true")

	setDriver(true)
	vm.Run(join...)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, vm)
	wantLimitsInCgroupV2(t, cp, vm)
}
