package reboot

import (
	"testing"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
)

func TestAHostThatCannotTellIsNeverPassedOver(t *testing.T) {
	unsure, current := &survey.Host{Line: new(inventory.Line)}, &survey.Host{Line: new(inventory.Line)}
	r := &round{machines: map[*survey.Host]agent.Machine{
		unsure:  {RebootUnknown: finding.List{finding.Errorf("RebootUnknown", "it cannot tell").Next("install the plugin")}},
		current: {},
	}}
	hosts := survey.Hosts{unsure, current}
	if found := r.checkAnswers(hosts); found != nil {
		t.Errorf("a plain reboot is refused: %v", found)
	}
	r.IfRequired = true
	if found := r.checkAnswers(hosts); len(found) != 1 || found.Err() == nil || found[0].Remedy != "install the plugin" {
		t.Errorf("got %#v", found)
	}
	if r.step(unsure).Empty() || !r.step(current).Empty() {
		t.Error("only the host that knows that it needs no reboot may be passed over")
	}
}
