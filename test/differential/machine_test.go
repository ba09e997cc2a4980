//go:build e2e && linux

package differential

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	hostname = "node1"
	// Every namespace has these addresses, on a link that leads nowhere.
	nodeIPv4, nodeIPv6, balancerIP = "192.0.2.10", "2001:db8::10", "192.0.2.100"

	links = `link set lo up
link add eth0 type veth peer name nowhere
address add ` + nodeIPv4 + `/24 dev eth0
address add ` + balancerIP + `/24 dev eth0
address add ` + nodeIPv6 + `/64 dev eth0 nodad
link set eth0 up
link set nowhere up
route add default via 192.0.2.1
`

	// The kubelet's unit is always there and running. systemd-resolved runs when its folder exists.
	systemctl = `#!/bin/sh
case "$*" in
*systemd-resolved*) test -d /run/systemd/resolve && echo active || { echo inactive; exit 3; } ;;
show*) printf '%s\n' LoadState=loaded ActiveState=active SubState=running UnitFileState=enabled NeedDaemonReload=no ;;
is-active*) echo active ;;
esac
`
)

// namespace is one thread with private mount, network and UTS namespaces. What it starts is inside them.
// The rest of the test never sees its mounts, so removing a root cannot reach through them.
type namespace chan func()

func newNamespace() (namespace, error) {
	ns := make(namespace)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		for job := range ns {
			job()
		}
	}()
	return ns, ns.do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS); err != nil {
			return fmt.Errorf("make namespaces (these tests need root): %w", err)
		}
		if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Sethostname([]byte(hostname))); err != nil {
			return err
		}
		ip := exec.Command("ip", "-batch", "-")
		ip.Stdin = strings.NewReader(links)
		if output, err := ip.CombinedOutput(); err != nil {
			return fmt.Errorf("set up links: %w: %s", err, output)
		}
		return nil
	})
}

func (ns namespace) do(job func() error) error {
	result := make(chan error)
	ns <- func() { result <- job() }
	return <-result
}

func (ns namespace) dial(_ context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.do(func() error {
		conn, err = net.Dial(network, address)
		return err
	})
	return conn, err
}

// machine is a throw-away root in which one tool runs.
type machine struct {
	ns      namespace
	root    string
	program string
}

// newMachine installs a binary under a name. Apart from that, the root holds only the machine's programs, read-only.
func newMachine(t *testing.T, binary, name string) *machine {
	t.Helper()
	root := t.TempDir()
	ns, err := newNamespace()
	t.Cleanup(func() { close(ns) })
	must(t, err)
	m := &machine{ns: ns, root: root, program: "/opt/" + name}
	m.write(t, map[string]string{
		m.program: "", "/dev/null": "", "/opt/systemctl": systemctl, "/proc/": "", "/tmp/": "", "/var/lib/": "",
		"/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/etc/group": "root:x:0:\n", "/etc/login.defs": "",
		"/etc/hosts": "127.0.0.1 localhost\n" + balancerIP + " api.example.com\n",
	})
	must(t, os.Chmod(m.path("/opt/systemctl"), 0o755))
	binds := map[string]string{m.program: binary, "/dev/null": "/dev/null"}
	for _, dir := range []string{"/bin", "/lib", "/lib64", "/usr"} {
		if _, err := os.Stat(dir); err == nil {
			m.write(t, map[string]string{dir + "/": ""})
			binds[dir] = dir
		}
	}
	must(t, ns.do(func() error {
		errs := []error{unix.Mount("proc", m.path("/proc"), "proc", unix.MS_RDONLY, "")}
		for target, source := range binds {
			errs = append(errs,
				unix.Mount(source, m.path(target), "", unix.MS_BIND, ""),
				unix.Mount("", m.path(target), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		}
		// As on an ordinary host, the folder of FlexVolume plugins can be made. Otherwise slipway leaves its mount out.
		errs = append(errs, unix.Mount("tmpfs", m.path("/usr/libexec"), "tmpfs", 0, ""))
		return errors.Join(errs...)
	}))
	return m
}

func (m *machine) path(inside string) string { return filepath.Join(m.root, inside) }

// write makes files, and a folder for each name that ends in a slash.
func (m *machine) write(t *testing.T, files map[string]string) {
	t.Helper()
	for name, content := range files {
		must(t, os.MkdirAll(m.path(filepath.Dir(name)), 0o755))
		if !strings.HasSuffix(name, "/") {
			must(t, os.WriteFile(m.path(name), []byte(content), 0o644))
		}
	}
}

// run returns the tool's standard output.
func (m *machine) run(ctx context.Context, env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, m.program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &stdout, &stderr
	cmd.Env = append([]string{"PATH=/opt", "HOME=/root"}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: m.root, Pdeathsig: syscall.SIGKILL}
	err := m.ns.do(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", m.program, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
