package apply

import (
	"slices"
	"strings"
	"testing"

	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey/surveytest"
)

func chosenSteps(f surveytest.Fleet, hosts ...string) string {
	for _, h := range f.Hosts {
		h.LeftOut = !slices.Contains(hosts, h.Name)
	}
	p, found := new(Apply).decide(engine.Options{}, f.Snapshot)
	plan, held := p.narrow(p.plan())
	if err := append(found, held...).Err(); err != nil {
		return err.Error()
	}
	var outline []string
	for _, step := range plan.Steps() {
		if step.Action != steps.ActionImages {
			outline = append(outline, string(step.Action)+":"+step.Host)
		}
	}
	return strings.Join(outline, " ")
}

func TestACanaryNeverGetsAheadOfTheControlPlanes(t *testing.T) {
	for hosts, want := range map[string]string{
		"c2":          "upgrade:c2",
		"c1 c2 c3 w1": "upgrade:c1 upgrade:c2 upgrade:c3 kubelet:c1 kubelet:c2 kubelet:c3 kubelet:w1",
	} {
		f := built("c1 c2 c3 w1 w2")
		f.WantVersion(newer)
		if got := chosenSteps(f, strings.Fields(hosts)...); got != want {
			t.Errorf("%s: got %s", hosts, got)
		}
	}
	f := built("c1 w1")
	f.WantVersion(newer)
	if got := chosenSteps(f, "w1"); strings.Contains(got, "kubelet:") {
		t.Errorf("a worker alone: got %s", got)
	}
	if got := chosenSteps(bare("c1 w1"), "w1"); !strings.Contains(got, "has to wait for c1") {
		t.Errorf("with no cluster: got %s", got)
	}
}
