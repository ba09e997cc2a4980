package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	readyPatience = 4 * time.Minute
	// steady outlasts the moment at which a new kubelet replaces the static pods.
	steady = 6 * time.Second
)

// returnToService waits until a node is Ready, with the kubelet and runtime that the step brought, and lifts our cordon.
// A node that was only waiting for a pod network before is not asked for more.
func (e *execution) returnToService(ctx context.Context, step Step) error {
	api, name := e.cluster.api, step.host.facts.Name
	e.note(step, "waiting until the node is Ready")
	err := wait.Until(ctx, readyPatience, func(ctx context.Context) error {
		node, err := kube.Get[corev1.Node](ctx, api, kube.Nodes.Named(name))
		switch {
		case err != nil:
			return err
		case step.Action == Kubelet && release.Differ(node.Status.NodeInfo.KubeletVersion, e.goal.version):
			return fmt.Errorf("its kubelet last reported as %s", node.Status.NodeInfo.KubeletVersion)
		case step.runtime && step.host.runtimeLags(node):
			return fmt.Errorf("its runtime last reported as %s", node.Status.NodeInfo.ContainerRuntimeVersion)
		case render.IsReady(node), !render.IsReady(e.nodeNamed(name)) && strings.Contains(render.Readiness(node).Message, "NetworkPluginNotReady"):
			return nil
		}
		return errors.New(render.Readiness(node).Message)
	})
	if err != nil {
		return e.notReady(err)
	}
	// A new kubelet reports Ready first, and may replace the static pods a moment later.
	switch {
	case step.Action == Configure:
	case step.host.ControlPlane():
		err = e.awaitSteadyServer(ctx, step)
	case e.goal.balanced:
		err = e.awaitBalancer(ctx, step)
	}
	if err != nil {
		return e.notReady(err)
	}
	return editNode(ctx, api, name, uncordon)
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
	return finding.Errorf("NodeNotReady", "the node is not Ready after %s", readyPatience).Quoting(cause.Error()).
		Next("see `slipway doctor -f %s`; then run the same command again", e.file.Name)
}
