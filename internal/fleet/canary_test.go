package fleet

import (
	"slices"
	"strings"
	"testing"

	"slipway/internal/finding"
	"slipway/internal/remote"
)

func chosenSteps(s *state, hosts ...string) string {
	r := &run{Options: Options{Hosts: hosts}, state: *s}
	found := slices.Concat(r.choose(), r.decideAsListed())
	plan, held := r.narrow(r.plan())
	if err := append(found, held...).Err(); err != nil {
		return err.Error()
	}
	var steps []string
	for _, step := range plan.Steps() {
		if step.Action != "images" {
			steps = append(steps, string(step.Action)+":"+step.Host)
		}
	}
	return strings.Join(steps, " ")
}

func TestACanaryNeverGetsAheadOfTheControlPlanes(t *testing.T) {
	for hosts, want := range map[string]string{
		"c2":          "upgrade:c2",
		"c1 c2 c3 w1": "upgrade:c1 upgrade:c2 upgrade:c3 kubelet:c1 kubelet:c2 kubelet:c3 kubelet:w1",
		"w7":          `--hosts names "w7"`,
	} {
		s := built("c1 c2 c3 w1 w2")
		s.wantVersion(newer)
		if got := chosenSteps(s, strings.Fields(hosts)...); got != want && (want[0] != '-' || !strings.Contains(got, want)) {
			t.Errorf("%s: got %s", hosts, got)
		}
	}
	s := built("c1 w1")
	s.wantVersion(newer)
	if got := chosenSteps(s, "w1"); strings.Contains(got, "kubelet:") {
		t.Errorf("a worker alone: got %s", got)
	}
	if got := chosenSteps(bare("c1 w1"), "w1"); !strings.Contains(got, "has to wait for c1") {
		t.Errorf("with no cluster: got %s", got)
	}
}

func TestManySilentHostsAreOneFinding(t *testing.T) {
	s := bare("w1 w2 w3 w4 w5")
	for _, h := range s.hosts {
		h.unreachable = finding.Errorf(remote.Unreachable, "no route to %s", h.Address)
	}
	if found := unreachableAmong(s.hosts); len(found) != 1 || !strings.Contains(found[0].Summary, "w1, w2, w3, w4, w5") {
		t.Errorf("got %v", found)
	}
	if found := unreachableAmong(s.hosts[:2]); len(found) != 2 {
		t.Errorf("got %v", found)
	}
}
