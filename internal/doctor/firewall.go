package doctor

import (
	"context"

	"slipway/internal/finding"
	"slipway/internal/firewall"
)

// missingRules goes by what a fleet has added, since a node alone does not know its peers' addresses.
func missingRules(ctx context.Context) (finding.List, error) {
	missing, err := firewall.ThisHost().Missing(ctx)
	if len(missing) == 0 {
		return nil, err
	}
	lost := finding.Errorf(firewall.Finding, "the firewall has lost rules that the cluster needs").Quoting(firewall.Describe(missing)...)
	return finding.List{lost.Next("run `slipway apply` with the fleet's file")}, nil
}
