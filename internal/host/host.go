// Package host reads and changes the machine that slipway runs on: its facts, services, mounts and accounts.
package host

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
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// PrivilegeCheck is the name of the finding that Privileged returns.
const PrivilegeCheck = "IsPrivilegedUser"

// Hostname is the machine's name in lower case, as the kubelet registers it.
func Hostname() (string, error) {
	name, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("read the host name: %w", err)
	}
	return strings.ToLower(strings.TrimSpace(name)), nil
}

// DefaultAddresses are the global addresses of the interfaces that hold the default routes.
// A family that has none gets the zero Addr.
func DefaultAddresses() (ipv4, ipv6 netip.Addr) {
	// The library falls back to the other family, which is not what was asked for.
	if addr := defaultAddress(net.IPv4zero); addr.Is4() {
		ipv4 = addr
	}
	if addr := defaultAddress(net.IPv6unspecified); addr.Is6() {
		ipv6 = addr
	}
	return ipv4, ipv6
}

// HasAddress reports whether one of the host's interfaces has an IP address.
func HasAddress(address string) bool {
	assigned, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(assigned, func(one net.Addr) bool {
		network, ok := one.(*net.IPNet)
		return ok && network.IP.Equal(net.ParseIP(address))
	})
}

func defaultAddress(family net.IP) netip.Addr {
	ip, err := utilnet.ResolveBindAddress(family)
	if err != nil {
		return netip.Addr{}
	}
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// KubeletVersion asks the kubelet on the PATH, and returns a version such as "v1.34.3".
// The error wraps exec.ErrNotFound when there is no kubelet.
func KubeletVersion(ctx context.Context) (string, error) { return versionOfKubelet(ctx, "kubelet") }

// RunningKubeletVersion is that of the kubelet's process, whose file may have been replaced since it started.
func RunningKubeletVersion(ctx context.Context) (string, error) {
	process, err := FindProcess(ctx, "kubelet")
	if err != nil {
		return "", err
	}
	return versionOfKubelet(ctx, process.Program)
}

func versionOfKubelet(ctx context.Context, program string) (string, error) {
	out, err := run(ctx, program, "--version")
	if err != nil {
		return "", err
	}
	_, version, _ := strings.Cut(out, "Kubernetes ")
	words := strings.Fields(version)
	if len(words) == 0 {
		return "", fmt.Errorf("`kubelet --version` printed %q, which holds no version", out)
	}
	return "v" + strings.TrimPrefix(words[0], "v"), nil
}

// ProxyEnv returns this process's non-empty *_proxy variables, in any case, sorted by name.
func ProxyEnv() []corev1.EnvVar {
	var vars []corev1.EnvVar
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if value != "" && strings.HasSuffix(strings.ToLower(name), "_proxy") {
			vars = append(vars, corev1.EnvVar{Name: name, Value: value})
		}
	}
	slices.SortFunc(vars, func(a, b corev1.EnvVar) int { return strings.Compare(a.Name, b.Name) })
	return vars
}

// Run returns a program's standard output, without the space around it.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	return run(ctx, name, args...)
}

// run returns a command's standard output, even when it fails. The error carries what the command said.
func run(ctx context.Context, name string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// An init script may leave a daemon behind that holds the pipes open.
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	out := strings.TrimSpace(stdout.String())
	if err == nil || (cmd.ProcessState != nil && cmd.ProcessState.Success()) {
		return out, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	err = fmt.Errorf("`%s`: %w", strings.Join(cmd.Args, " "), err)
	if said := strings.Fields(stderr.String() + " " + out); len(said) > 0 {
		err = fmt.Errorf("%w: %s", err, strings.Join(said, " "))
	}
	return out, err
}

// Exists reports whether something is at path, even if it cannot be read.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
