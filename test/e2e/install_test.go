//go:build e2e && linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway/test/harness"
)

const (
	checkout = "../.."
	// sandboxDropIn is what the sandbox's hosts have in place of the kubeadm package's drop-in.
	sandboxDropIn = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"
)

// runIn runs a program of the machine in a folder, free of the options of the make that runs the tests.
func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=")
	return strings.TrimSpace(harness.Start(t, cmd).Succeed())
}

// packageKubeadm turns a host's kubeadm and drop-in into an installed package, with the paths of the Kubernetes project's.
const packageKubeadm = `
systemctl stop kubelet
mkdir -p p/DEBIAN p/usr/bin p/usr/lib/systemd/system/kubelet.service.d
mv /usr/bin/kubeadm p/usr/bin
mv ` + sandboxDropIn + ` p/usr/lib/systemd/system/kubelet.service.d
printf 'Package: kubeadm\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' >p/DEBIAN/control
dpkg-deb -Znone --build p kubeadm.deb
dpkg --install kubeadm.deb
`

// anotherPause is in no bundle, and no host can pull it.
const anotherPause = "example.com/their/pause:1"

func askForAnotherPause(h *harness.Host) {
	h.Shell(`sed -i 's|sandbox_image = .*|sandbox_image = "` + anotherPause + `"|' /etc/containerd/config.toml; systemctl restart containerd`)
}

func pinnedImages(h *harness.Host) string {
	return h.Run("ctr", "-n", "k8s.io", "images", "list", "-q", `labels."io.cri-containerd.pinned"==pinned`)
}

func TestInstalledFromDeb(t *testing.T) {
	debs := t.TempDir()
	runIn(t, checkout, "make", "deb", "DEB_DIR="+debs)
	version := runIn(t, checkout, "bin/slipway", "version", "-o", "short")

	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1"})
	cp, worker := hosts[0], hosts[1]
	for _, host := range hosts {
		host.Run("rm", "/usr/bin/slipway")
		for _, name := range []string{"slipway", "slipway-kubeadm"} {
			built, _ := filepath.Glob(filepath.Join(debs, name+"_*.deb"))
			if len(built) != 1 {
				t.Fatalf("want one deb of %s, got %v", name, built)
			}
			host.Upload(built[0], "/root/"+name+".deb")
		}
	}

	cp.Shell(packageKubeadm + "dpkg --install slipway.deb")
	if got := strings.TrimSpace(cp.Run("slipway", "version", "-o", "short")); got != version || !strings.HasPrefix(got, "v") {
		t.Errorf("the installed slipway is %s, want %s", got, version)
	}
	cp.Run("cmp", "/usr/bin/kubeadm", harness.Program(cp.Version, "kubeadm"))
	wantContains(t, cp.Run("zcat", "/usr/share/man/man1/slipway-init.1.gz"), "pod-network-cidr")
	wantContains(t, cp.Shell("source /usr/share/bash-completion/completions/slipway; complete -p slipway"), "__start_slipway")
	wantContains(t, cp.ReadFile("/usr/share/slipway/config.schema.json"), `"controlPlaneEndpoint"`)

	// The second package replaces kubeadm's on the control plane. The worker has only ever had a kubelet.
	cp.Run("dpkg", "--install", "slipway-kubeadm.deb")
	cp.Run("cmp", "/usr/bin/kubeadm", "/usr/bin/slipway")
	worker.Shell("systemctl stop kubelet; rm /usr/bin/kubeadm " + sandboxDropIn + "; systemctl daemon-reload; dpkg --install slipway.deb slipway-kubeadm.deb")

	// The control plane has every image, so a bundle's manifest is enough. It starts only if its containerd finds a pause image.
	askForAnotherPause(cp)
	cp.Upload(filepath.Join(lab.Bundle(cp.Version).Dir, "manifest.json"), "/root/bundle/manifest.json")
	wantContains(t, cp.Run("slipway", "install", "--bundle=bundle", "--only=runtime,images", "--control-plane"), "containerd was installed by something else")
	wantContains(t, pinnedImages(cp), anotherPause, "kube-apiserver:v"+cp.Version)

	initCluster(cp, "slipway", "")
	worker.Run(joinArgs(cp, "slipway", "kubeadm")...)
	wantNodes(t, cp, "", "cp1 w1")

	cp.Run("dpkg", "--purge", "slipway-kubeadm", "slipway")
	for path, want := range map[string]bool{"/usr/bin/slipway": false, "/usr/bin/kubeadm": false, "/var/lib/slipway/node.json": true, "/etc/kubernetes/pki/ca.key": true} {
		if cp.Exists(path) != want {
			t.Errorf("after the purge, %s exists: %t", path, !want)
		}
	}
}
