//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"slipway/test/harness"
)

// startSandbox runs `slipway sandbox VERB` on the machine, as a user would.
func startSandbox(t *testing.T, name, verb string, args ...string) *harness.Process {
	t.Helper()
	return harness.Start(t, exec.Command(harness.Binary(t), slices.Concat([]string{"sandbox", verb, "--name", name}, args)...))
}

func TestSandbox(t *testing.T) {
	box := harness.Reserve(t)
	before := machineTraces(t)
	sandbox := func(verb string, args ...string) string {
		t.Helper()
		return startSandbox(t, box.Name, verb, args...).Succeed()
	}

	printed := sandbox("up", "--source=packages", "--kubernetes-version="+harness.DefaultVersion())
	if strings.Count(printed, " Ready ") != 2 || !strings.Contains(printed, "export KUBECONFIG=") {
		t.Fatalf("up must end with two Ready nodes and how to use them:\n%s", printed)
	}
	lab, cp := harness.Attach(t, box, "cp1")
	_, worker := harness.Attach(t, box, "w1")
	lab.CheckPodTraffic(cp, cp, worker)

	t.Log("The printed kubeconfig works from the machine")
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, []byte(sandbox("kubeconfig")), 0o600); err != nil {
		t.Fatal(err)
	}
	host, err := box.Host("cp1")
	if err != nil {
		t.Fatal(err)
	}
	checkFromMachine := func() {
		t.Helper()
		nodes := harness.Start(t, exec.Command(host.MachineKubectl(), "--kubeconfig", kubeconfig, "get", "nodes", "-o", "name")).Succeed()
		if nodes != "node/cp1\nnode/w1\n" {
			t.Errorf("nodes seen from the machine: %q", nodes)
		}
	}
	checkFromMachine()

	t.Log("A second up is refused, and harms nothing")
	if again := startSandbox(t, box.Name, "up").Wait(); again.Status != 1 || !strings.Contains(again.Stderr, "already exists") {
		t.Errorf("%s", again)
	}

	t.Log("Hosts rejoin after a power cut")
	sandbox("stop", "w1")
	listed := harness.Start(t, exec.Command(harness.Binary(t), "sandbox", "list")).Succeed()
	if rows := strings.Join(strings.Fields(listed), " "); !strings.Contains(rows, box.Name+" cp1 running") || !strings.Contains(rows, box.Name+" w1 stopped") {
		t.Errorf("list:\n%s", listed)
	}
	sandbox("stop")
	sandbox("start")
	lab.WaitReady(cp, worker)
	checkFromMachine()
	lab.CheckPodTraffic(cp, cp, worker)

	t.Log("Both families of pod addresses are routed between nodes")
	for cidr := range strings.FieldsSeq(cp.Kubectl("get", "node", "w1", "-o", "jsonpath={.spec.podCIDRs[0]} {.spec.podCIDRs[1]}")) {
		gateway, _, err := net.ParseCIDR(cidr)
		if err != nil {
			t.Fatal(err)
		}
		gateway[len(gateway)-1]++
		cp.Run("busybox", "ping", "-c", "1", "-W", "5", gateway.String())
	}

	t.Log("init works again after reset")
	sandbox("stop", "w1")
	sandbox("exec", "cp1", "slipway", "reset", "--force")
	sandbox("exec", "cp1", "slipway", "init", "--config", "cluster.yaml")
	if nodes := cp.Kubectl("get", "nodes", "-o", "name"); nodes != "node/cp1\n" {
		t.Errorf("the new cluster's nodes: %q", nodes)
	}

	if t.Failed() {
		return // with the hosts up, for their logs
	}
	sandbox("down")
	if diff := cmp.Diff(before, machineTraces(t)); diff != "" || box.Exists() {
		t.Errorf("down left something (folder: %t):\n%s", box.Exists(), diff)
	}
}

