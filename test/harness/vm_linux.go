package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway/internal/sandbox"
	"slipway/internal/shell"
)

// VMPatience is long enough for any one wait on a VM, which is 10 to 20 times slower than the machine.
const VMPatience = 10 * time.Minute

// VM gives the host Debian's kernel, under QEMU's emulation: cgroup v2, and modules, settings, swap and a clock
// of its own. Its Stop loses what was not flushed. Its programs run through ssh, so that is what a signal reaches.
// It is for systemd hosts, on amd64.
func VM() Option { return func(o *hostOptions) { o.vm, o.ssh = true, true } }

// Carrying puts a file or folder of the machine on a VM's disk, which is far quicker than Upload.
// Times lose their fractions of a second.
func Carrying(source, path string) Option { return func(o *hostOptions) { o.carried[path] = source } }

// vm has the files, the port and the addresses of a sandbox host that is never booted.
type vm struct {
	lab  *Lab
	host *sandbox.Host
	// dir holds its disk, its initramfs and the socket of its SSH connection.
	dir, kernel string
	kind        Kind
	// qemu and connection are nil while it has no power.
	qemu, connection *Process
}

// emulate makes a new host a VM, and boots it.
func (l *Lab) emulate(host *Host, chosen hostOptions) {
	l.t.Helper()
	// In the sandbox's folder, where the next lab removes what a killed run leaves.
	machine := &vm{lab: l, host: host.host, kind: chosen.kind, dir: filepath.Join(l.sandbox.Dir(), "vms", host.Name)}
	must(l.t, machine.makeDisk(chosen))
	host.body, l.vms = machine, append(l.vms, host)
	host.Boot()
}

func (h *Host) emulated() bool {
	_, is := h.body.(*vm)
	return is
}

func (v *vm) path(name string) string { return filepath.Join(v.dir, name) }

// kernelArguments spare the emulator work: a clock that is read from a device, and code that it has to
// translate again at each new address.
const kernelArguments = "quiet panic=-1 mitigations=off init_on_alloc=0 audit=0 tsc=reliable norandmaps preempt=none net.ifnames=0"

func (v *vm) emulator(tap string, address net.HardwareAddr) *exec.Cmd {
	program, machine, arguments := "qemu-system-x86_64", []string{"-cpu", "Nehalem"}, kernelArguments+" console=ttyS0"
	switch v.kind {
	case ARM64:
		program, machine, arguments = "qemu-system-aarch64", []string{"-machine", "virt", "-cpu", "cortex-a72"}, kernelArguments+" console=ttyAMA0"
	case RHELLike:
		arguments += " security=selinux audit=1"
	default:
	}
	return exec.Command(program, append(machine, "-accel", "tcg,thread=multi", "-smp", "2", "-m", "4096",
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-kernel", v.kernel, "-initrd", v.path(initramfsName), "-append", arguments,
		// Only QEMU is ever killed, so the machine's page cache is as lasting as a disk.
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+v.path(diskName), "-device", "virtio-rng-pci",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+tap, "-device", "virtio-net-pci,netdev=net,romfile=,mac="+address.String())...)
}

// Running is false after a reboot too, as that ends QEMU.
func (v *vm) Running() bool { return v.qemu != nil && !v.qemu.Ended() }

func (v *vm) Boot(ctx context.Context) error {
	if v.qemu != nil {
		return nil
	}
	tap, address, err := v.host.PlugInTap()
	if err != nil {
		return err
	}
	began := time.Now()
	qemu := v.lab.Start(v.emulator(tap, address))
	v.qemu = qemu
	pause := time.Second
	if v.kind == UFW {
		pause = 10 * time.Second // or ufw's limit would refuse every try
	}
	for deadline := began.Add(VMPatience); ; time.Sleep(pause) {
		_, err := v.output(ctx, nil, "sh", "-c", "systemctl is-system-running --wait | grep -Eq 'running|degraded'")
		if err == nil {
			break
		}
		if qemu.Ended() || time.Now().After(deadline) {
			return fmt.Errorf("%s did not boot: %w\n%s", v.host.Name, err, qemu.Output())
		}
	}
	// Later commands share this connection, and are spared the key exchange.
	v.connection = v.lab.Start(v.ssh([]string{"-M", "-N"}))
	v.lab.t.Logf("%5.1fs booting %s", time.Since(began).Seconds(), v.host.Name)
	v.lab.t.Cleanup(func() {
		if v.lab.t.Failed() && !qemu.Ended() {
			v.log()
		}
	})
	return nil
}

