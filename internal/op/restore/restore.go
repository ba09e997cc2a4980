// Package restore is `restore`.
package restore

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/harden"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/member"
	"slipway/internal/node/objects"
	"slipway/internal/node/pull"
	"slipway/internal/node/ready"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Options are the choices of restore. An empty one is taken from the backup where that fits this host.
type Options struct {
	node.Options
	NodeName, Address, CRISocket string
	Ignored                      []string
	// KeepEtcd is the address of an etcd host. With it the cluster's etcd stays as it is, and only the control plane is restored.
	KeepEtcd string
	// Confirm is called before the first change.
	Confirm func(Result) error

	// onlyCheck stops after the checks and the images. leaving are the URLs of members that will be stopped before the restore.
	onlyCheck bool
	leaving   []string
}

// Result is what a restore will do, or has done.
type Result struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	// DataDir is empty with external etcd.
	DataDir string `json:"dataDir,omitempty"`
	// EtcdMoved reports that etcd was on hosts of its own, and is on this control plane now.
	EtcdMoved bool `json:"etcdMoved,omitempty"`
	// DataRestored reports that an unfinished run has put the backup's data there already.
	DataRestored bool `json:"-"`
	// Saved are the folders that hold what was replaced.
	Saved []string `json:"saved,omitempty"`
	// Backend is set when the other nodes' own load balancers must be told of this API server.
	Backend string `json:"backend,omitempty"`
	// Others are the cluster's other control-plane Nodes.
	Others []string `json:"others,omitempty"`
	// BackupsPaused reports a schedule of backups that waits for `backup resume`.
	BackupsPaused bool `json:"backupsPaused,omitempty"`
}

type run struct {
	Options
	spec    *config.Spec
	node    *node.Node
	api     func() (*kube.Client, error)
	archive *backup.Archive
	move    backup.Move
	state   node.State
	// files are the backup's, as this host is to have them.
	files backup.Files
	// hostKubelet says which files this host's kubelet reads.
	hostKubelet config.KubeletFiles
	// pods are the components' manifests among them.
	pods map[string]*corev1.Pod
	// standsIn reports that this control plane gets a member in the place of the etcd hosts'.
	standsIn bool
	// kept is nil without KeepEtcd.
	kept *liveEtcd
}

// Run makes this host the control plane in a backup, with an etcd of one member.
func Run(ctx context.Context, archive *backup.Archive, options Options) (result Result, err error) {
	if runtime.GOOS != "linux" {
		return Result{}, finding.Errorf("", "a control plane runs only on Linux").Next("restore it there; --verify-only works here too")
	}
	if err := options.RequirePrivilege(options.Ignored); err != nil {
		return Result{}, err
	}
	if archive.Etcd.DataOnly {
		return Result{}, backup.ErrDataOnly(archive.Path)
	}
	if node.IsEtcdHost(host.Layout()) {
		return Result{}, node.ErrEtcdHost().Next("restore on a control plane, or on a blank host")
	}
	r, err := resolve(ctx, archive, options)
	if err != nil {
		return Result{}, err
	}
	if r.node, err = node.OpenHost(ctx, options.Options, node.Restore, r.spec.Cluster.CertificatesDir+"/ca.crt"); err != nil {
		return Result{}, err
	}
	defer r.node.Close(&err)
	if err := r.fitCredentials(r.node.View(node.Preflight)); err != nil {
		return Result{}, err
	}
	if r.KeepEtcd != "" {
		if err := r.followLiveEtcd(ctx, r.node.View(node.Preflight)); err != nil {
			return Result{}, err
		}
	}
	r.api = kube.Lazy(func() (*kube.Client, error) {
		return node.Connect(r.spec.Layout.Kubeconfig(layout.AdminConf), &r.spec.Endpoint)
	})
	if !r.DryRun {
		r.node.Store = kube.Store{Connect: r.api, Timeout: r.spec.APITimeout()}
	}
	result = r.describe()
	err = r.node.Complete(ctx, plan.Select(r.steps(&result), r.includes))
	return result, err
}

