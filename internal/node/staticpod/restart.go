package staticpod

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/balancer"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// stopGrace is the kubelet's default for a pod's shutdown.
	stopGrace = 30 * time.Second
	// kubeletStartLimit is the age from which a kubelet counts as started.
	kubeletStartLimit = 10 * time.Second
)

// behindBalancers reports an API server whose requests the nodes' balancers could send elsewhere.
func behindBalancers(v plan.View, l layout.Layout) bool {
	return len(balancer.OnDisk(v, l).Backends) > 1
}

// planRestart ends a component whose manifest stays.
//
// The kubelet starts a stopped container again within a second, which is too soon for the balancers to notice. They would
// send requests to a new API server that still refuses everyone. So one that they use ends through its twin, and its
// port stays closed until PlanStart. It also ends before its etcd does, without which it would fail the requests that it gets.
func (r Replacement) planRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	l := r.Spec.Layout
	plain := []plan.Change{restart(r.Spec, r.Component)}
	if r.Component == layout.APIServer && !r.NotInService {
		plain = []plan.Change{leaveService(l), restart(r.Spec, r.Component)}
	}
	if slices.Contains(layout.APIClients(), r.Component) || r.NotInService || r.Alone || !takesBalancedRequests(ctx, v, r.Spec) {
		return plain, nil
	}
	if r.Component == layout.APIServer {
		return planRestartByTwin(v, l, layout.APIServer, "restart "+layout.APIServer)
	}
	if v.Wrote(l.Manifest(layout.APIServer)) { // this operation has ended it already
		return plain, nil
	}
	server, err := planRestartByTwin(v, l, layout.APIServer, "restart "+layout.APIServer+", which cannot serve without its etcd")
	drained := plan.Action{Do: func(ctx context.Context) error { return retire(ctx, v, r.Spec, layout.APIServer) }}
	return slices.Concat(server, []plan.Change{drained}, plain), err
}

// takesBalancedRequests is false without a kubelet too, since nothing would then act on a twin.
func takesBalancedRequests(ctx context.Context, v plan.View, spec *config.Spec) bool {
	if !behindBalancers(v, spec.Layout) {
		return false
	}
	seen, _ := Look(ctx, spec, layout.APIServer) // without the runtime, the restart itself fails
	return seen.running() && kubelet.Status(ctx).Active
}

// planRestartByTwin settles the restart after the write: the twin means the same, so a later run could not tell that one is owed.
func planRestartByTwin(v plan.View, l layout.Layout, component, name string) ([]plan.Change, error) {
	content, pod, err := readManifest(v, l, component)
	if err != nil {
		return nil, err
	}
	twin, err := File(l, twinOf(pod))
	twin.Path, twin.Quiet, twin.Preview = l.Manifest(component), true, content
	return []plan.Change{awaitKubeletStarted(), leaveService(l), twin, plan.Action{Name: name, Settles: component}}, err
}

// awaitKubeletStarted comes before a twin. A kubelet that is still starting ignores the removal of a pod, and keeps it for two minutes.
// It logs when it has heard from the API and takes removals. One that cannot reach the API never does, so the wait is bounded.
func awaitKubeletStarted() plan.Action {
	return plan.Action{Do: func(ctx context.Context) error {
		started := kubelet.Status(ctx).Since
		service, noService := host.Kubelet()
		if noService == nil && time.Since(started) < kubeletStartLimit {
			_ = wait.Until(ctx, kubeletStartLimit-time.Since(started), func(ctx context.Context) error {
				lines, _ := service.Log(ctx, started) // without its log, it gets the whole time
				if !strings.Contains(strings.Join(lines, "\n"), "Finished populating initial desired state of world") {
					return errors.New("the kubelet is still starting")
				}
				return nil
			})
		}
		return ctx.Err()
	}}
}

// AwaitEnd follows Plan. If a twin is ending the old pod, it waits until the new one may start.
func (r Replacement) AwaitEnd(ctx context.Context, v plan.View) error {
	if !v.Wrote(r.Spec.Layout.Manifest(r.Component)) {
		return nil
	}
	if err := retire(ctx, v, r.Spec, r.Component); err != nil {
		return err
	}
	return awaitRelease(ctx, v, r.Spec, r.Component, time.Now())
}

// PlanStart follows AwaitEnd. It puts the manifest in its twin's place, unless the kubelet has started that already.
func (r Replacement) PlanStart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	l := r.Spec.Layout
	path := l.Manifest(r.Component)
	if !v.Wrote(path) {
		return nil, nil
	}
	now, pod, err := readManifest(v, l, r.Component)
	if err != nil {
		return nil, err
	}
	if r.Pod != nil {
		pod = r.Pod
	}
	file, err := File(l, pod)
	if err != nil {
		return nil, err
	}
	file.Path, file.Quiet = path, true
	was, unreadable := render.ParseManifest(v.Original(path))
	returns := unreadable == nil && render.SamePod(was, pod)
	if returns {
		file.Content = v.Original(path)
	}
	if bytes.Equal(now, file.Content) {
		return nil, nil
	}
	seen, err := Look(ctx, r.Spec, r.Component)
	if err != nil || seen.Started() {
		return nil, err
	}
	if !returns {
		return []plan.Change{file}, nil
	}
	// The kubelet knows this pod, and would hold its earlier runs against it.
	forget := plan.Action{Do: func(ctx context.Context) error {
		return cri.With(r.Spec.Node.CRISocket, func(runtime *cri.Runtime) error {
			forgetExits(ctx, runtime, slices.DeleteFunc(seen.Containers, func(c cri.Container) bool { return c.State != cri.Exited }))
			return nil
		})
	}}
	return []plan.Change{forget, file}, nil
}

// restart stops a component's container, which the kubelet then starts again. It does not wait for that.
func restart(spec *config.Spec, component string) plan.Action {
	return plan.Action{Name: "restart " + component, Settles: component, Do: func(ctx context.Context) error {
		return cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
			containers, err := runsOf(ctx, runtime, spec, component)
			for _, container := range containers {
				if container.State != cri.Running {
					continue
				}
				stop := cutWatches(ctx, spec.Layout, runtime, container)
				err = errors.Join(err, runtime.StopContainer(ctx, container.ID, stopGrace))
				stop()
				if err == nil {
					forgetExits(ctx, runtime, containers)
				}
			}
			return err
		})
	}}
}

// forgetExits keeps the kubelet from taking a restart for a crash. While it finds an ended container, it holds the
// next one back, twice as long each time and for up to five minutes.
func forgetExits(ctx context.Context, runtime *cri.Runtime, ended []cri.Container) {
	for _, container := range ended {
		_ = runtime.RemoveContainer(ctx, container.ID) // the restart then only takes longer
	}
}
