package node

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// RestoreOptions are the choices of restore. An empty one is taken from the backup where that fits this host.
type RestoreOptions struct {
	Options
	NodeName, Address, CRISocket string
	Ignored                      []string
	// Confirm is called before the first change.
	Confirm func(RestoreResult) error
}

// RestoreResult is what a restore will do, or has done.
type RestoreResult struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	// DataDir is empty with external etcd.
	DataDir string `json:"dataDir,omitempty"`
	// DataRestored reports that an unfinished run has put the backup's data there already.
	DataRestored bool `json:"-"`
	// Saved are the folders that hold what was replaced.
	Saved []string `json:"saved,omitempty"`
	// Backend is set when the other nodes' own load balancers must be told of this API server.
	Backend string `json:"backend,omitempty"`
	// Others are the cluster's other control-plane Nodes.
	Others []string `json:"others,omitempty"`
}

// restoreRun borrows init's waits and its way to the API.
type restoreRun struct {
	*initRun
	confirm func(RestoreResult) error
	archive *backup.Archive
	move    backup.Move
	state   State
	// files are the backup's, as this host is to have them.
	files backup.Files
	// pods are the components' manifests among them.
	pods map[string]*corev1.Pod
}

// Restore makes this host the control plane in a backup, with an etcd of one member.
func Restore(ctx context.Context, archive *backup.Archive, options RestoreOptions) (RestoreResult, error) {
	if runtime.GOOS != "linux" {
		return RestoreResult{}, finding.Errorf("", "a control plane runs only on Linux").Next("restore it there; --verify-only works here too")
	}
	if err := options.requirePrivilege(options.Ignored); err != nil {
		return RestoreResult{}, err
	}
	r, err := resolveRestore(ctx, archive, options)
	if err != nil {
		return RestoreResult{}, err
	}
	if r.session, err = options.open(r.spec.Layout, "restore", r.spec.Cluster.CertificatesDir+"/ca.crt"); err != nil {
		return RestoreResult{}, err
	}
	defer r.session.unlock()
	if err := r.fitCredentials(r.session.View(phasePreflight)); err != nil {
		return RestoreResult{}, err
	}
	r.api = connector(r.connect)
	if !r.DryRun {
		r.session.Store = kube.Store{Connect: r.api, Timeout: apiTimeout(r.spec)}
	}
	result := r.describe()
	err = r.session.run(ctx, r.steps(&result))
	return result, err
}

// steps is the whole of restore. Nothing that runs is disturbed until the new data and the images are there.
func (r *restoreRun) steps(result *RestoreResult) []plan.Step {
	spec, waits := r.spec, r.waits()
	steps := []plan.Step{
		{Name: "preflight/checks", Plan: r.planChecks},
		{Name: "preflight/images", After: []string{"preflight/checks"}, Plan: r.planImages},
		{Name: "etcd/stage", After: []string{"preflight/checks"}, Plan: r.planStage},
		{Name: "stop", After: []string{phasePreflight, "etcd/stage"}, Plan: r.planStop},
		{Name: "files", After: []string{"stop"}, Plan: r.planFiles},
		{Name: "etcd/swap", After: []string{"files"}, Plan: r.planSwap},
		{Name: "control-plane/first", After: []string{"etcd"}, Plan: r.planManifests(layout.Etcd, layout.APIServer)},
		{Name: phaseKubeletStart, After: []string{"control-plane"}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return planKubeletRestart(ctx, v, spec, false)
		}},
		waits.step(diagnose.Kubelet, phaseKubeletStart),
		waits.step(layout.Etcd, waitPhase(diagnose.Kubelet)),
		waits.step(layout.APIServer, waitPhase(layout.Etcd)),
		{Name: "control-plane/leases", After: []string{waitPhase(layout.APIServer)}, Plan: r.planLeases},
		{Name: "control-plane/clients", After: []string{"control-plane/leases"}, Plan: r.planManifests(apiClients()...)},
		waits.step(layout.ControllerManager, "control-plane/clients"),
		waits.step(layout.Scheduler, "control-plane/clients"),
		{Name: "balancer", After: []string{waitPhase(layout.APIServer)}, Plan: r.planBalancerList},
		{Name: "wait-control-plane/endpoint", After: []string{waitPhase(layout.APIServer)}, Wait: r.warnOfEndpoint},
		{Name: "mark-control-plane/node", After: []string{waitPhase(layout.APIServer)}, Wait: r.waitRegistered},
		{Name: "mark-control-plane/mark", After: []string{"mark-control-plane/node"}, Plan: r.planMark},
		{Name: "kubelet-finalize/wait", After: []string{"control-plane"}, Wait: r.waitRotatingCert},
		{Name: "kubelet-finalize/use", After: []string{"kubelet-finalize"}, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return planCertRotation(v, spec)
		}},
	}
	return append(steps, finalStep(steps, func(ctx context.Context, v plan.View) ([]plan.Change, error) { return r.planResult(ctx, v, result) }))
}

func (r *restoreRun) describe() RestoreResult {
	result := RestoreResult{Node: r.move.To.Name, Address: r.move.To.Address}
	if !r.spec.ExternalEtcd() {
		result.DataDir = r.spec.Cluster.Etcd.Local.DataDir
	}
	if r.unknownToBalancers() {
		result.Backend = ownBackend(r.spec).String()
	}
	return result
}

// data is nil with external etcd. Only a run with the same backup, name and address carries on with an earlier one's.
func (r *restoreRun) data(v plan.View) (*backup.Data, error) {
	if r.spec.ExternalEtcd() {
		return nil, nil
	}
	token, err := v.Remember("etcd-token:"+r.archive.ID+hashOf(r.move.To), func() (string, error) { return rand.Text(), nil })
	return &backup.Data{Member: etcd.LocalOf(r.pods[layout.Etcd]), Token: token}, err
}

