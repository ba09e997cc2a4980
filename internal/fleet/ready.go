package fleet

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	readyPatience = 4 * time.Minute
	// steady outlasts the moment at which a new kubelet replaces the static pods.
	steady = 6 * time.Second
)

// isReady waits until a node is Ready, and reports what the step expects.
// A node that was only waiting for a pod network before is not asked for more.
func isReady(ctx context.Context, e *execution, step Step) error {
	name := step.host.facts.Name
	e.note(step, "waiting until the node is Ready")
	return e.notReady(wait.Until(ctx, readyPatience, func(ctx context.Context) error {
		node, err := kube.Get[corev1.Node](ctx, e.cluster.api, kube.Nodes.Named(name))
		for i := 0; err == nil && i < len(step.expects); i++ {
			err = step.expects[i](node)
		}
		if err != nil || render.IsReady(node) || !render.IsReady(e.nodeNamed(name)) && strings.Contains(render.Readiness(node).Message, "NetworkPluginNotReady") {
			return err
		}
		return errors.New(render.Readiness(node).Message)
	}))
}

// isSteady is isReady for a new kubelet or runtime, which reports Ready first and may replace the static pods a moment later.
func isSteady(ctx context.Context, e *execution, step Step) error {
	switch err := isReady(ctx, e, step); {
	case err != nil:
		return err
	case step.host.ControlPlane():
		return e.notReady(e.awaitSteadyServer(ctx, step))
	case e.goal.balanced:
		return e.notReady(e.awaitBalancer(ctx, step))
	}
	return nil
}

func (e *execution) awaitSteadyServer(ctx context.Context, step Step) error {
	e.note(step, "waiting until its API server stays ready")
	server, since := e.cluster.api.At("https://"+e.endpoint(step.host)), time.Now()
	return wait.Until(ctx, readyPatience, func(ctx context.Context) error {
		if _, err := server.Raw(ctx, "/readyz"); err != nil {
			since = time.Now()
			return err
		}
		if time.Since(since) < steady {
			return errors.New("its API server is ready only now and then")
		}
		return nil
	})
}

// awaitBalancer waits for a heartbeat that is late enough to have come through the balancer that stays.
func (e *execution) awaitBalancer(ctx context.Context, step Step) error {
	e.note(step, "waiting until it is heard through its balancer")
	path, began := kube.Leases.In(corev1.NamespaceNodeLease).Named(step.host.facts.Name), time.Now()
	var seen string
	return wait.Until(ctx, readyPatience, func(ctx context.Context) error {
		lease, err := kube.Get[metav1.PartialObjectMetadata](ctx, e.cluster.api, path)
		switch {
		case err != nil:
			return err
		case seen == "" || time.Since(began) < steady:
			seen = lease.ResourceVersion
		case lease.ResourceVersion != seen:
			return nil
		}
		return errors.New("its kubelet has stopped renewing its lease")
	})
}

func (e *execution) notReady(cause error) error {
	if cause == nil {
		return nil
	}
	return finding.Errorf("NodeNotReady", "the node is not Ready after %s", readyPatience).Quoting(cause.Error()).
		Next("see `slipway doctor -f %s`; then run the same command again", e.file.Name)
}
