package sandbox

// serviceManager is what differs between a systemd host and an OpenRC one.
type serviceManager struct {
	init string
	// started is a shell line that succeeds once the boot is over.
	started string
	// files is its folder among the embedded files, which goes over the host's /etc.
	files string
	// links maps paths below /etc to their targets.
	links map[string]string
	// removed are the paths of Debian that the host must not have.
	removed       []string
	systemdCgroup bool
}

func (h *Host) serviceManager() serviceManager {
	if h.OpenRC {
		return openRC()
	}
	return systemd()
}

func systemd() serviceManager {
	manager := serviceManager{
		init:          "/lib/systemd/systemd",
		started:       `test -S /run/systemd/private && systemctl is-system-running --wait | grep -Eq 'running|degraded'`,
		files:         "files/systemd",
		links:         map[string]string{"systemd/system/multi-user.target.wants/kubelet.service": "../kubelet.service"},
		removed:       []string{sshAtBoot, "usr/sbin/openrc", "usr/sbin/rc-service"},
		systemdCgroup: true,
	}
	// The first two rows reach into the machine's kernel, and the others only cost time.
	for _, unit := range []string{
		"systemd-sysctl.service", "systemd-modules-load.service", "systemd-binfmt.service", "systemd-pstore.service",
		"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount", "sys-fs-fuse-connections.mount",
		"getty.target", "timers.target", "systemd-logind.service", "e2scrub_reap.service", "ldconfig.service",
		"systemd-journal-catalog-update.service",
	} {
		manager.links["systemd/system/"+unit] = "/dev/null"
	}
	return manager
}

func openRC() serviceManager {
	manager := serviceManager{
		init:    "/sbin/openrc-init",
		started: `grep -qx default /run/openrc/softlevel && ! pgrep -x openrc`,
		files:   "files/openrc",
		links:   map[string]string{"runlevels/default/containerd": "/etc/init.d/containerd", "runlevels/default/kubelet": "/etc/init.d/kubelet"},
		removed: []string{"usr/bin/systemctl", "usr/bin/journalctl", "etc/runlevels/default/dbus", "etc/runlevels/default/ssh"},
	}
	// These would set the machine's clock and kernel.
	for _, service := range []string{"cgroups", "hwclock.sh", "kmod", "procps"} {
		manager.removed = append(manager.removed, "etc/init.d/"+service, "etc/runlevels/sysinit/"+service)
	}
	return manager
}
