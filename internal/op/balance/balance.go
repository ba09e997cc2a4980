// Package balance is `balancer set`.
package balance

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Options are the choices of `balancer set`.
type Options struct {
	node.Options
	// Backends is empty for the list that the cluster stores.
	Backends render.Backends
	// Image is empty for the one that the node runs, or else the cluster's.
	Image string
	// Store makes Backends the cluster's list, too. It needs a control plane whose API server is up.
	Store bool
}

// Result is the node's balancer as it is afterwards.
type Result struct {
	Backends render.Backends `json:"backends"`
	Image    string          `json:"image"`
	Changed  bool            `json:"changed"`
}

// Run gives this node's load balancer its list. With a list and a pod to take the image from, it needs no API server.
func Run(ctx context.Context, options Options) (result Result, err error) {
	l := host.Layout()
	if l.Windows() {
		return result, finding.Errorf("", "this machine is not a Linux node").Next("a Windows node runs no load balancer")
	}
	report := options.Report
	options.Report = func(event plan.Event) {
		result.Changed = result.Changed || event.Kind == plan.Changed
		if report != nil {
			report(event)
		}
	}
	n, err := node.Open(ctx, options.Options, node.NoJournal)
	if err != nil {
		return result, err
	}
	defer n.Close(&err)
	spec, wanted, err := options.resolve(ctx, n)
	if err != nil {
		return result, err
	}
	result.Backends, result.Image = wanted.Backends, wanted.Image
	var steps []plan.Step
	if options.Store {
		steps = []plan.Step{
			{Name: "balancer/list", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return kube.Apply(ctx, v, render.StoredBackends(wanted.Backends)...)
			}},
			{Name: "cluster-info", Plan: plan.With(spec, balancer.PlanAnnounce)},
		}
	}
	// The list is tried before it is stored or used, so a mistake leaves the node its way to the API.
	steps = slices.Concat([]plan.Step{{Name: node.Preflight, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return nil, checkBackends(ctx, v, spec, wanted.Backends)
	}}}, steps, []plan.Step{{
		Name: "balancer/pod",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return balancer.PlanPod(ctx, v, spec, wanted)
		},
		Wait: func(ctx context.Context, v plan.View) error { return balancer.Wait(ctx, v, spec) },
	}})
	if err = n.Complete(ctx, plan.InOrder(steps)); err == nil || ctx.Err() != nil || !n.View("").Wrote(l.Manifest(layout.Balancer)) {
		return result, err
	}
	if failed := n.RollbackFiles(); failed != nil {
		return result, append(finding.From(err), finding.From(failed)...)
	}
	return result, append(finding.From(err), finding.Warnf("RolledBack", "this node's load balancer was put back as it was").Next("correct the cause, and run the same command again"))
}

// resolve fills in what the options leave open, and asks the cluster only for what the node cannot tell.
func (o Options) resolve(ctx context.Context, n *node.Node) (*config.Spec, render.Balancer, error) {
	local, v := n.Local, n.View(node.Preflight)
	wanted := render.Balancer{Image: cmp.Or(o.Image, balancer.OnDisk(v, local.Facts.Layout).Image), Backends: o.Backends.With()}
	if o.Store && (local.Endpoint == nil || len(o.Backends) == 0) {
		return nil, wanted, finding.Errorf("", "--store needs a control plane, and a list").Next("run it on one, with --backends")
	}
	stored := node.StoredOnDisk(local.Facts)
	if o.Store || wanted.Image == "" || len(wanted.Backends) == 0 {
		found, err := local.FindConfig(ctx, v, node.Search{
			Everywhere: true, Patience: balancer.Patience, Remedy: "on a node that has lost the API, give --backends and --image, and leave --store out",
		})
		if err == nil && len(wanted.Backends) == 0 {
			wanted.Backends, err = balancer.StoredBackends(ctx, found.API)
		}
		if err != nil {
			return nil, wanted, err
		}
		stored, n.Store = found.Stored, found.API.Store(balancer.Patience)
	}
	spec, err := local.Spec(stored)
	if err != nil {
		return nil, wanted, err
	}
	if !spec.Balanced() && (o.Store || len(o.Backends) == 0) {
		return nil, wanted, finding.Errorf(diagnose.BalancerFinding, "this cluster's nodes have no load balancers of their own").
			Next("set controlPlaneEndpoint to %s with `%s apply`", config.BalancerEndpoint, o.Program)
	}
	wanted.Image = cmp.Or(wanted.Image, spec.BalancerImage())
	return spec, wanted, nil
}

// checkBackends refuses a new list on which no server is this cluster's. The node's own credentials tell.
func checkBackends(ctx context.Context, v plan.View, spec *config.Spec, backends render.Backends) error {
	if len(backends) == 0 || slices.Equal(backends, balancer.OnDisk(v, spec.Layout).Backends) {
		return nil
	}
	client, err := kube.FromFile(node.Kubeconfig(spec.Layout, spec.ControlPlane))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan error, len(backends))
	for _, server := range backends {
		go func() {
			answers <- wait.Until(ctx, node.ReadPatience*2, client.At("https://"+server.String()).Admits)
		}()
	}
	silent := finding.Errorf(diagnose.BalancerFinding, "none of %s is an API server of this cluster that answers, so nothing was changed", backends).
		Next("correct the list, or bring one of them up first")
	for range backends {
		err := <-answers
		if err == nil {
			return nil
		}
		silent = silent.Quoting(err.Error())
	}
	return silent
}