func (r *run) includes(step string) bool {
	switch {
	case r.onlyCheck:
		return plan.Under(step, node.Preflight) && step != stepConfirm
	case r.DryRun:
		return step != stepConfirm && step != node.Finish
	}
	return true
}

// steps is the whole of restore. Nothing that runs is disturbed until the new data and the images are there.
func (r *run) steps(result *Result) []plan.Step {
	spec, waits := r.spec, ready.For(r.node, r.spec)
	steps := []plan.Step{
		{Name: "preflight/checks", Plan: r.planChecks},
		{Name: stepConfirm, After: []string{"preflight/checks"}, Plan: r.planConfirm},
		{Name: "preflight/images", After: []string{stepConfirm}, Plan: r.planImages},
		{Name: "etcd/stage", After: []string{stepConfirm}, Plan: r.planStage},
		{Name: "stop", After: []string{node.Preflight, "etcd/stage"}, Plan: r.planStop},
		{Name: "files", After: []string{"stop"}, Plan: r.planFiles},
		{Name: "etcd/certs", After: []string{"files"}, Plan: r.planMemberCertificates},
		{Name: "etcd/swap", After: []string{"etcd/certs"}, Plan: r.planSwap},
		{Name: "control-plane/first", After: []string{"etcd"}, Plan: r.planManifests(layout.Etcd, layout.APIServer)},
		{Name: node.KubeletStart, After: []string{"control-plane"}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return kubelet.PlanRestart(ctx, v, spec, false)
		}},
		waits.Step(diagnose.Kubelet, node.KubeletStart),
		waits.Step(layout.Etcd, ready.Phase(diagnose.Kubelet)),
		waits.Step(layout.APIServer, ready.Phase(layout.Etcd)),
		{Name: "pause-backups", After: []string{ready.Phase(layout.APIServer)}, Plan: r.planPause},
		{Name: "upload-config", After: []string{ready.Phase(layout.APIServer)}, Plan: r.planStoredEtcd},
		{Name: "end-turn", After: []string{ready.Phase(layout.APIServer)}, Plan: r.planEndOfTurn},
		{Name: "control-plane/leases", After: []string{ready.Phase(layout.APIServer)}, Plan: r.planLeases},
		{Name: "control-plane/clients", After: []string{"control-plane/leases"}, Plan: r.planManifests(layout.APIClients()...)},
		waits.Step(layout.ControllerManager, "control-plane/clients"),
		waits.Step(layout.Scheduler, "control-plane/clients"),
		{Name: "balancer", After: []string{ready.Phase(layout.APIServer)}, Plan: r.planBalancerList},
		{Name: "wait-control-plane/endpoint", After: []string{ready.Phase(layout.APIServer)}, Wait: r.warnOfEndpoint},
		{Name: "mark-control-plane/node", After: []string{ready.Phase(layout.APIServer)}, Wait: func(ctx context.Context, v plan.View) error {
			return ready.Registered(ctx, waits.Watcher(v, spec), r.api)
		}},
		{Name: "mark-control-plane/mark", After: []string{"mark-control-plane/node"}, Plan: r.planMark},
		{Name: "kubelet-finalize/wait", After: []string{"control-plane"}, Wait: func(ctx context.Context, v plan.View) error {
			return ready.RotatingCert(ctx, v, waits.Watcher(v, spec), true)
		}},
		{Name: "kubelet-finalize/use", After: []string{"kubelet-finalize"}, Plan: plan.With(spec, kubelet.PlanCertRotation)},
	}
	for _, step := range harden.Steps(harden.Known(spec)) {
		steps = plan.Last(steps, step)
	}
	if r.archive.Node.AutoRenews {
		steps = plan.Last(steps, plan.Step{Name: "auto-renew", Plan: plan.With(spec, timer.PlanAutoRenewal)})
	}
	return plan.Last(plan.Last(steps, waits.Steady()), plan.Step{Name: node.Finish, Plan: plan.With(result, r.planResult)})
}

