package handedit_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"slipway/internal/config"
	"slipway/internal/handedit"
	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/patch"
	"slipway/internal/render"
)

// The advice is right when a node that follows it has no edit left.
func TestFollowingTheAdviceKeepsAManifestsEdits(t *testing.T) {
	const secret = "marked-secret"
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec := nodetest.ControlPlaneAt(t, "v1.37.2")
		component := layout.StaticPods()[random.IntN(4)]
		rendered, err := render.StaticPod(spec, component)
		if err != nil {
			t.Fatal(err)
		}
		edited, made := rendered.DeepCopy(), 0
		container := &edited.Spec.Containers[0]
		for _, edit := range []func(){
			func() { container.Command = append(container.Command, fmt.Sprint("--added=", seed)) },
			func() {
				container.Command[slices.IndexFunc(container.Command, func(word string) bool { return strings.Contains(word, "=/etc/") })] += "-changed"
			},
			func() { container.Env = append(container.Env, corev1.EnvVar{Name: "CLOUD", Value: secret}) },
			func() {
				container.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("9Gi")}
			},
			func() { edited.Labels["team"] = "platform" },
			func() {
				container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "audit", MountPath: "/audit"})
				edited.Spec.Volumes = append(edited.Spec.Volumes, corev1.Volume{Name: "audit", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log/audit"}}})
			},
		} {
			if random.IntN(3) == 0 {
				edit()
				made++
			}
		}

		edits, err := handedit.Manifest(edited, []*corev1.Pod{rendered})
		if err != nil || len(edits.Changes) < made || made == 0 && edits.Changes != nil || strings.Contains(strings.Join(edits.Changes, ""), secret) {
			t.Fatalf("seed %d: %d edits are found as %q, %v", seed, made, edits.Changes, err)
		}
		kept, err := render.StaticPod(following(t, spec, edits), component)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		left, err := handedit.Manifest(edited, []*corev1.Pod{kept})
		// The advice never holds a variable's value.
		if left := slices.DeleteFunc(left.Changes, func(change string) bool { return strings.Contains(change, "CLOUD") }); err != nil || len(left) > 0 {
			t.Errorf("seed %d: after\n%s%v\nthese are left: %q, %v", seed, edits.Cluster, edits.Patches, left, err)
		}
	}
}

func TestASecretFlagIsKeptOutOfTheStoredConfig(t *testing.T) {
	const secret = "marked-secret"
	spec := nodetest.ControlPlaneAt(t, "v1.37.2")
	rendered, err := render.StaticPod(spec, layout.APIServer)
	if err != nil {
		t.Fatal(err)
	}
	edited := rendered.DeepCopy()
	container := &edited.Spec.Containers[0]
	container.Command = slices.DeleteFunc(container.Command, func(word string) bool { return strings.HasPrefix(word, "--etcd-servers=") })
	container.Command = append(container.Command, "--etcd-servers=https://ada:"+secret+"@192.0.2.9:2379", "--profiling=false")

	edits, err := handedit.Manifest(edited, []*corev1.Pod{rendered})
	if shown := fmt.Sprint(edits.Cluster, edits.Extras, edits.Patches); err != nil || strings.Contains(shown, secret) {
		t.Fatalf("got %s, %v", shown, err)
	}
	edits.Patches = edits.WholePatches
	kept, err := render.StaticPod(following(t, spec, edits), layout.APIServer)
	if err != nil || !render.SamePod(kept, edited) {
		t.Errorf("got %v, %v", kept, err)
	}
}

func following(t *testing.T, spec *config.Spec, edits handedit.Edits) *config.Spec {
	facts := spec.Facts
	for name, text := range edits.Patches {
		facts.Patches = append(facts.Patches, patch.File{Name: name, Data: []byte(text)})
	}
	stored := config.Stored{Cluster: "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.37.2\n" + edits.Cluster}
	next, found := config.StoredSpec(facts, stored, spec.Node, &spec.Endpoint)
	if next == nil {
		t.Fatal(found)
	}
	return next
}

func TestFollowingTheAdviceKeepsAKubeletsEdits(t *testing.T) {
	spec := nodetest.ControlPlaneAt(t, "v1.37.2")
	rendered, err := render.KubeletConfig(spec)
	if err != nil {
		t.Fatal(err)
	}
	edited := slices.Concat([]byte("# mine\n"), rendered, []byte("maxPods: 7\nevictionHard: {memory.available: 1Gi}\n"))
	edits, err := handedit.Kubelet(spec.Layout, edited, [][]byte{rendered})
	if err != nil || len(edits.Changes) != 2 {
		t.Fatalf("found %q, %v", edits.Changes, err)
	}
	kept, err := render.KubeletConfig(following(t, spec, edits))
	if left, _ := handedit.Kubelet(spec.Layout, edited, [][]byte{kept}); err != nil || left.Changes != nil {
		t.Errorf("after %v these are left: %q, %v", edits.Patches, left.Changes, err)
	}
}
