package harness

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	diskName      = "disk"
	initramfsName = "initramfs"
	kernelPackage = "linux-image-cloud-amd64"
)

// kernel is Debian's package, unpacked.
type kernel struct{ dir, release string }

func kernelIn(dir string) (kernel, error) {
	images, _ := filepath.Glob(filepath.Join(dir, "boot/vmlinuz-*"))
	if len(images) != 1 {
		return kernel{}, fmt.Errorf("want one kernel in %s, got %v", dir, images)
	}
	return kernel{dir: dir, release: strings.TrimPrefix(filepath.Base(images[0]), "vmlinuz-")}, nil
}

// kernel is the one in the kind's own file system, if it has one.
func (l *Lab) kernel(kind Kind) (kernel, error) {
	if image := kind.image(); image != nil {
		dir, err := l.sandbox.Build(l.t.Context(), *image)
		if err != nil {
			return kernel{}, err
		}
		return kernelIn(dir)
	}
	dir, err := l.sandbox.DebianFiles(l.t.Context(), kernelPackage, func(dir string) error {
		unpacked, err := kernelIn(dir)
		if err == nil {
			_, err = tool("depmod", "--basedir", dir, unpacked.release)
		}
		return err
	})
	if err != nil {
		return kernel{}, err
	}
	return kernelIn(dir)
}

// makeDisk copies into an ext4 image all that the sandbox host would have had, and the kernel's modules.
func (v *vm) makeDisk(chosen hostOptions) error {
	linux, err := v.lab.kernel(v.kind)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(v.dir), os.MkdirAll(v.dir, 0o700)); err != nil {
		return err
	}
	v.kernel = filepath.Join(linux.dir, "boot/vmlinuz-"+linux.release)
	carried := maps.Clone(chosen.carried)
	// These keep a sandbox host off the machine's kernel.
	unneeded := []string{"systemd/system/systemd-sysctl.service", "systemd/system/systemd-modules-load.service", "systemd/system/containerd.service.d/sandbox.conf"}
	if chosen.bare {
		unneeded = append(unneeded, "containerd")
	}
	if v.kind.image() != nil {
		unneeded = append(unneeded, "systemd/system/timers.target", "systemd/journald.conf.d")
	} else {
		carried["/boot"], carried["/usr/lib/modules"] = filepath.Join(linux.dir, "boot"), filepath.Join(linux.dir, "lib/modules")
	}
	defer func(began time.Time) {
		v.lab.t.Logf("%5.1fs making the disk of %s", time.Since(began).Seconds(), v.host.Name)
	}(time.Now())
	return v.host.WithDisk(func(root string) error {
		for _, path := range unneeded {
			if err := os.RemoveAll(filepath.Join(root, "etc", path)); err != nil {
				return err
			}
		}
		if store := filepath.Join(root, "var/lib/containerd"); chosen.bare {
			if err := errors.Join(unix.Unmount(store, 0), os.Remove(store)); err != nil {
				return err
			}
		}
		for _, path := range slices.Sorted(maps.Keys(carried)) {
			if err := bind(carried[path], filepath.Join(root, path)); err != nil {
				return fmt.Errorf("putting %s on the disk: %w", carried[path], err)
			}
		}
		if err := v.makeInitramfs(linux, filepath.Join(root, "usr/bin/busybox")); err != nil {
			return err
		}
		if v.kind == RHELLike {
			if _, err := tool("chroot", root, "sh", "-ec", labelScript); err != nil {
				return err
			}
		}
		_, err := tool("mke2fs", "-q", "-t", "ext4", "-E", "assume_storage_prezeroed=1", "-d", root, v.path(diskName), "16G")
		return err
	})
}

// labelScript gives each file the label that SELinux's policy has for its path. It leaves alone the files that
// are carried, which are the machine's own.
const labelScript = `mount -t proc proc /proc
setfiles -F -m /etc/selinux/default/contexts/files/file_contexts /
umount /proc`

func bind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o600))
	}
	if err != nil {
		return err
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

// initScript also sets up the network, as the hosts' Debian has nothing that would.
const initScript = `#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /root
/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /*.ko*; do insmod $module; done
mount -t ext4 /dev/vda /root
ip link set eth0 up
ip address add %s/24 dev eth0
ip route add default via %s
exec switch_root /root /lib/systemd/systemd
`

func (v *vm) makeInitramfs(linux kernel, busybox string) error {
	needs, err := tool("modprobe", "--config", os.DevNull, "--dirname", linux.dir, "--set-version", linux.release, "--show-depends", "--all",
		"virtio_pci", "virtio_blk", "virtio_net", "virtio_rng", "ext4")
	if err != nil {
		return err
	}
	files := map[string]string{"busybox": busybox}
	var modules []string
	for word := range strings.FieldsSeq(needs) {
		if strings.Contains(word, ".ko") && !slices.Contains(modules, word) {
			files[fmt.Sprintf("%02d-%s", len(modules), filepath.Base(word))] = word // numbered in the order of loading
			modules = append(modules, word)
		}
	}
	tree := v.path("initramfs.d")
	for name, source := range files {
		if err := bind(source, filepath.Join(tree, name)); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(tree, "init"), fmt.Appendf(nil, initScript, v.host.IP(), MachineIP), 0o755); err != nil {
		return err
	}
	_, err = tool("sh", "-c", `cd "$0" && ls | cpio --quiet -o -H newc >"$1"`, tree, v.path(initramfsName))
	return err
}

// tool runs a program of the machine, from the calling thread, and returns all that it printed.
func tool(program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return string(output), nil
}
