//go:build e2e && long && linux

package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/test/harness"
)

// copyCache fills the cache $0 with Debian from the cache $1, and with the bundle $2. The sandbox knows a bundle's
// files by their times, of which a VM's disk keeps whole seconds.
const copyCache = `
mkdir -p "$0/host-parts" "$0/$(dirname "${2#"$1"}")"
cp --archive --link "$1"/host-parts/debian-v* "$0/host-parts"
cp --archive "$2" "$0/${2#"$1"}"
find "$0/bundles" -type f -exec touch --date=@1000000000 {} +`

// filledCache returns a cache with all that `sandbox up` needs with these flags, and nothing else.
func filledCache(t *testing.T, lab *harness.Lab, flags []string) string {
	t.Helper()
	lab.Host("first", harness.Bare()).Destroy() // so that the machine's cache has Debian
	cache, err := os.MkdirTemp(bundle.DefaultCacheDir(), "for-vm")
	if err != nil {
		t.Fatal(err)
	}
	sandbox := func(args ...string) {
		cmd := exec.Command(harness.Binary(t), append([]string{"sandbox"}, args...)...)
		cmd.Env = append(os.Environ(), "SLIPWAY_CACHE="+cache)
		harness.Start(t, cmd).Succeed()
	}
	t.Cleanup(func() { _ = os.RemoveAll(cache) })
	runIn(t, "", "sh", "-ec", copyCache, cache, bundle.DefaultCacheDir(), lab.Bundle(harness.DefaultVersion()).Dir)
	sandbox(slices.Concat([]string{"up", "--bare"}, flags)...)
	sandbox("down")
	return cache
}

func TestKernelUnderASandbox(t *testing.T) {
	lab := harness.New(t)
	flags := []string{"--workers=0", "--source=packages", "--kubernetes-version=" + harness.DefaultVersion()}
	vm := lab.Host("machine", harness.VM(), harness.Bare(),
		harness.Carrying(filledCache(t, lab, flags), "/root/.cache/slipway"), harness.Carrying(harness.Binary(t), "/usr/bin/slipway"))
	sandbox := func(args ...string) string {
		t.Helper()
		return vm.Run(append([]string{"slipway", "sandbox"}, args...)...)
	}
	const traces = "find /sys/fs/cgroup -name 'slipway-*' -prune; systemctl list-units --all --quiet 'slipway-*'"

	wantContains(t, sandbox(append([]string{"up"}, flags...)...), " Ready ", "export KUBECONFIG=")
	wantContains(t, vm.Shell(traces), "/machine.slice/slipway-cp1-", "/machine.slice/slipway-switch-")
	wantContains(t, sandbox("exec", "cp1", "cat", "/sys/fs/cgroup/kubepods.slice/cgroup.controllers"), "cpuset", "memory", "pids")
	if vm.Exists("/sys/fs/cgroup/kubepods.slice") {
		t.Error("the host's pods are outside its cgroup")
	}

	sandbox("stop")
	sandbox("start")
	wantContains(t, sandbox("exec", "cp1", "systemctl", "is-active", "containerd"), "active")
	sandbox("down")
	if left := strings.TrimSpace(vm.Shell(traces)); left != "" {
		t.Errorf("down left:\n%s", left)
	}
}