func (r *restoreRun) planImages(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var images []string
	for _, component := range componentsOf(r.spec) {
		images = append(images, imagesOf(r.pods[component])...)
	}
	if image := r.heldBalancer().Image; image != "" {
		images = append(images, image)
	}
	return planImages(ctx, v, r.spec, images)
}

func (r *restoreRun) planStage(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := r.data(v)
	if err != nil || data == nil || data.InPlace() || data.Staged() {
		return nil, err
	}
	return []plan.Change{plan.Action{
		Name: "unpack the snapshot in " + data.Member.DataDir + ", with its revision raised",
		Do:   func(ctx context.Context) error { return data.Stage(ctx, r.archive) },
	}}, nil
}

// asideSuffix ends the name of replaced etcd data. Each run has its own, so that none overwrites another's.
func (r *restoreRun) asideSuffix() string {
	return ".before-" + r.session.started.UTC().Format("20060102T150405")
}

func (r *restoreRun) planSwap(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := r.data(v)
	if err != nil || data == nil {
		return nil, err
	}
	var changes []plan.Change
	if !data.InPlace() {
		name := "put the backup's data in " + data.Member.DataDir
		if aside := data.Aside(r.asideSuffix()); aside != "" {
			name += ", and move the old data to " + aside
		}
		changes = append(changes, plan.Action{Name: name, Irreversible: true, Do: func(context.Context) error { return data.Swap(r.asideSuffix()) }})
	}
	return append(changes, planDataOwner(r.pods[layout.Etcd], data.Member)...), nil
}

// planLeases spares the controller manager and the scheduler the wait for leaders that are gone.
func (r *restoreRun) planLeases(ctx context.Context, v plan.View) (changes []plan.Change, err error) {
	for _, component := range apiClients() {
		if r.spec.ExternalEtcd() || v.Exists(r.spec.Layout.Manifest(component)) {
			continue
		}
		removal, err := kube.Remove(ctx, v, kube.Leases.System().Named(component))
		if err != nil {
			return nil, err
		}
		changes = append(changes, removal...)
	}
	return changes, nil
}

// planBalancerList has new nodes find this control plane, where cluster-info names one of them and not an endpoint.
func (r *restoreRun) planBalancerList(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !r.spec.Balanced() {
		return nil, nil
	}
	enlist, err := planEnlist(ctx, v, r.spec)
	if err != nil {
		return nil, err
	}
	own := r.spec.LocalAPIURL()
	announce, err := planAnnounce(ctx, v, own, func(server string) bool { return server != own })
	return append(enlist, announce...), err
}

// warnOfEndpoint does not fail: the load balancer may be the operator's next job.
func (r *restoreRun) warnOfEndpoint(ctx context.Context, v plan.View) error {
	if r.spec.Balanced() {
		return waitBalancer(ctx, v, r.spec)
	}
	client, err := r.api()
	if err != nil {
		return err
	}
	endpoint := client.At(r.spec.ControlPlaneURL())
	err = wait.Until(ctx, endpointPatience, func(ctx context.Context) error {
		_, err := endpoint.Raw(ctx, "/version")
		return err
	})
	if err != nil && ctx.Err() == nil {
		v.Warn(finding.Warnf(endpointCheck, "the API server is up, but the other nodes cannot reach it at %s", endpoint.Server()).
			Quoting(err.Error()).Next("make that address lead to %s", r.spec.LocalAPIURL()))
	}
	return ctx.Err()
}

// planMark makes a Node with a new name a control plane, tainted only if the one in the backup was.
func (r *restoreRun) planMark(ctx context.Context, v plan.View) ([]plan.Change, error) {
	own, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(r.move.To.Name))
	if err != nil || own == nil {
		return nil, err
	}
	if render.IsControlPlane(*own) {
		return nil, nil
	}
	old, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(r.move.From.Name))
	if err != nil {
		return nil, err
	}
	spec := *r.spec
	if old != nil {
		spec.Node.Taints = slices.DeleteFunc(slices.Clone(spec.Node.Taints), func(wanted corev1.Taint) bool {
			return !slices.ContainsFunc(old.Spec.Taints, func(had corev1.Taint) bool { return had.MatchTaint(&wanted) })
		})
	}
	return planControlPlaneMark(ctx, v, &spec)
}

func (r *restoreRun) planResult(ctx context.Context, v plan.View, result *RestoreResult) ([]plan.Change, error) {
	if r.DryRun {
		return nil, nil
	}
	client, err := r.api()
	if err != nil {
		return nil, err
	}
	var nodes []corev1.Node
	if err := kube.Retry(ctx, apiTimeout(r.spec), func(ctx context.Context) (err error) {
		nodes, err = kube.List[corev1.Node](ctx, client, kube.Nodes.Labelled(render.LabelControlPlane))
		return err
	}); err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.Name != result.Node {
			result.Others = append(result.Others, node.Name)
		}
	}
	if result.DataDir != "" {
		result.Saved, _ = filepath.Glob(result.DataDir + "/member.before-*") // a folder with an odd name only goes unlisted
	}
	saved, err := r.replacedDir(v)
	if err != nil {
		return nil, err
	}
	if exists(saved) {
		result.Saved = append(result.Saved, saved)
	}
	// A view that has written nothing: the manifests were copied, not rendered, and their hand edits must still be found.
	return r.state.plan(diskView(), r.spec.Layout)
}
