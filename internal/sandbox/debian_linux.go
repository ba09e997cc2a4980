package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	debianSuite    = "bookworm"
	debianPackages = "systemd,systemd-sysv,dbus,openrc,containerd,runc,containernetworking-plugins," +
		"iptables,nftables,iproute2,conntrack,ethtool,procps,util-linux,mount,kmod," +
		"ca-certificates,curl,openssl,openssh-server,sudo,busybox-static"
	// forgetIdentity removes what two hosts must not share.
	forgetIdentity = `--customize-hook=rm -f "$1"/etc/ssh/ssh_host_* "$1"/var/lib/dbus/machine-id`
)

// Debian is a root file system that takes the place of the one which hosts usually share.
type Debian struct {
	// Name is part of its folder's name in the cache.
	Name  string
	Suite string
	// Arch is empty for the machine's own. The packages of another are only unpacked, as their scripts cannot run here.
	Arch     string
	Packages []string
	// Script is run by the machine's sh, in the folder, once the packages are in it.
	Script string
}

func (s *Sandbox) baseFor(ctx context.Context, software Software) (string, error) {
	if software.Debian != nil {
		return s.Build(ctx, *software.Debian)
	}
	return s.rootFileSystem(ctx)
}

// rootFileSystem returns the Debian that all hosts share.
func (s *Sandbox) rootFileSystem(ctx context.Context) (string, error) {
	return cached(ctx, s.cacheDir, "debian", debianSuite+" "+debianPackages, func(dir string) error {
		s.report("Building the hosts' Debian file system (once, a minute or two)")
		return bootstrap(ctx, debianSuite, dir, "--variant=minbase", "--include="+debianPackages, forgetIdentity)
	})
}

// Build returns the folder in the cache that holds such a Debian.
func (s *Sandbox) Build(ctx context.Context, debian Debian) (string, error) {
	return cached(ctx, s.cacheDir, debian.Name, fmt.Sprintf("%q", debian), func(dir string) error {
		s.report("Building the file system %s (once, a minute or two)", debian.Name)
		options := []string{"--variant=minbase", forgetIdentity}
		if debian.Arch != "" {
			options = []string{"--variant=extract", "--architectures=" + debian.Arch, "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr"}
		}
		options = append(options, "--include="+strings.Join(debian.Packages, ","))
		if err := bootstrap(ctx, debian.Suite, dir, options...); err != nil {
			return err
		}
		script := exec.CommandContext(ctx, "sh", "-euc", debian.Script)
		script.Dir = dir
		return runApart(ctx, script)
	})
}

// bootstrap fills a folder with Debian's packages, as mmdebstrap's options say.
func bootstrap(ctx context.Context, suite, dir string, options ...string) error {
	if err := needProgram("mmdebstrap", "to build the hosts' file system"); err != nil {
		return err
	}
	args := slices.Concat(options, []string{"--mode=root", "--format=directory", suite, dir}, debianMirror("/etc", suite))
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	// A kernel's package would make an initramfs, which no host uses.
	cmd.Env = append(os.Environ(), "INITRD=No")
	return runApart(ctx, cmd)
}

// runApart gives a program namespaces of its own, so that its mounts and children end with it however it ends.
func runApart(ctx context.Context, cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // Pdeathsig watches the thread
	defer runtime.UnlockOSThread()
	if err := run(cmd); ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}

var aptAddress = regexp.MustCompile(`(?m)^(?:URIs:|deb(?:\s+\[.*?\])?)\s+(\S+://\S+)`)

// debianMirror is mmdebstrap's argument for the machine's own apt sources. It is empty unless they are Debian's.
func debianMirror(etc, suite string) []string {
	release, _ := os.ReadFile(filepath.Join(etc, "os-release"))
	if !strings.Contains("\n"+string(release), "\nID=debian\n") {
		return nil
	}
	for _, name := range []string{"apt/sources.list.d/debian.sources", "apt/sources.list"} {
		path := filepath.Join(etc, name)
		sources, _ := os.ReadFile(path)
		first := aptAddress.FindSubmatch(sources)
		if first == nil {
			continue
		}
		if strings.Contains(string(release), "VERSION_CODENAME="+suite) {
			return []string{path}
		}
		return []string{string(first[1])}
	}
	return nil
}
