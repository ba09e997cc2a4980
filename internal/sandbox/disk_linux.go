package sandbox

import (
	"crypto/rand"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"slipway/internal/bundle"
)

// The parts of a host's folder. Its root is an overlay: upperDir takes the writes, layerDir holds what the
// sandbox adds to Debian, and baseLink leads to the shared Debian.
const (
	rootDir       = "root"
	upperDir      = "upper"
	workDir       = "work"
	layerDir      = "layer"
	baseLink      = "base"
	containerdDir = "containerd"
)

//go:embed files
var files embed.FS

// Software is what a new host holds besides Debian.
type Software struct {
	// Programs maps paths on the host to files on the machine.
	Programs map[string]string
	// Images are in containerd from the first boot.
	Images []bundle.Image
	// PauseImage is the one that containerd starts pods with.
	PauseImage string
	// Runtime maps paths on the host to the files that take the place of Debian's containerd, runc and CNI plugins.
	Runtime map[string]string
	// OpenRC takes the place of systemd.
	OpenRC bool
	// Bare takes containerd, runc, the CNI plugins and the units of a node away. containerd's config stays,
	// as no pod starts in a sandbox without it. It is for systemd hosts.
	Bare bool
	// KeepsRuntime leaves a Bare host its containerd, runc and CNI plugins.
	KeepsRuntime bool
	// Debian, when set, takes the place of the usual one.
	Debian *Debian
	// Files maps paths on the host to their text, and Without names paths that the host lacks.
	Files   map[string]string
	Without []string
	// SSH, when set, starts sshd at each boot. It is for systemd hosts.
	SSH *SSHKeys
}

// NodeSoftware is a bundle's binaries and images and a slipway binary, laid out as packages would.
func NodeSoftware(from *bundle.Bundle, slipway string) Software {
	software := Software{Programs: map[string]string{"/usr/bin/slipway": slipway}, Images: from.Images(), PauseImage: from.PauseImage()}
	for _, name := range bundle.NodePrograms() {
		software.Programs["/usr/bin/"+name] = from.Binary(name)
	}
	software.Runtime = map[string]string{"/usr/sbin/runc": from.Binary("runc")}
	for _, name := range bundle.ContainerdPrograms() {
		software.Runtime["/usr/bin/"+name] = from.Binary(name)
	}
	for _, file := range from.Files {
		if name, isPlugin := strings.CutPrefix(file.Path, bundle.PluginsFolder); isPlugin {
			software.Runtime["/usr/lib/cni/"+name] = filepath.Join(from.Dir, file.Path)
		}
	}
	return software
}

func (h *Host) makeDisk(base string, software Software) error {
	for _, dir := range []string{rootDir, upperDir, workDir} {
		if err := os.MkdirAll(h.path(dir), 0o755); err != nil {
			return err
		}
	}
	if err := os.Symlink(base, h.path(baseLink)); err != nil {
		return err
	}
	layer := h.path(layerDir)
	if err := h.configure(filepath.Join(layer, "etc"), software); err != nil {
		return err
	}
	for path, content := range software.Files {
		if err := writeFile(filepath.Join(layer, path), content, 0o644); err != nil {
			return err
		}
	}
	removed := slices.Concat(h.serviceManager().removed, software.Without)
	if software.Bare {
		removed = append(removed, unitParts("kubelet.service")...)
	} else if err := addNodeFolders(layer); err != nil {
		return err
	}
	if software.Bare && !software.KeepsRuntime {
		removed = append(removed, runtimeParts()...)
	}
	if software.SSH != nil {
		removed = slices.DeleteFunc(removed, func(path string) bool { return path == sshAtBoot })
		if err := software.SSH.install(base, layer); err != nil {
			return err
		}
	}
	for _, path := range removed {
		if err := os.RemoveAll(filepath.Join(layer, path)); err != nil {
			return err
		}
		// A folder that only this layer has would list the mark below as a file.
		if _, err := os.Lstat(filepath.Join(base, path)); err != nil {
			continue
		}
		// To overlayfs, device 0:0 hides the file below it.
		if err := place(filepath.Join(layer, path), func(at string) error { return unix.Mknod(at, unix.S_IFCHR, 0) }); err != nil {
			return err
		}
	}
	shared := map[string]string{}
	// Preflight checks read the kernel's configuration.
	kernelConfigs, _ := filepath.Glob("/boot/config-*")
	for _, path := range kernelConfigs {
		shared[path] = path
	}
	maps.Copy(shared, software.Runtime)
	maps.Copy(shared, software.Programs)
	for path, source := range shared {
		if err := place(filepath.Join(layer, path), func(at string) error { return linkOrCopy(source, at) }); err != nil {
			return err
		}
	}
	return nil
}

func addNodeFolders(layer string) error {
	if err := os.MkdirAll(filepath.Join(layer, "etc/kubernetes/manifests"), 0o755); err != nil {
		return err
	}
	return place(filepath.Join(layer, "opt/cni/bin"), func(at string) error { return os.Symlink("/usr/lib/cni", at) })
}

// runtimeParts are the paths of Debian and of the sandbox's own files that a host without a runtime lacks.
func runtimeParts() []string {
	paths := []string{"usr/sbin/runc", "usr/lib/cni", "etc/cni", "usr/lib/systemd/system/containerd.service"}
	for _, program := range []string{"containerd", "containerd-shim", "containerd-shim-runc-v1", "containerd-shim-runc-v2", "ctr", "runc"} {
		paths = append(paths, "usr/bin/"+program)
	}
	return append(paths, unitParts("containerd.service")...)
}

func unitParts(unit string) []string {
	const units = "etc/systemd/system/"
	return []string{units + unit, units + unit + ".d", units + "multi-user.target.wants/" + unit}
}

// configure fills the host's /etc.
func (h *Host) configure(etc string, software Software) error {
	current, err := h.sandbox.load()
	if err != nil {
		return err
	}
	nameserver := ipv4(switchNumber).String() // which refuses at once
	if current.Internet {
		nameserver = uplinkNameserver
	}
	manager := h.serviceManager()
	containerd, err := files.ReadFile("files/containerd.toml")
	if err != nil {
		return err
	}
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID) // never fails
	for path, content := range map[string]string{
		"hostname":               h.Name + "\n",
		"hosts":                  fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", h.IP(), h.Name),
		"resolv.conf":            "nameserver " + nameserver + "\n",
		"machine-id":             fmt.Sprintf("%x\n", machineID),
		"containerd/config.toml": fmt.Sprintf(string(containerd), software.PauseImage, manager.systemdCgroup),
	} {
		if err := writeFile(filepath.Join(etc, path), content, 0o644); err != nil {
			return err
		}
	}
	for path, target := range manager.links {
		if err := place(filepath.Join(etc, path), func(at string) error { return os.Symlink(target, at) }); err != nil {
			return err
		}
	}
	return fs.WalkDir(files, manager.files, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := files.ReadFile(path)
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if strings.HasPrefix(string(content), "#!") {
			mode = 0o755
		}
		return writeFile(filepath.Join(etc, strings.TrimPrefix(path, manager.files)), string(content), mode)
	})
}
