package rejoin

import (
	"context"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planServer starts the API server. One that dials other hosts gets only the recovered members:
// lost ones that come back together are the old cluster again, and it would serve the data of both.
func (r *run) planServer(ctx context.Context, v plan.View) ([]plan.Change, error) {
	l := r.spec.Layout
	before, err := staticpod.Unheld(v, l, layout.APIServer)
	if err != nil {
		return nil, err
	}
	server, err := render.ParseManifest(before)
	if err != nil {
		return nil, err
	}
	own, err := etcd.ReadLocal(v.ReadFile, l)
	if err != nil {
		return nil, err
	}
	if len(r.servers) == 0 || !etcd.DialsElsewhere(server, own) || slices.Equal(etcd.ServersOf(server), r.servers) {
		return r.planRelease(layout.APIServer)(ctx, v)
	}
	file, err := staticpod.File(l, member.Dialling(server, r.servers))
	if err != nil {
		return nil, err
	}
	changes, err := r.node.PlanAsOwn(r.spec, node.Rejoin, file.Path, before, file.Content)
	return append(changes, file), err
}

// planStoredServers has new control planes, and later changes, find the same members.
func (r *run) planStoredServers(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if len(r.servers) == 0 || !r.storesEtcdHosts {
		return nil, nil
	}
	return objects.PlanEtcdAt(ctx, v, r.stored, r.servers)
}
