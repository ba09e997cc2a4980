package node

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
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// BalancerOptions are the choices of `balancer set`.
type BalancerOptions struct {
	Options
	// Backends is empty for the list that the cluster stores.
	Backends render.Backends
	// Image is empty for the one that the node runs, or else the cluster's.
	Image string
	// Store makes Backends the cluster's list, too. It needs a control plane whose API server is up.
	Store bool
}

// BalancerResult is the node's balancer as it is afterwards.
type BalancerResult struct {
	Backends render.Backends `json:"backends"`
	Image    string          `json:"image"`
	Changed  bool            `json:"changed"`
}

// SetBalancer gives this node's load balancer its list. With a list and a pod to take the image from, it needs no API server.
func SetBalancer(ctx context.Context, options BalancerOptions) (result BalancerResult, err error) {
	if err := host.Privileged().Err(); err != nil {
		return result, err
	}
	l := host.Layout()
	if l.Windows() || !exists(l.Kubeconfig(layout.KubeletConf)) {
		return result, finding.Errorf("", "this machine is not a Linux node").Next("`%s init` and `%[1]s join` give a new node its load balancer", options.Program)
	}
	report := options.Report
	options.Report = func(event plan.Event) {
		result.Changed = result.Changed || event.Kind == plan.Changed
		if report != nil {
			report(event)
		}
	}
	s, err := options.open(l, "", "")
	if err != nil {
		return result, err
	}
	defer s.unlock()
	spec, wanted, err := options.resolve(ctx, s)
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
			{Name: "cluster-info", Plan: withSpec(spec, planAnnounceListed)},
		}
	}
	// The list is tried before it is stored or used, so a mistake leaves the node its way to the API.
	steps = slices.Concat([]plan.Step{{Name: phasePreflight, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return nil, checkBackends(ctx, v, spec, wanted.Backends)
	}}}, steps, []plan.Step{{
		Name: "balancer/pod",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return planBalancer(ctx, v, spec, wanted)
		},
		Wait: func(ctx context.Context, v plan.View) error { return waitBalancer(ctx, v, spec) },
	}})
	if err = s.run(ctx, inOrder(steps)); err == nil || ctx.Err() != nil || !s.View("").Wrote(l.Manifest(layout.Balancer)) {
		return result, err
	}
	if failed := s.RollbackFiles(); failed != nil {
		return result, append(finding.From(err), finding.From(failed)...)
	}
	return result, append(finding.From(err), finding.Warnf("RolledBack", "this node's load balancer was put back as it was").Next("correct the cause, and run the same command again"))
}

// resolve fills in what the options leave open, and asks the cluster only for what the node cannot tell.
func (o BalancerOptions) resolve(ctx context.Context, s *session) (*config.Spec, render.Balancer, error) {
	local, err := ReadLocal(ctx, o.Program)
	if err != nil {
		return nil, render.Balancer{}, err
	}
	l := local.Facts.Layout
	wanted := render.Balancer{Image: cmp.Or(o.Image, balancerOnDisk(s.View(phasePreflight), l).Image), Backends: o.Backends.With()}
	if o.Store && (local.Endpoint == nil || len(o.Backends) == 0) {
		return nil, wanted, finding.Errorf("", "--store needs a control plane, and a list").Next("run it on one, with --backends")
	}
	stored := storedOnDisk(local.Facts)
	if o.Store || wanted.Image == "" || len(wanted.Backends) == 0 {
		client, err := kube.FromFile(ownKubeconfig(l, local.Endpoint != nil))
		if err == nil {
			stored, err = storedPatiently(ctx, client, balancerPatience)
		}
		if err == nil && len(wanted.Backends) == 0 {
			wanted.Backends, err = StoredBackends(ctx, client)
		}
		if err != nil {
			return nil, wanted, finding.Errorf(diagnose.BalancerFinding, "cannot read the load balancers' settings from the cluster").Quoting(err.Error()).
				Next("on a node that has lost the API, give --backends and --image, and leave --store out")
		}
		s.Store = client.Store(balancerPatience)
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
	if len(backends) == 0 || slices.Equal(backends, balancerOnDisk(v, spec.Layout).Backends) {
		return nil
	}
	client, err := kube.FromFile(ownKubeconfig(spec.Layout, spec.ControlPlane))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan error, len(backends))
	for _, server := range backends {
		go func() {
			answers <- wait.Until(ctx, readPatience*2, client.At("https://"+server.String()).Admits)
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
