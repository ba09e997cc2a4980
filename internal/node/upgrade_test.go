package node

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/render"
)

func controlPlaneAt(t *testing.T, version string) *config.Spec {
	t.Helper()
	facts := config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///run/c.sock", KubeletVersion: version}
	stored := config.Stored{Cluster: "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: " + version}
	spec, found := config.StoredSpec(facts, stored, config.NodeRegistrationOptions{}, &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443})
	if spec == nil {
		t.Fatal(found)
	}
	return spec
}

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
		spec, moved := controlPlaneAt(t, c.version), c.version != "v1.33.4"
		got := migrateKubeletFlags(spec, file(c.from), moved)
		if got != file(c.to) || migrateKubeletFlags(spec, got, moved) != got {
			t.Errorf("%s: %s became %s", c.version, c.from, got)
		}
	}
}

func TestCorefileMigration(t *testing.T) {
	const custom = ".:53 {\n    errors # ours\n    kubernetes cluster.local\n    forward . /etc/resolv.conf {\n       max_concurrent 1000\n    }\n}\n"
	for name, c := range map[string]struct {
		move          coreDNSMove
		gone, finding string
	}{
		"nothing to migrate":   {move: coreDNSMove{"1.12.0", "1.12.1", custom}},
		"a newer CoreDNS":      {move: coreDNSMove{"1.13.1", "1.12.1", custom}},
		"an unknown version":   {move: coreDNSMove{"1.12.1", "1.99.0", custom}, finding: "CoreDNSMigration"},
		"an unknown plugin":    {move: coreDNSMove{"1.12.0", "1.12.1", strings.Replace(custom, "errors", "whoami", 1)}, finding: "CoreDNSUnsupportedPlugins"},
		"an option is removed": {move: coreDNSMove{"1.6.2", "1.8.0", ".:53 {\n    kubernetes cluster.local {\n        upstream\n    }\n}\n"}, gone: "upstream", finding: "CoreDNSMigration"},
	} {
		migrated, found := c.move.migrate()
		if c.gone == "" && migrated != c.move.corefile || c.gone != "" && (strings.Contains(migrated, c.gone) || !strings.Contains(migrated, "cluster.local")) {
			t.Errorf("%s: it became:\n%s", name, migrated)
		}
		var names string
		for _, f := range found {
			names += f.Name
		}
		if names != c.finding {
			t.Errorf("%s: found %v", name, found)
		}
	}
}

func TestAKubeletConfigFromAnEarlierReleaseIsNoEdit(t *testing.T) {
	file, err := render.KubeletConfig(controlPlaneAt(t, "v1.33.4"))
	if err != nil {
		t.Fatal(err)
	}
	stored := controlPlaneAt(t, "v1.34.3")
	if edits, err := kubeletEdits(append(file, `containerRuntimeEndpoint: ""`...), stored, stored); err != nil || len(edits.Changes) > 0 {
		t.Errorf("found %v (%v)", edits.Changes, err)
	}
	if edits, err := kubeletEdits(append(file, "maxPods: 7"...), stored, stored); err != nil || len(edits.Changes) != 1 {
		t.Errorf("found %v (%v), want maxPods", edits.Changes, err)
	}
}
