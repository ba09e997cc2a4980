// Package etcdhost runs etcd apart from the API servers. It makes and changes the member of a host that runs only etcd,
// and gives a running control plane a member, or takes it away. A fleet says what each is to be.
package etcdhost

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/creds"
	"slipway/internal/node/files"
	"slipway/internal/node/harden"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/pull"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// Goal is what a host is to run.
type Goal struct {
	// Spec has the member's settings as its local etcd.
	Spec *config.Spec
	// Files and Cluster are for an etcd host.
	Files   files.Set
	Cluster identity.Cluster
}

// run is one pass over a host.
type run struct {
	Goal
	node *node.Node
}

// hostSteps give an etcd host all that its member needs before it starts.
func (r run) hostSteps() []plan.Step {
	return []plan.Step{
		{Name: "files", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.Files.PlanWrites(v, r.Spec) }},
		{Name: "registries", Plan: r.planRegistries},
	}
}

func (r run) planRegistries(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var placed []string
	for _, file := range r.Files {
		placed = append(placed, file.Path)
	}
	return containerd.PlanRegistries(ctx, v, r.Spec, placed)
}

func (r run) imageStep() plan.Step {
	return plan.Step{Name: "images", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return pull.Plan(ctx, v, r.Spec, []string{r.Spec.Image(layout.Etcd)})
	}}
}

// certificateSteps issue what a member needs: its own two certificates, and one with which slipway asks it.
func (r run) certificateSteps() (steps []plan.Step) {
	for _, name := range memberCertificates {
		steps = append(steps, plan.Step{Name: "certs/" + name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return creds.ReissueCertificate(v, r.Spec, name)
		}})
	}
	return steps
}

var memberCertificates = []string{pki.EtcdServer, pki.EtcdPeer, "etcd-healthcheck-client"}

// kubeletSteps start an etcd host's kubelet, or restart it for new files. Its member runs on meanwhile.
func (r run) kubeletSteps(always bool) []plan.Step {
	return []plan.Step{
		{Name: "kubelet/files", Plan: func(context.Context, plan.View) ([]plan.Change, error) {
			written, err := kubelet.PlanFiles(r.Spec)
			return append(kubelet.PlanManifestsDir(r.Spec), written...), err
		}},
		{
			Name: "kubelet/restart",
			Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return kubelet.PlanRestart(ctx, v, r.Spec, always)
			},
			Wait: func(ctx context.Context, v plan.View) error { return r.watcher(v).Kubelet(ctx) },
		},
	}
}

// closingSteps follow once the member works.
func (r run) closingSteps() []plan.Step {
	return slices.Concat(harden.Steps(harden.Known(r.Spec)), []plan.Step{
		{Name: "files/old", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.Files.PlanRemovals(v, r.Spec) }},
	})
}

// recordSteps are bookkeeping, and no difference to anybody.
func (r run) recordSteps(name string) []plan.Step {
	return []plan.Step{
		{Name: name + "/files", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return r.Files.PlanRecord(v, r.Spec.Layout)
		}},
		{Name: name + "/host", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return node.PlanEtcdHost(v, r.Spec, r.Cluster, r.node.State)
		}},
	}
}

// watcher looks only at the kubelet and at etcd. A control plane's other programs are not this work's.
func (r run) watcher(v plan.View) diagnose.Watcher {
	watcher := r.node.Watcher(v, r.Spec)
	watcher.Ignore = layout.APIComponents()
	return watcher
}
