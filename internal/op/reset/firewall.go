package reset

import (
	"context"
	"fmt"

	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/plan"
)

// planFirewall takes away the rules that a fleet has added. It goes on past a firewall that is broken.
func planFirewall(_ context.Context, v plan.View) ([]plan.Change, error) {
	warn := func(err error) {
		v.Warn(finding.Warnf(firewall.Finding, "the firewall keeps the rules that slipway added").Quoting(err.Error()).
			Next("mend the cause, and run reset again"))
	}
	machine := firewall.ThisHost()
	rules, err := machine.Added()
	if err != nil {
		warn(err)
	}
	if len(rules) == 0 {
		return nil, nil
	}
	name := fmt.Sprintf("remove the %d firewall rule(s) that slipway added", len(firewall.Describe(rules)))
	return []plan.Change{plan.Action{Name: name, Irreversible: true, Do: func(ctx context.Context) error {
		if err := machine.Close(ctx, rules); err != nil && ctx.Err() == nil {
			warn(err)
		}
		return ctx.Err()
	}}}, nil
}
