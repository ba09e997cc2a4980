package initialize

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"slipway/internal/config"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const (
	// podQueuePatience is short: the waits for health come later, and they name what is wrong.
	podQueuePatience = 2 * time.Second
	podQueuePoll     = 10 * time.Millisecond
)

// podQueue hands a blank node's manifests to the kubelet one at a time. Under cgroup v1, systemd removes the pods' empty parent
// cgroup whenever it makes a pod's. Another pod that is being set up just then fails, and the kubelet tries it again after 10 s.
type podQueue struct {
	manifestsDir, podsDir string
	last                  string
	// gaveUp spares the later pods the wait for a kubelet that starts none.
	gaveUp bool
}

func newPodQueue(spec *config.Spec) *podQueue {
	root, _ := config.ArgValue(spec.Node.KubeletExtraArgs, "root-dir")
	return &podQueue{manifestsDir: spec.Layout.ManifestsDir(), podsDir: cmp.Or(root, spec.Layout.KubeletDir()) + "/pods"}
}

// add puts a step that writes a manifest behind the one added before it.
func (q *podQueue) add(step plan.Step) plan.Step {
	if q.last != "" {
		step.After = append(step.After, q.last)
	}
	q.last = step.Name
	step.Wait = func(ctx context.Context, _ plan.View) error { return q.waitTaken(ctx, podQueuePatience) }
	return step
}

// waitTaken ends when each manifest has a pod folder, which the kubelet makes right after the pod's cgroup.
func (q *podQueue) waitTaken(ctx context.Context, patience time.Duration) error {
	err := wait.Every(podQueuePoll).Until(ctx, patience, func(context.Context) error {
		if !q.gaveUp && entries(q.podsDir) < entries(q.manifestsDir) {
			return errors.New("a manifest has no pod yet")
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		q.gaveUp, err = true, nil
	}
	return err
}

func entries(dir string) int {
	listed, _ := os.ReadDir(dir) // no folder, no entries
	return len(listed)
}
