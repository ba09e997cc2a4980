//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/test/harness"
)

func TestFleetUpgradesItsRuntime(t *testing.T) {
	const from = "2.3.6"
	to := bundle.PinnedRuntime().Containerd
	older, err := bundle.Ensure(t.Context(), bundle.Options{Version: harness.DefaultVersion(), Source: bundle.Packages, Runtime: bundle.RuntimeVersions{Containerd: from}})
	if err != nil {
		t.Fatal(err)
	}
	lab := harness.New(t)
	hosts := append(lab.Hosts([]string{"cp", "own"}, harness.Bare()), lab.Host("debian", harness.SSH(), harness.DebianRuntime()))
	cp, own, debian := hosts[0], hosts[1], hosts[2]
	askForAnotherPause(debian)
	// This one gets slipway's own config, and the setting that a sandbox needs added to it.
	own.Run("rm", "/etc/containerd/config.toml")
	own.WriteFile("/etc/systemd/system/containerd.service.d/sandbox.conf",
		"[Service]\nExecStartPre=sed -i -e /restrict_oom/d -e '/sandbox_image/a restrict_oom_score_adj = true' /etc/containerd/config.toml\n")

	f := fleetFile{lab: lab, version: cp.Version, archive: older.Dir, fleet: "manifests: [web.yaml]\n", hosts: []string{
		fleetLine(cp, "control-plane"), fleetLine(own, "worker"), fleetLine(debian, "worker"),
	}}
	f.write(t, "web.yaml", fleetWeb)
	wantContains(t, f.apply(t), "the name "+anotherPause)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, own, debian)
	wantKubectl(t, cp, "2", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}")
	wantContains(t, cp.Kubectl("get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}"), own.Name)
	theirs := kubeProcesses(debian)
	wantRuntimes := func(t *testing.T) {
		for _, h := range []*harness.Host{cp, own} {
			wantKubectl(t, cp.For(t), "containerd://"+to, "get", "node", h.Name, "-o", "jsonpath={.status.nodeInfo.containerRuntimeVersion} {.spec.unschedulable}")
		}
		if kubeProcesses(debian.For(t)) != theirs || debian.Exists("/usr/local/bin/containerd") {
			t.Error("Debian's containerd was not left alone")
		}
	}

	if !t.Run("a killed upgrade is finished by the next run", func(t *testing.T) {
		f.archive = ""
		diff := f.start(t, "diff").Wait()
		if wantContains(t, diff.Stdout, "drain, then move containerd from "+from+" to "+to); diff.Status != 1 || strings.Contains(diff.Stdout, debian.Name) {
			t.Error(diff)
		}
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[own] install /usr/local/bin/containerd-shim")
		t.Log(outlineOf(run.Kill()))
		wantKubectl(t, cp.For(t), "true", "get", "node", own.Name, "-o", "jsonpath={.spec.unschedulable}")
		wantKubectl(t, cp.For(t), "", "get", "pods", "--field-selector=spec.nodeName="+own.Name, "-o", "name")
		f.apply(t)
		wantRuntimes(t)
		f.wantSettled(t, hosts...)
	}) {
		return
	}
	t.Run("nothing goes back", func(t *testing.T) {
		f.archive = older.Dir
		wantContains(t, f.start(t, "diff").Wait().Stderr, "cp, own: the bundle has containerd "+from+", so the newer "+to+" stays")
		f.wantSettled(t, hosts...)
		wantRuntimes(t)
	})
	t.Run("doctor", func(t *testing.T) {
		wantContains(t, f.start(t, "doctor").Wait().Stdout, "debian: containerd 1.6.", "[RuntimeSupport]")
	})
	t.Run("a kubelet that is short of room collects only what is not pinned", func(t *testing.T) {
		own := own.For(t)
		own.Run("ctr", "-n", "k8s.io", "images", "label", harness.BusyboxImage, "io.cri-containerd.pinned=")
		own.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--eviction-hard=imagefs.available<99.9% --minimum-image-ttl-duration=1s\n")
		own.Run("systemctl", "restart", "kubelet")
		harness.Eventually(t, 2*time.Minute, func() error {
			if images := own.Run("ctr", "-n", "k8s.io", "images", "list", "-q"); strings.Contains(images, harness.BusyboxImage) {
				return fmt.Errorf("the host still has:\n%s", images)
			}
			return nil
		})
		wantContains(t, pinnedImages(own), harness.HAProxyImage, "coredns")
	})
}
