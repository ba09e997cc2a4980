package node

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

const phaseControlPlane = "control-plane"

// roll takes a live control plane to a new Spec, one component at a time. A component restarts once if its
// manifest changes or a file owes it a restart, and otherwise not at all. On a worker it has no work.
type roll struct {
	session *session
	// previous is what runs now, and spec what is to run.
	previous, spec *config.Spec
	// kubeconfig is an administrator's. Empty means admin.conf.
	kubeconfig string
	// skipEtcd leaves the local etcd as it is.
	skipEtcd bool
	// moving is set for a lone control plane that takes another address, at which its etcd cannot be asked yet.
	moving bool
	// settled names components whose manifests stay, though this release of slipway would word them otherwise.
	settled []string
	// prepare, if set, plans what goes with a component's new manifest, such as its certificates.
	prepare componentPlan

	// lone is set once this run has stopped the API server of a cluster's only control plane.
	lone bool
	// etcdUnasked fails the run only once a new etcd version is kept: it may well have its data, and have changed it.
	etcdUnasked error
}

type (
	componentPlan = func(ctx context.Context, v plan.View, component string) ([]plan.Change, error)
	componentWait = func(ctx context.Context, v plan.View, component string) error
)

// steps are all under "control-plane", and follow one another.
func (r *roll) steps(after ...string) []plan.Step {
	steps := []plan.Step{{Name: phaseControlPlane + "/refusals", After: after, Plan: r.planRefusals}}
	after = []string{steps[0].Name}
	add := func(component, name string, planner componentPlan, wait componentWait) {
		step := plan.Step{Name: controlPlanePhase(component) + "/" + name, After: after}
		if planner != nil && slices.Contains(r.components(), component) {
			step.Plan = func(ctx context.Context, v plan.View) ([]plan.Change, error) { return planner(ctx, v, component) }
		}
		if wait != nil && slices.Contains(r.components(), component) {
			step.Wait = func(ctx context.Context, v plan.View) error { return r.bounded(ctx, v, component, wait) }
		}
		steps, after = append(steps, step), []string{step.Name}
	}
	// An API server that restarts too drains while its etcd still answers. Its own steps then find less to do.
	add(layout.Etcd, "prepare", r.planPrepare, nil)
	add(layout.APIServer, "prepare", r.planPrepare, nil)
	add(layout.APIServer, "stop-before-etcd", r.planSharedStop, r.waitStopped)
	add(layout.Etcd, "stop", r.planStop, r.waitStopped)
	add(layout.Etcd, "release", nil, r.waitReleased)
	add(layout.Etcd, "start", r.planStart, nil)
	add(layout.APIServer, "release-with-etcd", nil, r.waitReleased)
	add(layout.APIServer, "start-with-etcd", r.planSharedStart, nil)
	add(layout.Etcd, "health", nil, r.waitHealthy)
	add(layout.Etcd, "data", nil, func(ctx context.Context, v plan.View, _ string) error { return r.checkEtcdData(ctx, v) })
	add(layout.Etcd, "keep", r.planKeepEtcd, func(context.Context, plan.View, string) error { return r.etcdUnasked })
	for _, component := range apiComponents() {
		if component != layout.APIServer {
			add(component, "prepare", r.planPrepare, nil)
		}
		add(component, "stop", r.planStop, r.waitStopped)
		add(component, "release", nil, r.waitReleased)
		add(component, "start", r.planStart, nil)
		add(component, "health", nil, r.waitHealthy)
		add(component, "lease", r.planLease, nil)
	}
	return steps
}

// bounded ends a wait at the upgradeManifests timeout.
func (r *roll) bounded(ctx context.Context, v plan.View, component string, wait componentWait) error {
	limit := r.spec.Timeouts.UpgradeManifests.Duration
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := wait(limited, v, component)
	if err == nil || limited.Err() == nil || ctx.Err() != nil {
		return err
	}
	return append(diagnose.Watcher{Spec: r.spec}.Examine(ctx, component),
		finding.Errorf("ComponentHealth", "%s was not replaced within %s", component, limit).Next("on a slow host, raise timeouts.upgradeManifests"))
}

// components are the static pods that the roll answers for.
func (r *roll) components() []string {
	return slices.DeleteFunc(componentsOf(r.spec), func(component string) bool { return r.skipEtcd && component == layout.Etcd })
}

// restarts names the components that the roll would restart, as things stand in the view.
func (r *roll) restarts(v plan.View) ([]string, error) {
	var restarts []string
	for _, component := range r.components() {
		_, differs, err := r.pod(v, component)
		if err != nil {
			return nil, err
		}
		if differs || v.Owed(component) {
			restarts = append(restarts, component)
		}
	}
	return restarts, nil
}

// pod renders a component, and reports whether its manifest says something else.
func (r *roll) pod(v plan.View, component string) (pod *corev1.Pod, differs bool, err error) {
	host, err := renderHost(v, r.spec)
	if err != nil {
		return nil, false, err
	}
	old := readManifest(v, r.spec.Layout, component)
	if old != nil && slices.Contains(r.settled, component) {
		return old, false, nil
	}
	if component == layout.Etcd && old != nil {
		pod, err = host.EtcdPod(notBelow(r.spec, old), etcd.LocalOf(old).Joined)
	} else {
		pod, err = host.StaticPod(r.spec, component)
	}
	return pod, err == nil && (old == nil || !render.SamePod(old, pod)), err
}

