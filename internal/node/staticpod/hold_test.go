package staticpod

import (
	"bytes"
	"os"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// heldServer is a node whose API server's manifest, which has a comment, is held.
func heldServer(t *testing.T) (n *nodetest.Files, path string, original []byte) {
	n = nodetest.NewFiles(t)
	pod, err := render.StaticPod(n.Spec, layout.APIServer)
	n.Must(err)
	file, err := File(n.Spec.Layout, pod)
	n.Must(err)
	original = append([]byte("# the operator's note\n"), file.Content...)
	n.Must(atomicfile.Write(file.Path, original, 0o600))
	hold := func(v plan.View) ([]plan.Change, error) { return PlanHold(v, n.Spec.Layout, layout.APIServer) }
	n.WantChanged(n.Run(hold), "kube-apiserver.yaml")
	n.WantChanged(n.Run(hold), "")
	return n, file.Path, original
}

func releaseServer(n *nodetest.Files) error {
	return n.Run(func(v plan.View) ([]plan.Change, error) { return PlanRelease(v, n.Spec.Layout, layout.APIServer) })
}

func TestAHeldManifestStaysReadableAndComesBackAsItWas(t *testing.T) {
	n, path, original := heldServer(t)
	endpoint, err := node.Endpoint(n.Spec.Layout)
	if err != nil || endpoint == nil || *endpoint != n.Spec.Endpoint {
		t.Errorf("a held control plane has the endpoint %v (%v)", endpoint, err)
	}
	n.WantChanged(releaseServer(n), "kube-apiserver.yaml")
	n.WantChanged(releaseServer(n), "")
	if now, _ := os.ReadFile(path); !bytes.Equal(now, original) {
		t.Errorf("it came back as:\n%s", now)
	}
}

func TestAnEditOfAHeldManifestStays(t *testing.T) {
	n, path, _ := heldServer(t)
	held, err := os.ReadFile(path)
	n.Must(err)
	n.Must(os.WriteFile(path, bytes.Replace(held, []byte("--allow-privileged=true"), []byte("--allow-privileged=false"), 1), 0o600))
	n.Must(releaseServer(n))
	pod := node.Manifest(plan.Disk(), n.Spec.Layout, layout.APIServer)
	if len(pod.Spec.NodeSelector) > 0 || render.FlagValue(pod, "allow-privileged") != "false" {
		t.Errorf("it selects %v, and has the flags %v", pod.Spec.NodeSelector, render.Flags(pod))
	}
}

func TestNoReplacementStartsAHeldComponent(t *testing.T) {
	n, _, original := heldServer(t)
	pod, err := render.ParseManifest(original)
	n.Must(err)
	for _, replacement := range []Replacement{{}, {Pod: pod}, {Pod: pod, NotInService: true}} {
		replacement.Spec, replacement.Component = n.Spec, layout.APIServer
		n.WantRefused(n.Run(func(v plan.View) ([]plan.Change, error) { return replacement.Plan(t.Context(), v) }), "stays stopped")
	}
}
