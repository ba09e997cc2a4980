package release

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/layout"
)

func TestSupports(t *testing.T) {
	for _, c := range []struct {
		version, component string
		kind               OptionKind
		name               string
		want               Support
	}{
		{"v1.34.3", layout.APIServer, Flag, "event-ttl", Support{Has: true, Type: "duration"}},
		{"v1.34.3", layout.APIServer, Flag, "event_ttl", Support{Has: true, Type: "duration"}},
		{"v1.34.3", layout.APIServer, Flag, "admission-control", Support{Has: true, Type: "text"}}, // hidden from help
		{"v1.34.3", layout.APIServer, Flag, "event", Support{Lacks: true}},
		{"v1.34.9", layout.APIServer, Flag, "event", Support{Lacks: true, TableOf: "1.34.3"}},
		{"v1.32.3", layout.APIServer, Flag, "cloud-provider", Support{Has: true, Type: "text"}},
		{"v1.34.3", layout.APIServer, Flag, "cloud-provider", Support{Lacks: true, RemovedIn: "1.33", Others: []string{layout.ControllerManager, Kubelet}}},
		{"v1.31.4", layout.ControllerManager, Flag, "concurrent-daemonset-syncs", Support{Lacks: true, AddedIn: "1.32"}},
		{"v1.32.3", Kubelet, FeatureGate, "SidecarContainers", Support{Has: true}},
		{"v1.34.3", Kubelet, FeatureGate, "SidecarContainers", Support{Has: true, LockedTo: "true"}},
		{"v1.31.4", KubeProxy, FeatureGate, "CloudDualStackNodeIPs", Support{Has: true, LockedTo: "true"}}, // in no release's help
		{"v1.33.4", layout.Etcd, Flag, "feature-gates", Support{Lacks: true, AddedIn: "3.6"}},
		{"v1.34.3", layout.Etcd, Flag, "enable-v2", Support{Lacks: true, RemovedIn: "3.6"}},
		{"v1.34.3", layout.Etcd, Flag, "snapshot_count", Support{Lacks: true}},
		{"v1.35.0", layout.APIServer, Flag, "event", Support{Lacks: true}},
		{"v1.35.0", Kubelet, Flag, "pod-infra-container-image", Support{Lacks: true, RemovedIn: "1.35"}},
		{"v1.36.0", Kubelet, Flag, "containerd", Support{Has: true, Type: "text"}},
		{"v1.37.0", Kubelet, Flag, "containerd", Support{Lacks: true, RemovedIn: "1.37"}},
		{"v1.37.0", layout.Scheduler, FeatureGate, "SidecarContainers", Support{Lacks: true, RemovedIn: "1.37"}},
		{"v1.37.0", layout.Etcd, Flag, "experimental-initial-corrupt-check", Support{Lacks: true, RemovedIn: "3.7"}},
		{"v1.38.0", layout.APIServer, Flag, "event", Support{}},
		{"v1.38.0", Kubelet, Flag, "register-schedulable", Support{Lacks: true, RemovedIn: "1.34"}},
	} {
		r, err := For(Keys{ControlPlane: c.version})
		if err != nil {
			t.Fatal(err)
		}
		got := r.Supports(c.component, c.kind, c.name)
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s %s %s:\n%s", c.version, c.component, c.name, diff)
		}
		if listed := slices.Contains(r.Options(c.component, c.kind), c.name); listed != got.Has && c.name != "event_ttl" {
			t.Errorf("%s %s: Options lists %s: %v", c.version, c.component, c.name, listed)
		}
	}
}

func TestTheKubeletGoesByItsOwnVersion(t *testing.T) {
	r, err := For(Keys{ControlPlane: "v1.34.3", Kubelet: "v1.33.4"})
	if err != nil || !r.Supports(Kubelet, Flag, "register-schedulable").Has {
		t.Errorf("a 1.33 kubelet has --register-schedulable (%v)", err)
	}
}
