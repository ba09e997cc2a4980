// Package takeover turns a host's etcd service into the usual static pod: the same member, on the same data, under the same CA.
// It needs no API server, and changes neither the API server's settings nor the stored config.
package takeover

import (
	"context"
	"encoding/json"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// Options are the choices of a takeover. The phase preflight only checks, and gets the image.
type Options struct {
	node.Options
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	// Stored is the cluster's config. It is zero while no API server answers, and the journal then has it.
	Stored config.Stored
	// Coming is for the dry run of an etcd host, which gets its record and its kubelet only later. It is what that host is to be.
	Coming *config.Spec
}

// Result says what the member runs.
type Result struct {
	// Image is empty if the service was taken over before.
	Image string
}

type run struct {
	Options
	node    *node.Node
	service *etcdservice.Service
	// spec has the file's etcd, and the service's name for it.
	spec *config.Spec
}

// Run gives the member the etcd.local of a file. If the pod does not prove to be that member, the service gets its place back.
func Run(ctx context.Context, file *config.File, options Options) (result Result, err error) {
	n, err := open(ctx, options)
	if err != nil {
		return result, err
	}
	defer n.Close(&err)
	r := &run{Options: options, node: n, service: etcdservice.Read(ctx, host.Layout())}
	switch {
	case r.service == nil && (r.DryRun || r.Phase != ""):
		return result, nil
	case r.service == nil: // a run that was cut off has only its journal left
		return result, n.Complete(ctx, nil)
	}
	if err := r.resolve(file); err != nil {
		return result, err
	}
	result.Image = r.spec.Image(layout.Etcd)
	if err := n.Run(ctx, r.preflightSteps()); err != nil || r.Phase == node.Preflight {
		return result, err
	}
	if err := r.replace(ctx); err != nil {
		return result, r.goBack(ctx, err)
	}
	return result, n.Complete(ctx, []plan.Step{{Name: "service/retire", Plan: plan.Always(etcdservice.PlanRetire()...)}})
}

func open(ctx context.Context, options Options) (*node.Node, error) {
	switch {
	case options.Coming != nil:
		return node.OpenHost(ctx, options.Options, node.TakeOver, "")
	case node.IsEtcdHost(host.Layout()):
		return node.OpenEtcdHost(ctx, options.Options, node.TakeOver)
	}
	return node.Open(ctx, options.Options, node.TakeOver, options.Ignored...)
}

func (r *run) preflightSteps() []plan.Step {
	return plan.InOrder([]plan.Step{
		{Name: "preflight/checks", Plan: r.planChecks},
		{Name: "preflight/image", Plan: r.planImage},
	})
}

// replace is the part that can be rolled back.
func (r *run) replace(ctx context.Context) error {
	steps := []plan.Step{{Name: "remember", Plan: r.planRemembering}, {Name: "certs/" + pki.EtcdCA, Plan: r.planCA}}
	steps = slices.Concat(steps, r.leafSteps(), []plan.Step{
		{Name: "certs/accepted", Wait: r.proveCredentials},
		{Name: "service/fence", Plan: plan.Always(etcdservice.PlanFence(r.spec.Layout)...)},
		{Name: "service/spare", Wait: r.proveSpare},
		{Name: node.PodPhase(layout.APIServer) + "/pause", Plan: r.planPause},
	})
	if err := r.node.Run(ctx, plan.InOrder(steps)); err != nil {
		return err
	}
	// An interruption between these two would leave the member down.
	err := r.node.Run(context.WithoutCancel(ctx), plan.InOrder([]plan.Step{
		{Name: "service/stop", Plan: r.planStop},
		{Name: node.PodPhase(layout.Etcd), Plan: r.planPod},
	}))
	if err != nil {
		return err
	}
	return r.node.Run(ctx, plan.InOrder(append(r.pause().EndSteps(),
		plan.Step{Name: node.PodPhase(layout.Etcd) + "/health", Plan: plan.Then(nil, r.waitHealthy)},
		plan.Step{Name: node.PodPhase(layout.Etcd) + "/member", Wait: r.provePod},
		plan.Step{Name: node.PodPhase(layout.APIServer) + "/health", Plan: plan.Then(nil, r.pause().Wait)},
	)))
}

func (r *run) pause() staticpod.Pause { return staticpod.Pause{Node: r.node, Spec: r.spec} }

// resolve gives the member its name. Without an imageTag in the file, it keeps the version that it runs too.
func (r *run) resolve(file *config.File) (err error) {
	spec := r.Coming
	switch {
	case spec != nil:
	case r.node.EtcdHost != nil:
		spec, err = r.node.Spec(r.node.EtcdHost.Stored)
	default:
		spec, err = r.specOfControlPlane(file)
	}
	if err != nil {
		return err
	}
	if r.service.Name != spec.Node.Name {
		spec.Facts.EtcdName = r.service.Name
	}
	if spec.Cluster.Etcd.Local.ImageTag == "" {
		spec = staticpod.WithEtcdTag(spec, release.EtcdTagOf(r.service.Version))
	}
	r.node.Secrets.MeetSpec(spec)
	r.spec = spec
	return nil
}

// specOfControlPlane is the one that a later change of its settings will have, so that it finds nothing to restart.
func (r *run) specOfControlPlane(file *config.File) (*config.Spec, error) {
	v := r.node.View(node.Preflight)
	if text, known := v.Recall(storedInJournal); known && r.Stored.Cluster == "" {
		if err := json.Unmarshal([]byte(text), &r.Stored); err != nil {
			return nil, err
		}
	}
	stored, err := r.node.Spec(r.Stored)
	if err != nil {
		return nil, err
	}
	stored.Timeouts.ControlPlaneComponentHealthCheck = edits.StartupTimeout(v, stored)
	spec, found := file.ChangeSpec(stored, stored.Facts, config.NodeDocument{})
	if err := found.Err(); err != nil {
		return nil, err
	}
	if spec.ExternalEtcd() {
		return nil, finding.Errorf(etcdservice.Finding, "the takeover of etcd is unfinished, and the file has no etcd.local").
			At(file.Place(config.ClusterKind, "etcd")).Next("finish it with the file that began it")
	}
	return spec, nil
}
