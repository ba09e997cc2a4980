package node

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/wait"
)

// lateComponentsCheck, when ignored, turns the waits for the controller manager and the scheduler into warnings.
const lateComponentsCheck = "ControlPlaneComponents"

// How long such a component is waited for once the API server is healthy.
const lateComponentPatience = 15 * time.Second

// waits builds the steps that end only when each component on this node is healthy.
type waits struct {
	session *session
	spec    func(context.Context, plan.View) (*config.Spec, error)
	// skipped reports a component whose phase is left out of the run.
	skipped func(component string) bool
}

func waitPhase(component string) string { return "wait-control-plane/" + component }

func (w waits) step(component, after string) plan.Step {
	return plan.Step{Name: waitPhase(component), After: []string{after}, Wait: w.wait(component)}
}

// steps waits for everything, once the steps that put it all there are done.
func (w waits) steps(after ...string) []plan.Step {
	steps := []plan.Step{{Name: waitPhase(diagnose.Kubelet), After: after, Wait: w.wait(diagnose.Kubelet)}}
	for _, component := range diagnose.StaticPods() {
		steps = append(steps, w.step(component, waitPhase(diagnose.Kubelet)))
	}
	return steps
}

func (w waits) wait(component string) func(context.Context, plan.View) error {
	return func(ctx context.Context, v plan.View) error {
		spec, err := w.spec(ctx, v)
		if err != nil {
			return err
		}
		watcher := w.watcher(v, spec)
		switch {
		case component == diagnose.Kubelet:
			err = watcher.Kubelet(ctx)
		case !spec.ControlPlane || w.skipped(component) || component == layout.Etcd && spec.ExternalEtcd():
			return nil
		case w.optional(spec, component):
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

func (waits) optional(spec *config.Spec, component string) bool {
	all, set := spec.Cluster.FeatureGates[release.WaitForAllControlPlaneComponents]
	return (component == layout.ControllerManager || component == layout.Scheduler) &&
		(set && !all || finding.Ignored(spec.Node.IgnorePreflightErrors, lateComponentsCheck))
}

func (w waits) watcher(v plan.View, spec *config.Spec) diagnose.Watcher {
	return diagnose.Watcher{
		Spec: spec, Since: w.session.started, Warn: v.Warn,
		Ignore: slices.DeleteFunc(diagnose.StaticPods(), func(component string) bool {
			return !w.skipped(component) && !w.optional(spec, component)
		}),
	}
}

// waitRegistered waits until the kubelet has made its Node.
func waitRegistered(ctx context.Context, watcher diagnose.Watcher, connect func() (*kube.Client, error)) error {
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
			Quoting(err.Error()).Quoting(kubeletComplaints(ctx, watcher.Since)...).
			Next("check that the kubelet uses this name and can reach the server in %s, then run the same command again", spec.Layout.Kubeconfig(layout.KubeletConf))
	})
}

func waitForFile(ctx context.Context, path string, timeout time.Duration) error {
	return wait.Until(ctx, timeout, func(context.Context) error {
		if !exists(path) {
			return &fs.PathError{Op: "wait for", Path: path, Err: fs.ErrNotExist}
		}
		return nil
	})
}
