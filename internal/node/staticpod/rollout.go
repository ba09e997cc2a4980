package staticpod

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Phase is the path of a Rollout's steps.
const Phase = "control-plane"

// Rollout takes a live control plane to a new Spec, one component at a time. A component restarts once if its
// manifest changes or a file owes it a restart, and otherwise not at all. The API server also restarts for a new pod of etcd,
// and behind balancers for any restart of etcd. On a worker it has no work.
type Rollout struct {
	Node *node.Node
	// Previous is what runs now, and Spec what is to run.
	Previous, Spec *config.Spec
	// Kubeconfig is an administrator's. Empty means admin.conf.
	Kubeconfig string
	// SkipEtcd leaves the local etcd as it is.
	SkipEtcd bool
	// ClientsFirst is for the way down, on which the API server must stay the newest.
	ClientsFirst bool
	// Moving is set where a change of addresses keeps etcd from being asked, and this member has no quorum to lose.
	Moving bool
	// Peers, if set, replace the list of members that this one joined.
	Peers []render.EtcdMember
	// Settled names components whose manifests stay, though this release of slipway would word them otherwise.
	Settled []string
	// StaysUnfinished keeps the journal after a rollback that could not put everything back.
	// The stored config does not explain what stays, so without the journal the next run would take it for hand edits.
	StaysUnfinished bool
	// Edit, if set, changes the pod of a settled component, whose hand edits so stay.
	Edit func(*corev1.Pod)
	// Prepare, if set, plans what goes with a component's new manifest, such as its certificates.
	Prepare componentPlan

	// lone is set once this run has stopped the API server of a cluster's only control plane.
	lone bool
	// stopped has, for each component, when this run saw that its old process had ended.
	stopped map[string]time.Time
	// etcdUnasked fails the run only after a new etcd version is kept: that version may already have changed the data.
	etcdUnasked error
}

type (
	componentPlan = func(ctx context.Context, v plan.View, component string) ([]plan.Change, error)
	componentWait = func(ctx context.Context, v plan.View, component string) error
)