func (r *run) describe() Result {
	result := Result{Node: r.move.To.Name, Address: r.move.To.Address, EtcdMoved: r.standsIn}
	result.BackupsPaused = r.pause() != nil && r.spec.Settings.Backups != nil
	if !r.spec.ExternalEtcd() {
		result.DataDir = r.spec.Cluster.Etcd.Local.DataDir
	}
	if r.unknownToBalancers() {
		result.Backend = balancer.OwnBackend(r.spec).String()
	}
	return result
}

// data is nil with external etcd. Only a run with the same backup, name and address carries on with an earlier one's.
func (r *run) data(v plan.View) (*backup.Data, error) {
	if r.spec.ExternalEtcd() {
		return nil, nil
	}
	token, err := v.Remember("etcd-token:"+r.archive.ID+node.Hash(r.move.To), func() (string, error) { return rand.Text(), nil })
	return &backup.Data{Member: etcd.LocalOf(r.pods[layout.Etcd]), Token: token}, err
}

func (r *run) planImages(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var images []string
	for _, component := range r.spec.Components() {
		images = append(images, render.Images(r.pods[component])...)
	}
	if image := r.heldBalancer().Image; image != "" {
		images = append(images, image)
	}
	return pull.Plan(ctx, v, r.spec, images)
}

func (r *run) planStage(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := r.data(v)
	if err != nil || data == nil {
		return nil, err
	}
	return member.PlanStage(*data, r.archive), nil
}

func (r *run) planSwap(_ context.Context, v plan.View) ([]plan.Change, error) {
	data, err := r.data(v)
	if err != nil || data == nil {
		return nil, err
	}
	return member.PlanSwap(*data, r.pods[layout.Etcd], r.node.Started), nil
}

// planLeases spares the controller manager and the scheduler the wait for leaders that are gone.
func (r *run) planLeases(ctx context.Context, v plan.View) (changes []plan.Change, err error) {
	for _, component := range layout.APIClients() {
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
func (r *run) planBalancerList(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !r.spec.Balanced() {
		return nil, nil
	}
	enlist, err := balancer.PlanEnlist(ctx, v, r.spec)
	if err != nil {
		return nil, err
	}
	own := r.spec.LocalAPIURL()
	announce, err := objects.PlanAnnounce(ctx, v, own, func(server string) bool { return server != own })
	return append(enlist, announce...), err
}

// warnOfEndpoint does not fail: the load balancer may be the operator's next job.
func (r *run) warnOfEndpoint(ctx context.Context, v plan.View) error {
	if r.spec.Balanced() {
		return balancer.Wait(ctx, v, r.spec)
	}
	client, err := r.api()
	if err != nil {
		return err
	}
	endpoint := client.At(r.spec.ControlPlaneURL())
	if err := ready.Answers(ctx, endpoint, ready.EndpointPatience); err != nil && ctx.Err() == nil {
		v.Warn(finding.Warnf(ready.EndpointCheck, "the API server is up, but the other nodes cannot reach it at %s", endpoint.Server()).
			Quoting(err.Error()).Next("make that address lead to %s", r.spec.LocalAPIURL()))
	}
	return ctx.Err()
}

// planMark makes a Node with a new name a control plane, tainted only if the one in the backup was.
func (r *run) planMark(ctx context.Context, v plan.View) ([]plan.Change, error) {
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
	return objects.PlanControlPlaneMark(ctx, v, &spec)
}

func (r *run) planResult(ctx context.Context, v plan.View, result *Result) ([]plan.Change, error) {
	client, err := r.api()
	if err != nil {
		return nil, err
	}
	var nodes []corev1.Node
	if err := kube.Retry(ctx, r.spec.APITimeout(), func(ctx context.Context) (err error) {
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
	if host.Exists(saved) {
		result.Saved = append(result.Saved, saved)
	}
	// A view that has written nothing: the manifests were copied, not rendered, and their hand edits must still be found.
	return r.state.Plan(plan.Disk(), r.spec.Layout)
}
