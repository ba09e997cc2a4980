package initialize

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"slipway/internal/plan"
)

func TestPodQueueOrdersItsSteps(t *testing.T) {
	var queue podQueue
	first, second := queue.add(plan.Step{Name: "a"}), queue.add(plan.Step{Name: "b", After: []string{"keys"}})
	if len(first.After) != 0 || first.Wait == nil || !slices.Equal(second.After, []string{"keys", "a"}) {
		t.Errorf("the steps follow %v and %v", first.After, second.After)
	}
}

func TestPodQueueWaitsForAFolderForEachManifest(t *testing.T) {
	queue := podQueue{manifestsDir: t.TempDir(), podsDir: t.TempDir()}
	create := func(dir, name string) {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// With a context that has ended, only a wait that has nothing to wait for succeeds.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	waits := func() bool { return errors.Is(queue.waitTaken(ended, time.Hour), context.Canceled) }

	create(queue.manifestsDir, "etcd.yaml")
	if !waits() {
		t.Error("it does not wait for a pod that the kubelet has not taken")
	}
	create(queue.podsDir, "uid")
	if waits() {
		t.Error("it waits for a pod that the kubelet has taken")
	}
	create(queue.manifestsDir, "kube-apiserver.yaml")
	if err := queue.waitTaken(t.Context(), 0); err != nil {
		t.Errorf("a kubelet that takes no pod fails the wait: %v", err)
	}
	if waits() {
		t.Error("it waits again for a kubelet that takes no pod")
	}
}
