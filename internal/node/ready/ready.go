// Package ready has the waits of a node that is being built.
package ready

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/wait"
)

// lateComponentsCheck, when ignored, turns the waits for the controller manager and the scheduler into warnings.
const lateComponentsCheck = "ControlPlaneComponents"

// How long such a component is waited for once the API server is healthy.
const lateComponentPatience = 15 * time.Second

// Waits builds the steps that end only when each component on a new node is healthy.
type Waits struct {
	Node *node.Node
	Spec func(context.Context, plan.View) (*config.Spec, error)
	// Skipped reports a component whose phase is left out of the run.
	Skipped func(component string) bool
}

// For is the Waits of a run that knows its Spec from the start, and leaves nothing out.
func For(n *node.Node, spec *config.Spec) Waits {
	return Waits{Node: n, Spec: func(context.Context, plan.View) (*config.Spec, error) { return spec, nil }, Skipped: func(string) bool { return false }}
}

// Phase is the step that waits for a component.
func Phase(component string) string { return "wait-control-plane/" + component }

// Step waits for one component.
func (w Waits) Step(component, after string) plan.Step {
	return plan.Step{Name: Phase(component), After: []string{after}, Wait: w.wait(component)}
}

// Steps waits for everything, once the steps that put it all there are done.
func (w Waits) Steps(after ...string) []plan.Step {
	steps := []plan.Step{{Name: Phase(diagnose.Kubelet), After: after, Wait: w.wait(diagnose.Kubelet)}}
	for _, component := range layout.StaticPods() {
		steps = append(steps, w.Step(component, Phase(diagnose.Kubelet)))
	}
	return steps
}

func (w Waits) wait(component string) func(context.Context, plan.View) error {
	return func(ctx context.Context, v plan.View) error {
		spec, err := w.Spec(ctx, v)
		if err != nil {
			return err
		}
		watcher := w.Watcher(v, spec)
		switch {
		case component == diagnose.Kubelet:
			err = watcher.Kubelet(ctx)
		case !spec.ControlPlane || w.Skipped(component) || component == layout.Etcd && spec.ExternalEtcd():
			return nil
		case optional(spec, component):
			return waitOptional(ctx, v, watcher, component)
		default:
			err = watcher.Guard(ctx, func(ctx context.Context) error { return watcher.Component(ctx, component) })
		}
		if err == nil {
			v.Notef("%s is healthy", component)
		}
		return err
	}
}

func waitOptional(ctx context.Context, v plan.View, watcher diagnose.Watcher, component string) error {
	limited, cancel := context.WithTimeout(ctx, lateComponentPatience)
	defer cancel()
	err := watcher.Component(limited, component)
	switch {
	case err == nil:
		v.Notef("%s is healthy", component)
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		v.Warn(finding.Warnf(lateComponentsCheck, "%s is not healthy yet", component).Next("`slipway doctor` shows how it goes on"))
	default:
		for _, cause := range finding.From(err) {
			v.Warn(cause)
		}
	}
	return nil
}

func optional(spec *config.Spec, component string) bool {
	all, set := spec.Cluster.FeatureGates[release.WaitForAllControlPlaneComponents]
	return (component == layout.ControllerManager || component == layout.Scheduler) &&
		(set && !all || finding.Ignored(spec.Node.IgnorePreflightErrors, lateComponentsCheck))
}

// Watcher passes over the components that the run does not depend on.
func (w Waits) Watcher(v plan.View, spec *config.Spec) diagnose.Watcher {
	watcher := w.Node.Watcher(v, spec)
	watcher.Ignore = slices.DeleteFunc(layout.StaticPods(), func(component string) bool { return !w.Skipped(component) && !optional(spec, component) })
	return watcher
}

// Steady is the last wait: what was healthy must still run.
func (w Waits) Steady() plan.Step {
	return plan.Step{Name: Phase("steady"), Wait: func(ctx context.Context, v plan.View) error {
		spec, err := w.Spec(ctx, v)
		if err != nil {
			return err
		}
		return w.Watcher(v, spec).Steady(ctx)
	}}
}

// Registered waits until the kubelet has made its Node.
func Registered(ctx context.Context, watcher diagnose.Watcher, connect func() (*kube.Client, error)) error {
	spec := watcher.Spec
	client, err := connect()
	if err != nil {
		return err
	}
	registered := func(ctx context.Context) error {
		_, err := client.Raw(ctx, kube.Nodes.Named(spec.Node.Name))
		return err
	}
	if registered(ctx) == nil {
		return nil
	}
	return watcher.Guard(ctx, func(ctx context.Context) error {
		err := wait.Until(ctx, spec.Timeouts.KubeletHealthCheck.Duration, registered)
		if err == nil || ctx.Err() != nil {
			return err
		}
		return finding.Errorf("NodeRegistration", "the kubelet has not registered the Node %s", spec.Node.Name).
			Quoting(err.Error()).Quoting(kubelet.Complaints(ctx, watcher.Since)...).
			Next("check that the kubelet uses this name and can reach the server in %s, then run the same command again", spec.Layout.Kubeconfig(layout.KubeletConf))
	})
}

// Answers waits for an API server at the client's address.
func Answers(ctx context.Context, client *kube.Client, timeout time.Duration) error {
	return wait.Until(ctx, timeout, func(ctx context.Context) error {
		_, err := client.Raw(ctx, "/version")
		return err
	})
}

// RotatingCert keeps a run from outrunning the kubelet, which would leave it a certificate that expires.
// approved says that the run has set up the approval of the kubelet's request.
func RotatingCert(ctx context.Context, v plan.View, watcher diagnose.Watcher, approved bool) error {
	spec := watcher.Spec
	if rotates, set := spec.Kubelet.Bool("rotateCertificates"); set && !rotates {
		return nil
	}
	path, timeout := kubelet.RotatingCert(spec), spec.Timeouts.TLSBootstrap.Duration
	// In these cases nobody may ever sign the request.
	if !approved || !v.Exists(spec.Cluster.CertificatesDir+"/ca.key") || slices.Contains(watcher.Ignore, layout.ControllerManager) {
		timeout = EndpointPatience
	}
	return watcher.Guard(ctx, func(ctx context.Context) error {
		err := wait.Until(ctx, timeout, func(context.Context) error { _, err := os.Stat(path); return err })
		if err != nil && ctx.Err() == nil {
			v.Warn(finding.Warnf("KubeletCertRotation", "the kubelet has not written %s, so kubelet.conf keeps a certificate that will expire", path).
				Next("once the file is there, run `%s init phase kubelet-finalize all`", spec.Program))
		}
		return ctx.Err()
	})
}

// EndpointPatience is how long the cluster's address gets before the operator is told.
const EndpointPatience = 5 * time.Second

// EndpointCheck names the findings about the cluster's address.
const EndpointCheck = "ControlPlaneEndpoint"
