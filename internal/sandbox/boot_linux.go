package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// bootOrders tell a host's first process what to become.
type bootOrders struct {
	Hostname string
	Init     string
}

// becomeInit runs as process 1 of a host's new namespaces, in the host's folder.
// It lays out the file systems and is replaced by the service manager.
func becomeInit(orders bootOrders) error {
	// Only now is the process in the cgroups that the host shall see as its roots.
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	unix.Umask(0)
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.disk()
	m.kernelFileSystems()
	m.devices()
	m.kernelSettings()
	m.cgroups()
	m.do(func() error { return unix.Sethostname([]byte(orders.Hostname)) })
	m.do(func() error { return os.Chdir(rootDir) })
	m.do(func() error { return unix.PivotRoot(".", ".") })
	m.do(func() error { return unix.Unmount(".", unix.MNT_DETACH) })
	m.do(func() error { return os.Chdir("/") })
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	if m.err != nil {
		return m.err
	}
	unix.Umask(0o022)
	return unix.Exec(orders.Init, []string{orders.Init}, []string{"container=slipway", hostPath})
}

// mounter does nothing more after its first failure.
type mounter struct{ err error }

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}

func (m *mounter) mount(source, target, kind string, flags uintptr, options string) {
	m.do(func() error {
		if !exists(target) {
			if err := os.MkdirAll(target, 0o755); err != nil {
				return err
			}
		}
		if err := unix.Mount(source, target, kind, flags, options); err != nil {
			return fmt.Errorf("mounting %s at %s: %w", source, target, err)
		}
		return nil
	})
}

func (m *mounter) link(target, path string) { m.do(func() error { return os.Symlink(target, path) }) }

func (m *mounter) disk() {
	// A volatile overlay skips fsync, which etcd would otherwise wait for. Nothing is lost when a host's
	// power is cut, as the machine's page cache lives on. The mark that it leaves bars the next mount.
	m.do(func() error { return os.RemoveAll(workDir + "/work/incompat") })
	m.do(func() error {
		layers := fmt.Sprintf("lowerdir=%s:%s,upperdir=%s,workdir=%s", layerDir, baseLink, upperDir, workDir)
		err := unix.Mount("overlay", rootDir, "overlay", 0, layers+",volatile")
		if errors.Is(err, unix.EINVAL) { // before Linux 5.10
			err = unix.Mount("overlay", rootDir, "overlay", 0, layers)
		}
		return os.NewSyscallError("mounting the root overlay", err)
	})
	// containerd's overlays cannot be written on top of another.
	m.mount(containerdDir, rootDir+"/var/lib/containerd", "", unix.MS_BIND, "")
}

func (m *mounter) kernelFileSystems() {
	m.mount("tmpfs", rootDir+"/run", "tmpfs", 0, "mode=755")
	m.mount("proc", rootDir+"/proc", "proc", 0, "")
	m.mount("sysfs", rootDir+"/sys", "sysfs", unix.MS_RDONLY, "")
}

func (m *mounter) devices() {
	const dev = rootDir + "/dev/"
	m.mount("tmpfs", dev, "tmpfs", 0, "mode=755")
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7), "random": unix.Mkdev(1, 8),
		"urandom": unix.Mkdev(1, 9), "kmsg": unix.Mkdev(1, 11), "tty": unix.Mkdev(5, 0),
	} {
		m.do(func() error { return unix.Mknod(dev+name, unix.S_IFCHR|0o666, int(number)) })
	}
	m.mount("devpts", dev+"pts", "devpts", 0, "newinstance,ptmxmode=666")
	m.mount("tmpfs", dev+"shm", "tmpfs", 0, "mode=1777")
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		m.link(target, dev+name)
	}
}

// kernelSettings leaves only the network's settings writable, as only those are the host's own.
// The kubelet insists on six machine-wide ones, so it is shown private files that hold what it wants. Each boot has an ID of its own.
func (m *mounter) kernelSettings() {
	const sys = rootDir + "/proc/sys/"
	m.mount(sys+"net", sys+"net", "", unix.MS_BIND, "")
	m.mount(sys, sys, "", unix.MS_BIND|unix.MS_REC, "")
	m.mount("", sys, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	for setting, value := range map[string]string{
		"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
		"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000", "kernel/random/boot_id": string(uuid.NewUUID()),
	} {
		standIn := filepath.Join(rootDir, "run/sysctl", setting)
		m.do(func() error { return writeFile(standIn, value+"\n", 0o644) })
		m.mount(standIn, sys+setting, "", unix.MS_BIND, "")
	}
}

func (m *mounter) cgroups() {
	const root = rootDir + cgroupRoot + "/"
	if isCgroupV2(cgroupRoot) {
		m.mount("cgroup2", root, "cgroup2", 0, "")
		return
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	m.do(func() error { return err })
	m.mount("tmpfs", root, "tmpfs", 0, "mode=755")
	for _, h := range parseHierarchies(string(membership)) {
		switch {
		case !exists(filepath.Join(cgroupRoot, h.folder())):
			// The host has no cgroup of its own in a hierarchy that the machine does not show.
		case h.controllers == "":
			m.mount("cgroup2", root+h.folder(), "cgroup2", 0, "")
		case strings.HasPrefix(h.controllers, "name="):
			m.mount("cgroup", root+h.folder(), "cgroup", 0, "none,"+h.controllers)
		default:
			m.mount("cgroup", root+h.folder(), "cgroup", 0, h.controllers)
			for controller := range strings.SplitSeq(h.controllers, ",") {
				if controller != h.controllers {
					m.link(h.folder(), root+controller)
				}
			}
		}
	}
}
