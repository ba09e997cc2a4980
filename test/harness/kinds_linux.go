package harness

import (
	_ "embed"
	"maps"
	"slices"
	"strings"

	"slipway/internal/sandbox"
)

// Kind is a host as people have them. It has sshd, and no kubelet, slipway or images.
type Kind string

// These kinds are VMs, whose file systems have nothing that the sandbox needs.
const (
	// Minimal is Debian 12 as a small cloud image has it: no iptables, no nft and no container runtime.
	Minimal Kind = "minimal"
	// Debian13 is the same with Debian 13 and its kernel, and with sudo-rs.
	Debian13 Kind = "debian13"
	// RHELLike is Debian 12 made to behave as RHEL does. SELinux enforces, firewalld runs, sudo's path is short and /var is noexec.
	// br_netfilter and the xt modules are missing until `dnf install kernel-modules-extra`.
	RHELLike Kind = "rhel-like"
	// UFW is Debian 12 with ufw on, and `ufw limit` for SSH.
	UFW Kind = "ufw"
	// ARM64 is Minimal on an emulated arm64 machine. Its package scripts were never run, so only root can log in.
	ARM64 Kind = "arm64"
)

// These kinds are namespaces, like other hosts.
const (
	// DebianContainerd has Debian's containerd 1.6, runc and CNI plugins, and the config that they come with.
	DebianContainerd Kind = "debian-containerd"
	// DockerContainerd has a recent containerd and runc, and the config of Docker's package, which disables CRI.
	DockerContainerd Kind = "docker-containerd"
	// ReadOnlyUsr is laid out as Flatcar is: /usr is read-only, and its containerd reads a config below /usr/share.
	ReadOnlyUsr Kind = "read-only-usr"
	// Firewalls has firewalld and ufw, both switched off, and no container runtime.
	Firewalls Kind = "firewalls"
)

// OfKind makes the host one of those kinds.
func OfKind(kind Kind) Option {
	return func(o *hostOptions) {
		o.kind, o.bare, o.ssh = kind, true, true
		o.vm = o.vm || kind.image() != nil && kind != Firewalls
	}
}

var (
	//go:embed kinds/any.sh
	anyScript string
	//go:embed kinds/debian13.sh
	debian13Script string
	//go:embed kinds/rhel.sh
	rhelScript string
	//go:embed kinds/ufw.sh
	ufwScript string
	//go:embed kinds/unpacked.sh
	unpackedScript string
)

// image is nil for a kind that shares the sandbox's file system.
func (k Kind) image() *sandbox.Debian {
	small := []string{"systemd", "systemd-sysv", "dbus", "udev", "kmod", "procps", "iproute2", "ca-certificates", "openssh-server", "busybox-static"}
	debian12 := func(script string, more ...string) *sandbox.Debian {
		packages := slices.Concat(small, []string{kernelPackage, "sudo"}, more)
		return &sandbox.Debian{Name: string(k), Suite: "bookworm", Packages: packages, Script: anyScript + script}
	}
	switch k {
	case Minimal:
		return debian12("")
	case Debian13:
		return &sandbox.Debian{Name: string(k), Suite: "trixie", Packages: append(small, kernelPackage, "sudo-rs"), Script: anyScript + debian13Script}
	case RHELLike:
		return debian12(rhelScript, "selinux-policy-default", "policycoreutils", "firewalld", "netbase", "rpm", "dnf", "createrepo-c")
	case UFW:
		return debian12(ufwScript, "ufw")
	case Firewalls:
		script := "rm etc/systemd/system/multi-user.target.wants/firewalld.service\n"
		return &sandbox.Debian{Name: string(k), Suite: "bookworm", Packages: append(small, "sudo", "firewalld", "ufw"), Script: script}
	case ARM64:
		packages := slices.Concat(small, []string{"linux-image-cloud-arm64", "?essential", "mount", "mawk"})
		return &sandbox.Debian{Name: string(k), Suite: "bookworm", Arch: "arm64", Packages: packages, Script: unpackedScript + anyScript}
	default:
		return nil
	}
}

// Each config ends with the one setting without which no pod starts in a sandbox.
const (
	debianConfig = `version = 2

[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    restrict_oom_score_adj = true
    [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = "/usr/lib/cni"
      conf_dir = "/etc/cni/net.d"
  [plugins."io.containerd.internal.v1.opt"]
    path = "/var/lib/containerd/opt"
`
	dockerConfig = `disabled_plugins = ["cri"]

#root = "/var/lib/containerd"

[plugins.cri]
  restrict_oom_score_adj = true
`
	flatcarConfig = `version = 2

[plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
`
)

const (
	flatcarUnit = `[Service]
Environment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml
ExecStart=
ExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}
`
	readOnlyUsrUnit = `[Unit]
DefaultDependencies=no
Before=sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/mount --bind -o ro /usr /usr
`
	needsReadOnlyUsr = "[Unit]\nRequires=read-only-usr.service\n"
)

// software changes a bare host into this kind. The runtime maps paths to the bundle's containerd, runc and CNI plugins.
func (k Kind) software(bare sandbox.Software, runtime map[string]string) sandbox.Software {
	const config, plugins = "/etc/containerd/config.toml", "/usr/lib/cni"
	runtime = maps.Clone(runtime)
	maps.DeleteFunc(runtime, func(path, _ string) bool { return strings.HasPrefix(path, plugins) })
	switch k {
	case DebianContainerd:
		bare.KeepsRuntime = true
		bare.Files = map[string]string{config: debianConfig}
	case DockerContainerd:
		bare.KeepsRuntime, bare.Runtime = true, runtime
		bare.Files = map[string]string{config: dockerConfig}
		bare.Without = []string{plugins, "/etc/cni"}
	case ReadOnlyUsr:
		bare.KeepsRuntime, bare.Runtime = true, runtime
		bare.Files = map[string]string{
			"/usr/share/containerd/config.toml":                       flatcarConfig,
			"/usr/lib/modules/.keep":                                  "", // kube-proxy mounts the folder, which every real host has
			"/usr/lib/systemd/system/containerd.service.d/10-os.conf": flatcarUnit,
			"/etc/systemd/system/read-only-usr.service":               readOnlyUsrUnit,
			"/etc/systemd/system/sysinit.target.d/usr.conf":           needsReadOnlyUsr,
		}
		bare.Without = []string{plugins, "/etc/cni", "/etc/containerd"}
	default:
		bare.Debian = k.image()
	}
	return bare
}
