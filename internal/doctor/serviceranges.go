package doctor

import (
	"context"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

// serviceRanges compares the ServiceCIDRs with the stored config, and with this node's API server.
func (n Node) serviceRanges(ctx context.Context) (finding.List, error) {
	if n.API == nil || n.SpecFromDisk {
		return nil, errNoAPI
	}
	server, err := n.manifest(layout.APIServer)
	if err != nil {
		return nil, err
	}
	return servicecidr.Examine(ctx, n.API, n.Spec, render.FlagValue(server, "service-cluster-ip-range"))
}