func (v *vm) Stop() error {
	for _, process := range []*Process{v.qemu, v.connection} {
		if process != nil {
			process.Kill()
		}
	}
	v.qemu, v.connection = nil, nil
	return errors.Join(os.RemoveAll(v.path(socketName)), v.host.Stop())
}

const socketName = "ssh"

func (v *vm) ssh(options []string, command ...string) *exec.Cmd {
	client := v.lab.SSH()
	cmd := exec.Command("ssh", slices.Concat(options, []string{
		"-F", "none", "-i", client.KeyPath, "-S", socketName, "-o", "UserKnownHostsFile=" + client.KnownHosts, "-o", "BatchMode=yes",
		"-o", "IdentityAgent=none", "-o", "KexAlgorithms=curve25519-sha256", "-o", "ConnectTimeout=60", "root@" + v.host.IP().String(),
	}, command)...)
	cmd.Dir = v.dir // a socket's path must be short
	return cmd
}

func (v *vm) command(args []string) (*exec.Cmd, func() error) {
	cmd := v.ssh(nil, "exec env -- "+shell.Quote(args...))
	return cmd, func() error { return v.lab.sandbox.StartInNetwork(cmd) }
}

func (v *vm) output(ctx context.Context, input []byte, args ...string) (string, error) {
	var output strings.Builder
	cmd, begin := v.command(args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &output, &output, 2*time.Second
	if err := begin(); err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil {
		return output.String(), fmt.Errorf("%s on %s: %w: %s", args[0], v.host.Name, err, output.String())
	}
	return output.String(), nil
}

// WriteFile flushes the file, so that a power cut loses only what the program under test wrote.
func (v *vm) WriteFile(path string, content []byte, mode fs.FileMode) error {
	_, err := v.output(context.Background(), content, "sh", "-c", `install -D -m "$1" /dev/stdin "$0" && sync "$0"`, path, fmt.Sprintf("%o", mode))
	return err
}

func (v *vm) log() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	logs, err := v.output(ctx, nil, "sh", "-c", logsScript)
	if err != nil {
		logs = err.Error()
	}
	v.lab.t.Logf("===== console and logs of the VM %s\n%s\n%s", v.host.Name, v.qemu.Output(), logs)
}

// configureBridge needs to add no routes, as the VM's default one leads to the switch, which has them all.
func (h *Host) configureBridge(controlPlane *Host) {
	h.t.Helper()
	var prefixes []netip.Prefix
	Eventually(h.t, VMPatience, func() error {
		result := controlPlane.TryKubectl("get", "node", h.Name, "-o", "jsonpath={.spec.podCIDRs[*]}")
		for cidr := range strings.FieldsSeq(result.Stdout) {
			prefixes = append(prefixes, netip.MustParsePrefix(cidr))
		}
		if len(prefixes) == 0 {
			return fmt.Errorf("no pod CIDR: %s", result)
		}
		return nil
	})
	h.WriteFile(sandbox.BridgeConfigFile, string(sandbox.BridgeConfig(prefixes)))
}

// waitReady goes by the boot's ID, which a VM has of its own.
func (h *Host) waitReady(controlPlane *Host) {
	h.t.Helper()
	want := strings.TrimSpace(h.ReadFile("/proc/sys/kernel/random/boot_id")) + " True"
	Eventually(h.t, VMPatience, func() error {
		result := controlPlane.TryKubectl("get", "node", h.Name, "-o", `jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}`)
		if result.Stdout != want {
			return fmt.Errorf("want %q from %s", want, result)
		}
		return nil
	})
}