func TestSandboxBareHosts(t *testing.T) {
	box := harness.Reserve(t)
	startSandbox(t, box.Name, "up", "--bare", "--workers=0", "--source=packages", "--kubernetes-version="+harness.DefaultVersion()).Succeed()
	lab, host := harness.Attach(t, box, "cp1")
	if host.Exists("/etc/kubernetes/admin.conf") {
		t.Error("a bare host has a cluster")
	}

	result := startSandbox(t, box.Name, "exec", "cp1", "sh", "-c", "hostname; echo trouble >&2; exit 7").Wait()
	if result.Status != 7 || result.Stdout != "cp1\n" || result.Stderr != "trouble\n" {
		t.Errorf("exec must pass on the streams and the status: %s", result)
	}
	if result := startSandbox(t, box.Name, "exec", "cp2", "true").Wait(); !strings.Contains(result.Stderr, "name one of: cp1") {
		t.Errorf("%s", result)
	}

	trap := startSandbox(t, box.Name, "exec", "cp1", "sh", "-c", `trap 'exit 9' INT; echo waiting; while :; do sleep 0.1; done`)
	harness.Eventually(t, 30*time.Second, func() error {
		if trap.Output() == "" {
			return errors.New("the program has not started")
		}
		return nil
	})
	trap.Signal(os.Interrupt)
	if result := trap.Wait(); result.Status != 9 {
		t.Errorf("exec must pass on an interrupt: %s", result)
	}

	routes := lab.Start(exec.Command("cat", "/proc/self/net/route")).Succeed()
	if lines := strings.Split(strings.TrimSpace(routes), "\n"); len(lines) != 2 {
		t.Errorf("the switch must have a route to its hosts and no other:\n%s", routes)
	}
	if host.Try("test", "-w", "/proc/sys/vm/swappiness").Status == 0 {
		t.Error("a host may write machine-wide settings")
	}
}

func TestSandboxDownAfterKilledUp(t *testing.T) {
	box := harness.Reserve(t)
	before := machineTraces(t)
	for _, moment := range []struct {
		after string
		delay time.Duration
	}{{"Booting cp1", 0}, {"Booting cp1", 100 * time.Millisecond}, {"Running `slipway init`", time.Second}} {
		up := startSandbox(t, box.Name, "up", "--source=packages", "--kubernetes-version="+harness.DefaultVersion())
		for !strings.Contains(up.Output(), moment.after) {
			select {
			case <-up.Done():
				t.Fatalf("up ended early: %s", up.Wait())
			case <-time.After(time.Millisecond):
			}
		}
		time.Sleep(moment.delay)
		up.Kill()
		if !box.Exists() {
			t.Fatal("the killed up left nothing to clean")
		}
		startSandbox(t, box.Name, "down").Succeed()
		if diff := cmp.Diff(before, machineTraces(t)); diff != "" || box.Exists() {
			t.Fatalf("killed %s after %q, down left something (folder: %t):\n%s", moment.delay, moment.after, box.Exists(), diff)
		}
	}
}

// machineTraces lists all that a sandbox might leave on the machine or change in it.
func machineTraces(t *testing.T) []string {
	t.Helper()
	var traces []string
	read := func(path string) string {
		content, _ := os.ReadFile(path) // a process may end, and a kernel may lack a setting
		return string(content)
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(path), "slipway-") {
			traces = append(traces, "cgroup "+path)
		}
		return nil
	})
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		command := read(process + "/cmdline")
		if strings.HasPrefix(command, "slipway-sandbox-") || command != "" && strings.Contains(read(process+"/cgroup"), "/slipway-") {
			traces = append(traces, fmt.Sprintf("process %s %q", process, command))
		}
	}
	for mount := range strings.Lines(read("/proc/self/mountinfo")) {
		if strings.Contains(mount, "/sandboxes/") {
			traces = append(traces, "mount "+mount)
		}
	}
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range links {
		traces = append(traces, "link "+link.Name)
	}
	for _, setting := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys",
		"kernel/keys/root_maxbytes", "kernel/core_pattern", "kernel/hostname", "fs/file-max", "net/ipv4/ip_forward",
		"net/netfilter/nf_conntrack_max",
	} {
		traces = append(traces, setting+"="+read("/proc/sys/"+setting))
	}
	return traces
}

// A lab stands in for the world outside, so that this test sends nothing beyond the machine.
func TestSandboxWayOut(t *testing.T) {
	lab := harness.New(t)
	server := lab.Host("server")
	server.WriteFile("/srv/index.html", "outside")
	server.Shell("ip address add 198.51.100.10/32 dev eth0; busybox httpd -h /srv")
	lab.Start(exec.Command("ip", "route", "add", "198.51.100.10", "via", server.IP)).Succeed()

	const name = "e2e-inner"
	down := func() { startSandbox(t, name, "down").Succeed() }
	t.Cleanup(down)
	for _, internet := range []bool{false, true} {
		down()
		lab.Start(exec.Command(harness.Binary(t), "sandbox", "up", "--name", name, "--bare", "--workers=0", "--source=packages",
			"--kubernetes-version="+harness.DefaultVersion(), fmt.Sprint("--internet=", internet))).Succeed()
		result := startSandbox(t, name, "exec", "cp1", "curl", "--silent", "--max-time", "10", "http://198.51.100.10/").Wait()
		if reached := result.Stdout == "outside"; reached != internet {
			t.Errorf("with --internet=%t: %s", internet, result)
		}
	}
}