// notBelow keeps an etcd that is newer than the Spec's: etcd cannot be relied on to read a later version's data.
func notBelow(spec *config.Spec, running *corev1.Pod) *config.Spec {
	tag := imageTag(running)
	if !release.Older(release.TagOf(spec.Image(layout.Etcd)), tag) {
		return spec
	}
	return withEtcdTag(spec, tag)
}

func withEtcdTag(spec *config.Spec, tag string) *config.Spec {
	changed, local := *spec, *spec.Cluster.Etcd.Local
	local.ImageTag, changed.Cluster.Etcd.Local = tag, &local
	r := spec.Release
	changed.Release, _ = release.For(release.Keys{ControlPlane: r.Kubernetes(), Kubelet: r.Kubelet(), Kubeadm: r.Kubeadm(), Etcd: tag}) // these resolved before
	return &changed
}

func (r *roll) planPrepare(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	if _, differs, err := r.pod(v, component); err != nil || !differs || r.prepare == nil {
		return nil, err
	}
	return r.prepare(ctx, v, component)
}

// planSharedStop stops the API server before its etcd, when both must restart. Left running, it would hold every
// request until its timeout, among them two that the kubelet makes before it starts the new etcd.
func (r *roll) planSharedStop(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	restarts, err := r.restarts(v)
	if err != nil || !slices.Contains(restarts, layout.Etcd) {
		return nil, err
	}
	if _, differs, err := r.pod(v, component); err != nil || !differs {
		return nil, err
	}
	if err := r.checkQuorum(ctx, v); err != nil {
		return nil, err
	}
	if health, _ := etcdHealth(ctx, v, r.previous); len(health) == 1 {
		r.lone = true
	}
	return r.planStop(ctx, v, component)
}

// planSharedStart starts a lone API server beside its etcd. One that others stand in for waits until etcd is healthy.
func (r *roll) planSharedStart(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	if !r.lone {
		return nil, nil
	}
	return r.planStart(ctx, v, component)
}

// planStop makes the old process end: by a new manifest, or else through the runtime.
func (r *roll) planStop(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	pod, differs, err := r.pod(v, component)
	if err != nil || !differs && !v.Owed(component) {
		return nil, err
	}
	changes, err := planRootless(v, r.spec, component)
	if err != nil {
		return nil, err
	}
	if component == layout.Etcd {
		if err := r.checkQuorum(ctx, v); err != nil {
			return nil, err
		}
		if err := r.rememberEtcdData(ctx, v); err != nil {
			return nil, err
		}
		if old := readManifest(v, r.spec.Layout, component); old != nil {
			if _, err := v.Remember(etcdTagBefore, func() (string, error) { return imageTag(old), nil }); err != nil {
				return nil, err
			}
		}
	}
	if !differs {
		return append(changes, restartStaticPod(r.spec, component)), nil
	}
	if !r.session.DryRun {
		pod = twinOf(pod)
	}
	file, err := manifestFile(r.spec.Layout, pod)
	// Settled first: after a crash in between, the manifest still differs and so brings the restart.
	return append(changes, plan.Action{Settles: component}, file), err
}

// twinOf returns a pod that means the same, but that the kubelet takes for another one.
//
// A kubelet that gets a static pod while its forerunner is still ending puts it aside for 10 to 15 seconds.
// So the twin goes in first, to end the old pod, and the manifest proper follows the moment that has ended.
// Should this process die in between, the kubelet runs the twin, which is as good.
func twinOf(pod *corev1.Pod) *corev1.Pod {
	twin := pod.DeepCopy()
	for _, container := range twin.Spec.Containers {
		if words := container.Command; container.Name == pod.Name && len(words) > 2 {
			words[1], words[2] = words[2], words[1]
		}
	}
	if !render.SamePod(pod, twin) {
		return pod
	}
	return twin
}

// planStart puts the manifest in its twin's place, unless the kubelet has started that already.
func (r *roll) planStart(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	pod, differs, err := r.pod(v, component)
	if err != nil || differs || !v.Wrote(r.spec.Layout.Manifest(component)) {
		return nil, err
	}
	file, err := manifestFile(r.spec.Layout, pod)
	if err != nil {
		return nil, err
	}
	if now, _ := v.ReadFile(file.Path); bytes.Equal(now, file.Content) {
		return nil, nil
	}
	if seen, err := look(ctx, r.spec, component); err != nil || seen.started() {
		return nil, err
	}
	file.Quiet = true
	return []plan.Change{file}, nil
}

// etcdTagBefore names a value in the journal.
const etcdTagBefore = "etcd-tag"

// planKeepEtcd follows etcd's health check. A new version may have changed the data, so the old one must not come back.
func (r *roll) planKeepEtcd(_ context.Context, v plan.View, component string) ([]plan.Change, error) {
	path := r.spec.Layout.Manifest(component)
	pod := readManifest(v, r.spec.Layout, component)
	if pod == nil || !v.Wrote(path) {
		return nil, nil
	}
	before, err := v.Remember(etcdTagBefore, func() (string, error) { return imageTag(pod), nil })
	if err != nil || before == imageTag(pod) {
		return nil, err
	}
	return []plan.Change{plan.Action{Name: "keep etcd at " + imageTag(pod) + " from here on, even if a later step fails", Keeps: []string{path}}}, nil
}

func (r *roll) adminKubeconfig() string {
	return cmp.Or(r.kubeconfig, r.spec.Layout.Kubeconfig(layout.AdminConf))
}
