package node

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"slipway/internal/config"
	"slipway/internal/layout"
)

// stateOn gives a node whose files lie in a temporary folder.
func stateOn(t *testing.T, state string, marked bool) layout.Layout {
	l := layout.Layout{Drive: t.TempDir()}
	files := map[string]string{StatePath(l): state, l.Kubeconfig(layout.KubeletConf): ""}
	if marked {
		files[stateMarker(l)] = ""
	}
	for path, content := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func TestStateFormats(t *testing.T) {
	const version1 = `{"version":1,"node":{"name":"w1","taints":null,"kubeletExtraArgs":[{"name":"node-ip","value":"192.0.2.1"}]},
		"patches":[{"Name":"etcd.yaml","Data":"e30="}],"asked":{"patches":"00"}}`
	state, err := LoadState(stateOn(t, version1, true))
	if err != nil || state.Node.KubeletExtraArgs[0].Value != "192.0.2.1" || string(state.Patches[0].Data) != "{}" {
		t.Errorf("version 1 gave %+v, %v", state, err)
	}
	if state, err := LoadState(stateOn(t, version1, false)); state != nil || err != nil {
		t.Errorf("state outlived a reset by kubeadm: %+v, %v", state, err)
	}
	if _, err := LoadState(stateOn(t, `{"version":2}`, true)); err == nil {
		t.Error("an unknown version was read")
	}
}

func TestFingerprintIgnoresWhatLeavesNoTrace(t *testing.T) {
	of := func(node config.NodeRegistrationOptions, skipped ...string) Fingerprint {
		return nodeFingerprint(node, config.APIEndpoint{}, nil).Skipping(skipped)
	}
	built := of(config.NodeRegistrationOptions{Name: "a"})
	if differences := of(config.NodeRegistrationOptions{Name: "a", IgnorePreflightErrors: []string{"all"}}, Preflight).Differences(built); len(differences) > 0 {
		t.Errorf("got %v", differences)
	}
	if got, want := of(config.NodeRegistrationOptions{Name: "b"}, "addon").Differences(built), []string{"nodeRegistration", SkippedPart}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
