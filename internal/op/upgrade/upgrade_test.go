package upgrade

import (
	"testing"

	"slipway/internal/node/nodetest"
)

func TestKubeletFlagsAreMigratedAndOthersKept(t *testing.T) {
	const socket, pause = "--container-runtime-endpoint=unix:///run/c.sock", "--pod-infra-container-image=registry.k8s.io/pause:"
	for _, c := range []struct{ version, from, to string }{
		{"v1.33.4", "--v=2", socket + " --v=2"},
		{"v1.34.3", socket + " --node-labels='a b' " + pause + "3.10", "--node-labels='a b' " + pause + "3.10.1"},
		{"v1.34.3", "--pod-infra-container-image=example.com/own:1 " + socket, "--pod-infra-container-image=example.com/own:1"},
		{"v1.35.0", "--v=2 " + pause + "3.10.1 --node-ip=192.0.2.10", "--v=2 --node-ip=192.0.2.10"},
		{"v1.35.0", socket + " " + pause + "3.10.1", ""},
	} {
		file := func(flags string) string { return `KUBELET_KUBEADM_ARGS="` + flags + "\"\n" }
		spec, moved := nodetest.ControlPlaneAt(t, c.version), c.version != "v1.33.4"
		got := migrateKubeletFlags(spec, file(c.from), moved)
		if got != file(c.to) || migrateKubeletFlags(spec, got, moved) != got {
			t.Errorf("%s: %s became %s", c.version, c.from, got)
		}
	}
}
