package install

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
)

// fakeSystemctl keeps each unit's properties in files beside it, and logs what would start a program.
const fakeSystemctl = `#!/bin/sh
cd "${0%/*}"
case $1 in
show) cat "$4.${3#*=}" 2>/dev/null || true ;;
enable) echo enabled >"$2.UnitFileState" ;;
restart|try-restart) [ ! -e broken ] || exit 1; echo "$*" >>log; echo active >"$2.ActiveState" ;;
esac
`

// testHost is a folder that stands for a host's root.
type testHost struct {
	t             *testing.T
	root, systemd string
	runtime       *fakeRuntime
}

func newHost(t *testing.T) testHost {
	h := testHost{t, t.TempDir(), t.TempDir(), newRuntime()}
	h.runtime.daemon.Config = h.root + containerdConfig
	h.write(h.systemd+"/systemctl", fakeSystemctl)
	for _, program := range []string{"dpkg-query", "apt-mark", "rpm"} { // the machine's own packages stay out of it
		h.write(h.systemd+"/"+program, "#!/bin/sh\nexit 1\n")
	}
	t.Setenv("PATH", h.systemd+":/usr/bin:/bin")
	h.write(h.root+"/proc/filesystems", "nodev\toverlay\n")
	h.write(h.root+"/proc/sys/net/bridge/bridge-nf-call-iptables", "1\n")
	h.write(h.root+"/proc/sys/net/ipv4/ip_forward", "0\n")
	h.write(h.root+"/proc/sys/net/ipv6/conf/all/forwarding", "0\n")
	h.write(h.root+"/usr/bin/slipway", "")
	return h
}

func (h testHost) write(path, content string) {
	h.t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		h.t.Fatal(err)
	}
}

// want takes a missing file for an empty one.
func (h testHost) want(path, content string) {
	h.t.Helper()
	if got, _ := os.ReadFile(path); string(got) != content {
		h.t.Errorf("%s holds %q, want %q", path, got, content)
	}
}

// program prints its name and the version 1.MINOR.0.
func program(path, minor string) string { return "#!/bin/sh\necho " + path + " v1." + minor + ".0\n" }

// bundle has the version 1.MINOR.0 of everything. Each image's archive is its name.
func (h testHost) bundle(minor string, images ...string) *bundle.Bundle {
	b, version := &bundle.Bundle{Dir: h.t.TempDir()}, "1."+minor+".0"
	b.KubernetesVersion, b.Runtime = "v"+version, bundle.RuntimeVersions{Containerd: version, Runc: version, CNI: version}
	add := func(path, content string, names ...string) {
		h.write(filepath.Join(b.Dir, path), content)
		b.Files = append(b.Files, bundle.File{Path: path, Size: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Images: names})
	}
	for _, image := range images {
		component, _, _ := strings.Cut(image, ":")
		add("images/"+component+".tar", registry+image, registry+image)
	}
	for _, path := range []string{"bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "bin/runc", "bin/kubelet", "bin/kubectl", "cni/bridge", "cni/loopback"} {
		add(path, program(path, minor))
	}
	return b
}

func (h testHost) try(from *bundle.Bundle, options Options) (Result, error) {
	return (&installer{Options: options, bundle: from, root: h.root, runtime: h.runtime}).tryAndRun(h.t.Context())
}

func (h testHost) install(from *bundle.Bundle, options Options) Result {
	h.t.Helper()
	result, err := h.try(from, options)
	if err != nil {
		h.t.Fatal(err)
	}
	return result
}

func TestBareHost(t *testing.T) {
	h := newHost(t)
	from := h.bundle("1")
	planned := h.install(&bundle.Bundle{Manifest: from.Manifest}, Options{DryRun: true})
	h.want(h.root+"/usr/bin/kubelet", "")
	done := h.install(from, Options{})
	slices.Sort(planned.Changes)
	if slices.Sort(done.Changes); !slices.Equal(planned.Changes, done.Changes) || len(planned.Uses) != 7 || slices.Contains(planned.Uses, "bin/kubectl") {
		t.Errorf("planned %+v, and did %+v", planned, done)
	}
	h.want(h.root+"/usr/bin/kubelet", program("bin/kubelet", "1"))
	h.want(h.root+"/usr/local/bin/runc", program("bin/runc", "1"))
	h.want(h.root+"/proc/sys/net/ipv4/ip_forward", "1\n")
	h.want(h.root+"/proc/sys/net/ipv6/conf/all/forwarding", "0\n")
	h.want(h.systemd+"/log", "restart containerd\ntry-restart kubelet\n")

	h.install(from, Options{Want: Want{IPv6: true}})
	h.want(h.root+"/proc/sys/net/ipv6/conf/all/forwarding", "1\n")
	if again := h.install(from, Options{}); len(again.Changes) > 0 {
		t.Errorf("a second run did %q", again.Changes)
	}
}

func TestWhatOthersInstalledStays(t *testing.T) {
	h := newHost(t)
	h.write(h.root+"/usr/bin/containerd", "theirs")
	h.write(h.root+"/opt/cni/bin/bridge", "theirs")
	h.write(h.root+"/opt/bin/kubelet", "old")
	h.write(h.root+"/etc/kubernetes/kubelet.conf", "of a node")
	h.write(h.systemd+"/kubelet.FragmentPath", "/lib/systemd/system/kubelet.service")
	h.install(h.bundle("1"), Options{})
	for path, content := range map[string]string{
		"/usr/local/bin/containerd": "", containerdConfig: "", "/etc/systemd/system/containerd.service": "", "/etc/systemd/system/kubelet.service": "",
		"/opt/cni/bin/bridge": "theirs", "/opt/cni/bin/loopback": program("cni/loopback", "1"), "/opt/bin/kubelet": program("bin/kubelet", "1"),
	} {
		h.want(h.root+path, content)
	}
	h.want(h.systemd+"/log", "try-restart kubelet\n")
}

func TestRollKeepsTheRestartThatItOwes(t *testing.T) {
	h := newHost(t)
	h.write(h.root+containerdConfig, "mine")
	h.write(h.root+"/etc/kubernetes/kubelet.conf", "of a node")
	h.install(h.bundle("1"), Options{})
	h.write(h.systemd+"/log", "")
	h.write(h.systemd+"/broken", "")
	next, kubelet := h.bundle("2"), Options{Want: Want{Parts: []string{Kubelet}}}
	if _, err := h.try(next, kubelet); err == nil {
		t.Fatal("the restart should have failed")
	}
	if err := os.Remove(h.systemd + "/broken"); err != nil {
		t.Fatal(err)
	}
	h.install(next, Options{Want: Want{Parts: []string{Images}}})
	if result := h.install(next, kubelet); len(result.Changes) != 1 || len(result.Uses) > 0 {
		t.Errorf("the rerun did %+v", result)
	}
	h.want(h.systemd+"/log", "try-restart kubelet\n")
	h.want(h.root+"/usr/local/bin/containerd", program("bin/containerd", "1"))
	h.want(h.root+containerdConfig, "mine")
}

func TestDamagedProgramIsNotInstalled(t *testing.T) {
	h := newHost(t)
	h.install(h.bundle("1"), Options{})
	next := h.bundle("2")
	h.write(next.Dir+"/bin/kubelet", program("bin/kubelet", "3"))
	_, err := h.try(next, Options{Want: Want{Parts: []string{Kubelet}}})
	if err == nil || !strings.Contains(err.Error(), "bin/kubelet does not match its checksum") {
		t.Errorf("got %v", err)
	}
	h.want(h.root+"/usr/bin/kubelet", program("bin/kubelet", "1"))
}
