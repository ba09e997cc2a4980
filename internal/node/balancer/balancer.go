// Package balancer plans a node's own load balancer, and the cluster's list of API servers.
package balancer

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/pull"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// URL is where a node reaches its balancer.
	URL = "https://" + config.BalancerEndpoint
	// balancerStart allows for a kubelet that notices a manifest only at its next look.
	balancerStart = 2 * time.Minute
)

// RunsOn leaves out Windows, for which HAProxy has no image.
func RunsOn(spec *config.Spec) bool { return spec.Balanced() && !spec.Layout.Windows() }

// OnDisk is the node's balancer. It is zero when there is none.
func OnDisk(v plan.View, l layout.Layout) render.Balancer {
	manifest, _ := v.ReadFile(l.Manifest(layout.Balancer))
	return render.BalancerIn(manifest)
}

// backendAt is zero for a URL that names its host.
func backendAt(url string) netip.AddrPort {
	server, _ := netip.ParseAddrPort(strings.TrimPrefix(url, "https://"))
	return server
}

// OwnBackend is this control plane's API server.
func OwnBackend(spec *config.Spec) netip.AddrPort { return backendAt(spec.LocalAPIURL()) }

// PlanPod has the image there before the old pod stops. A balancer that has a second address keeps it.
func PlanPod(ctx context.Context, v plan.View, spec *config.Spec, wanted render.Balancer) ([]plan.Change, error) {
	old := OnDisk(v, spec.Layout)
	wanted.Also = cmp.Or(wanted.Also, old.Also)
	if old.PodName() == wanted.PodName() {
		return nil, nil
	}
	if len(wanted.Backends) == 0 {
		return nil, finding.Errorf(diagnose.BalancerFinding, "the cluster stores no list of its API servers").
			Next("run `%s balancer set --store --backends IP:PORT,...` on a control plane", spec.Program)
	}
	var changes []plan.Change
	var err error
	if old.Image != wanted.Image {
		if changes, err = pull.Plan(ctx, v, spec, []string{wanted.Image}); err != nil {
			return nil, err
		}
	}
	manifest, err := render.Manifest(wanted.Pod())
	return append(changes, plan.File{Path: spec.Layout.Manifest(layout.Balancer), Content: manifest, Mode: 0o600, DirMode: 0o700}), err
}

// Wait waits for the pod that the node's manifest describes, if there is one.
func Wait(ctx context.Context, v plan.View, spec *config.Spec) error {
	wanted, began := OnDisk(v, spec.Layout), time.Now()
	if wanted.Image == "" {
		return nil
	}
	return wait.Until(ctx, balancerStart, func(ctx context.Context) error {
		hopeless, err := diagnose.Balancer(ctx, spec, wanted, began)
		if hopeless {
			return wait.Stop(err)
		}
		return err
	})
}

// Patience is how long a balancer gets to notice a healthy API server.
const Patience = 20 * time.Second