// Steps are all under "control-plane", and follow one another.
func (r *Rollout) Steps(after ...string) []plan.Step {
	r.stopped = map[string]time.Time{}
	steps := []plan.Step{{Name: Phase + "/refusals", After: after, Plan: r.planRefusals}}
	after = []string{steps[0].Name}
	add := func(component, name string, planner componentPlan, await componentWait) {
		step := plan.Step{Name: node.PodPhase(component) + "/" + name, After: after}
		if planner != nil && slices.Contains(r.Components(), component) {
			step.Plan = plan.With(component, planner)
		}
		if await != nil && slices.Contains(r.Components(), component) {
			step.Plan = plan.Then(step.Plan, func(ctx context.Context, v plan.View) error { return r.bounded(ctx, v, component, await) })
		}
		steps, after = append(steps, step), []string{step.Name}
	}
	// An API server that restarts too drains while its etcd still answers. Its own steps then find less to do.
	add(layout.Etcd, "prepare", r.planPrepare, nil)
	add(layout.APIServer, "prepare", r.planPrepare, nil)
	add(layout.APIServer, "same-etcd", nil, r.checkSameEtcd)
	add(layout.APIServer, "stop-before-etcd", r.planSharedStop, r.waitStopped)
	add(layout.Etcd, "stop", r.planStop, r.waitStopped)
	add(layout.Etcd, "release", nil, r.waitReleased)
	add(layout.Etcd, "start", r.planStart, nil)
	add(layout.APIServer, "release-with-etcd", nil, r.waitReleased)
	add(layout.APIServer, "start-with-etcd", r.planSharedStart, nil)
	add(layout.Etcd, "health", nil, r.waitHealthy)
	add(layout.Etcd, "data", nil, func(ctx context.Context, v plan.View, _ string) error { return r.checkEtcdData(ctx, v) })
	add(layout.Etcd, "keep", r.planKeepEtcd, func(context.Context, plan.View, string) error { return r.etcdUnasked })
	order := layout.APIComponents()
	if r.ClientsFirst {
		order = append(layout.APIClients(), layout.APIServer)
	}
	for _, component := range order {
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
func (r *Rollout) bounded(ctx context.Context, v plan.View, component string, await componentWait) error {
	limit := r.Spec.Timeouts.UpgradeManifests.Duration
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := await(limited, v, component)
	if err == nil || limited.Err() == nil || ctx.Err() != nil {
		return err
	}
	return append(diagnose.Watcher{Spec: r.Spec}.Examine(ctx, component),
		finding.Errorf("ComponentHealth", "%s was not replaced within %s", component, limit).Next("on a slow host, raise timeouts.upgradeManifests"))
}

// Components are the static pods that the rollout answers for.
func (r *Rollout) Components() []string {
	return slices.DeleteFunc(r.Spec.Components(), func(component string) bool { return r.SkipEtcd && component == layout.Etcd })
}

// Restarts names the components that the rollout would restart, as things stand in the view.
func (r *Rollout) Restarts(v plan.View) ([]string, error) {
	var (
		restarts    []string
		takesServer bool
	)
	for _, component := range r.Components() {
		_, differs, err := r.Pod(v, component)
		if err != nil {
			return nil, err
		}
		if component == layout.Etcd {
			takesServer = differs || v.Owed(component) && behindBalancers(v, r.Spec.Layout)
		}
		if differs || v.Owed(component) || takesServer && component == layout.APIServer {
			restarts = append(restarts, component)
		}
	}
	return restarts, nil
}

// Pod renders a component, and reports whether its manifest says something else.
func (r *Rollout) Pod(v plan.View, component string) (pod *corev1.Pod, differs bool, err error) {
	host, err := Host(v, r.Spec)
	if err != nil {
		return nil, false, err
	}
	old := node.Manifest(v, r.Spec.Layout, component)
	if old != nil && slices.Contains(r.Settled, component) {
		if pod = old.DeepCopy(); r.Edit != nil {
			r.Edit(pod)
		}
		return pod, !render.SamePod(old, pod), nil
	}
	if component == layout.Etcd && old != nil {
		joined := etcd.LocalOf(old).Joined
		if joined != nil && r.Peers != nil {
			joined = r.Peers
		}
		pod, err = host.EtcdPod(NotBelow(r.Spec, old), joined)
	} else {
		pod, err = host.StaticPod(r.Spec, component)
	}
	return pod, err == nil && (old == nil || !render.SamePod(old, pod)), err
}

// NotBelow keeps an etcd that is newer than the Spec's: etcd cannot be relied on to read a later version's data.
func NotBelow(spec *config.Spec, running *corev1.Pod) *config.Spec {
	tag := render.ImageTag(running)
	if !release.Older(release.TagOf(spec.Image(layout.Etcd)), tag) {
		return spec
	}
	return WithEtcdTag(spec, tag)
}

// WithEtcdTag is a copy of a Spec with another version of its local etcd.
func WithEtcdTag(spec *config.Spec, tag string) *config.Spec {
	changed, local := *spec, *spec.Cluster.Etcd.Local
	local.ImageTag, changed.Cluster.Etcd.Local = tag, &local
	r := spec.Release
	changed.Release, _ = release.For(release.Keys{ControlPlane: r.Kubernetes(), Kubelet: r.Kubelet(), Kubeadm: r.Kubeadm(), Etcd: tag}) // these resolved before
	return &changed
}

func (r *Rollout) planPrepare(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	if _, differs, err := r.Pod(v, component); err != nil || !differs || r.Prepare == nil {
		return nil, err
	}
	return r.Prepare(ctx, v, component)
}

// planSharedStop stops the API server before an etcd that gets a new pod, whether or not its own changes. Left running, it would hold every
// request until its timeout, among them two that the kubelet makes before it starts the new etcd.
func (r *Rollout) planSharedStop(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	restarts, err := r.Restarts(v)
	if err != nil || !slices.Contains(restarts, layout.Etcd) {
		return nil, err
	}
	_, differs, err := r.Pod(v, component)
	if _, newEtcd, _ := r.Pod(v, layout.Etcd); err != nil || !differs && (!newEtcd || v.Wrote(r.Spec.Layout.Manifest(component))) { // Restarts has rendered etcd
		return nil, err
	}
	if !r.Moving { // the guard that etcd's own replacement passes would come too late for the API server
		if err := canStopEtcd(ctx, v, r.Previous).Err(); err != nil {
			return nil, err
		}
	}
	if health, _ := etcd.HealthOf(ctx, v.ReadFile, r.Previous, nil); len(health) == 1 {
		r.lone = true
	}
	if differs {
		return r.planStop(ctx, v, component)
	}
	return planRestartByTwin(v, r.Spec.Layout, component, "restart "+component+", which would hold its etcd's start up")
}

// planSharedStart starts a lone API server beside its etcd. One that others stand in for waits until etcd is healthy.
func (r *Rollout) planSharedStart(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	if !r.lone {
		return nil, nil
	}
	return r.planStart(ctx, v, component)
}

// planStop makes the old process end.
func (r *Rollout) planStop(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	pod, differs, err := r.Pod(v, component)
	if err != nil || !differs && !v.Owed(component) {
		return nil, err
	}
	delete(r.stopped, component)
	owners, err := planRootless(v, r.Spec, component)
	if err != nil {
		return nil, err
	}
	changes, err := Replacement{Spec: r.Spec, Component: component, Pod: pod, Alone: r.Moving, throughTwin: true}.Plan(ctx, v)
	if err == nil && component == layout.Etcd {
		err = r.rememberEtcd(ctx, v)
	}
	return append(owners, changes...), err
}

// PlanMove puts the API server, and etcd before it, at a new address. The kubelet cannot reach the API meanwhile, and one
// in that state does not replace a pod. So the pods are replaced while it is stopped, and it is owed a restart.
func (r *Rollout) PlanMove(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var stops, manifests []plan.Change
	for _, component := range []string{layout.APIServer, layout.Etcd} {
		if !slices.Contains(r.Components(), component) {
			continue
		}
		pod, differs, err := r.Pod(v, component)
		if err != nil {
			return nil, err
		}
		if !differs {
			continue
		}
		owners, ownersErr := planRootless(v, r.Spec, component)
		changes, err := Replacement{Spec: r.Spec, Component: component, Pod: pod, Alone: r.Moving, owes: []string{kubelet.Owed}}.Plan(ctx, v)
		if err := cmp.Or(err, ownersErr); err != nil {
			return nil, err
		}
		stop := restart(r.Spec, component)
		stop.Name = "stop " + component
		stops, manifests = append(stops, stop), slices.Concat(manifests, owners, changes)
	}
	if stops == nil {
		return nil, nil
	}
	service, err := host.Kubelet()
	if err != nil {
		return nil, err
	}
	before := []plan.Change{plan.Action{Name: "stop the kubelet", Owes: []string{kubelet.Owed}, Do: service.Stop}, leaveService(r.Spec.Layout)}
	return slices.Concat(before, stops, manifests), nil
}

// waitStopped waits until the process from before our manifest has ended.
func (r *Rollout) waitStopped(ctx context.Context, v plan.View, component string) error {
	if !v.Wrote(r.Spec.Layout.Manifest(component)) {
		return nil
	}
	err := retire(ctx, v, r.Spec, component)
	if r.stopped[component].IsZero() {
		r.stopped[component] = time.Now()
	}
	return err
}

func (r *Rollout) waitReleased(ctx context.Context, v plan.View, component string) error {
	if !v.Wrote(r.Spec.Layout.Manifest(component)) {
		return nil
	}
	return awaitRelease(ctx, v, r.Spec, component, cmp.Or(r.stopped[component], time.Now()))
}

func (r *Rollout) planStart(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	pod, differs, err := r.Pod(v, component)
	if err != nil || differs {
		return nil, err
	}
	return Replacement{Spec: r.Spec, Component: component, Pod: pod}.PlanStart(ctx, v)
}

// etcdTagBefore names a value in the journal.
const etcdTagBefore = "etcd-tag"

// planKeepEtcd follows etcd's health check. A new version may have changed the data, so the old one must not come back.
func (r *Rollout) planKeepEtcd(_ context.Context, v plan.View, component string) ([]plan.Change, error) {
	path := r.Spec.Layout.Manifest(component)
	pod := node.Manifest(v, r.Spec.Layout, component)
	if pod == nil || !v.Wrote(path) {
		return nil, nil
	}
	before, err := v.Remember(etcdTagBefore, func() (string, error) { return render.ImageTag(pod), nil })
	if err != nil || before == render.ImageTag(pod) {
		return nil, err
	}
	return []plan.Change{plan.Action{Name: "keep etcd at " + render.ImageTag(pod) + " from here on, even if a later step fails", Keeps: []string{path}}}, nil
}

func (r *Rollout) adminKubeconfig() string {
	return cmp.Or(r.Kubeconfig, r.Spec.Layout.Kubeconfig(layout.AdminConf))
}
