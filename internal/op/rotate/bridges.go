package rotate

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"slipway/internal/check"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

// planBridges comes before the API server's new certificate, which is written with them.
func (r *run) planBridges(ctx context.Context, v plan.View) ([]plan.Change, error) {
	pair, rotates := r.Rotation.Pairs[rotation.CA]
	if !rotates || r.Stage != rotation.Switch || r.spec.EtcdHost {
		return nil, nil
	}
	old, err := pair.Old.Authority()
	if err != nil {
		return nil, err
	}
	next, err := pair.New.Authority()
	if err != nil {
		return nil, err
	}
	read := pki.ReadFile(v.ReadFile)
	made, err := read.Bridges(r.dir, next.Cert())
	if err != nil {
		return nil, err
	}
	// On the way back no pod knows the abandoned CA alone. Nobody trusts one that has expired.
	if len(made) > 0 || r.Rotation.Undoing || time.Now().After(old.Cert().NotAfter) {
		return creds.PlanBridges(r.dir, made), nil
	}
	earlier, err := read.Bridges(r.dir, old.Cert())
	if err != nil {
		return nil, err
	}
	bridge, err := old.BridgeTo(next.Cert(), time.Now())
	if err != nil {
		return nil, err
	}
	return creds.PlanBridges(r.dir, slices.Insert(r.stillNeeded(ctx, earlier), 0, bridge)), nil
}

// stillNeeded drops the bridges of earlier rotations that are older than every pod. They all stay if the API does not answer.
func (r *run) stillNeeded(ctx context.Context, bridges []*x509.Certificate) []*x509.Certificate {
	ctx, cancel := context.WithTimeout(ctx, node.ReadPatience)
	defer cancel()
	api, err := r.connect(layout.AdminConf)
	if err != nil {
		return bridges
	}
	for i, bridge := range bridges {
		older, err := check.APIClientsFrom(ctx, api, pki.Made(bridge))
		if err == nil && len(older) == 0 {
			return bridges[:i]
		}
	}
	return bridges
}
