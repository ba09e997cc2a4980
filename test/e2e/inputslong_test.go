//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/test/harness"
)

func TestTheKubeletsOwnFlagsAreSeen(t *testing.T) {
	const defaults, flags = "/etc/default/kubelet", "/var/lib/kubelet/kubeadm-flags.env"
	cp := harness.New(t).Host("cp")
	t.Run("preflight names a removed flag", func(t *testing.T) {
		cp := cp.For(t)
		cp.WriteFile(defaults, `KUBELET_EXTRA_ARGS="--container-runtime=remote"`)
		defer cp.Run("rm", defaults)
		wantRefusal(t, cp.Try("slipway", "init", "phase", "preflight"), "--container-runtime", defaults)
	})
	initCluster(cp, "slipway", "")
	t.Run("a line added to the flags file stays", func(t *testing.T) {
		cp := cp.For(t)
		cp.Shell(`echo 'KUBELET_EXTRA_ARGS="--max-pods=150"' >>` + flags)
		cp.WriteFile("/root/change.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {kubeletExtraArgs: [{name: v, value: '1'}]}\n")
		cp.Run("slipway", "apply", "--yes", "-f", "/root/change.yaml")
		wantContains(t, cp.ReadFile(flags), "--v=1", "--max-pods=150")
	})
	t.Run("the benchmark judges the process", func(t *testing.T) {
		cp := cp.For(t)
		if before := cp.Try("slipway", "doctor", "--cis").Stdout; !strings.Contains(before, "4.2.1") || strings.Contains(before, "[CIS-4.2.") {
			t.Errorf("the default kubelet must pass:\n%s", before)
		}
		cp.WriteFile(defaults, `KUBELET_EXTRA_ARGS="--anonymous-auth=true --authorization-mode=AlwaysAllow"`)
		cp.Shell("systemctl restart kubelet && rm " + defaults)
		wantStatus(t, cp.Try("slipway", "doctor", "--cis"), 2, "[CIS-4.2.1]", "--anonymous-auth is true", "[CIS-4.2.2]")
	})
}

// Debian's containerd 1.6 lets an import replace a plugin's whole section.
func TestRegistriesLeaveContainerdWorking(t *testing.T) {
	const main = "/etc/containerd/config.toml"
	cp := harness.New(t).Host("cp", harness.DebianRuntime())
	original := cp.ReadFile(main)
	cp.WriteFile(clusterFile, cp.ClusterConfig()+settingsHead+"registries: {mirrored.example: {mirrors: ['http://127.0.0.1:5000']}}\n"+harness.ComponentConfigs)
	refused := func(t *testing.T, config string, says ...string) {
		cp := cp.For(t)
		cp.WriteFile(main, config)
		cp.Run("systemctl", "restart", "containerd")
		wantRefusal(t, cp.Try("slipway", "init", "phase", "preflight", "--config", clusterFile), says...)
		if now := cp.ReadFile(main); now != config {
			t.Errorf("the config has changed:\n%s", now)
		}
		cp.Shell(`ctr plugins ls | grep -E 'grpc.v1 +cri .* ok'`)
	}
	t.Run("old TLS settings", func(t *testing.T) {
		refused(t, original+"\n[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.\"old.example\".tls]\ninsecure_skip_verify = true\n", `"old.example".tls`)
	})
	t.Run("an import that overrides the edit", func(t *testing.T) {
		cp.For(t).WriteFile("/etc/containerd/gpu.toml", original)
		refused(t, "imports = ['gpu.toml']\n"+original, "imports", "gpu.toml")
	})
	t.Run("an edit that breaks it is put back", func(t *testing.T) {
		cp.For(t).WriteFile("/etc/systemd/system/containerd.service.d/when-picky.conf", "[Service]\nExecStartPre=sh -c '! grep -q certs.d "+main+"'\n")
		cp.For(t).Run("systemctl", "daemon-reload")
		refused(t, original, "containerd does not work after its restart")
	})
}
