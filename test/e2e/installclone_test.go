//go:build e2e && long && linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway/test/harness"
)

// It builds the last commit: uncommitted changes are not in a clone.
func TestInstalledFromClone(t *testing.T) {
	dir := t.TempDir()
	clone := filepath.Join(dir, "a clone")
	runIn(t, dir, "git", "clone", "--quiet", "--no-tags", "file://"+runIn(t, checkout, "git", "rev-parse", "--show-toplevel"), clone)
	runIn(t, clone, "make", "install", "PREFIX="+filepath.Join(dir, "local"))
	version := runIn(t, clone, "scripts/version")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	runIn(t, dir, "tar", "--create", "--file", "local.tar", "local")

	cp := harness.New(t).Host("cp1")
	cp.Upload(filepath.Join(dir, "local.tar"), "/root/local.tar")
	cp.Shell(`systemctl stop kubelet
		rm /usr/bin/slipway /usr/bin/kubeadm ` + sandboxDropIn + `
		tar --extract --file local.tar --directory /usr
		install -D -m 644 -t /etc/systemd/system/kubelet.service.d /usr/local/share/slipway/10-kubeadm.conf`)

	const installed = "/usr/local/bin/slipway"
	if got := strings.TrimSpace(cp.Run(installed, "version", "-o", "short")); got != version {
		t.Errorf("the installed slipway is %s, want %s", got, version)
	}
	wantContains(t, cp.Run("zcat", "/usr/local/share/man/man1/slipway.1.gz"), "slipway-init")
	initCluster(cp, installed, "")
	wantNodes(t, cp, controlPlanes, "cp1")
	wantKubectl(t, cp, "deployment.apps/coredns", "get", "deployment", "--namespace", "kube-system", "-o", "name")
}
