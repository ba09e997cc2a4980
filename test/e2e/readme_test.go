//go:build e2e && long && linux

package e2e

import (
	"path/filepath"
	"testing"

	"slipway/test/harness"
)

// TestTheFleetOfTheReadme adds only the component configs that every sandbox host needs.
func TestTheFleetOfTheReadme(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "cp2", "cp3", "w1"}, harness.Bare())
	cp, worker := hosts[0], hosts[3]
	f := fleetFile{lab: lab}
	if err := lab.Bundle(cp.Version).Export(t.Context(), f.path("k8s-"+cp.Version+".tar")); err != nil {
		t.Fatal(err)
	}
	example := pageBlock.FindStringSubmatch(readText(t, filepath.Join(checkout, "README.md")))[2]
	f.write(t, "fleet.yaml", example+harness.ComponentConfigs)

	result := lab.Slipway("apply", "-f", "fleet.yaml", "--yes").Wait()
	t.Log(outlineOf(result))
	wantStatus(t, result, 0, "The fleet now runs this config")
	wantEtcdVoters(t, cp, 3)
	lab.CheckPodTraffic(cp, worker, hosts[1])
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	wantStatus(t, lab.Slipway("diff", "-f", "fleet.yaml").Wait(), 0, "Nothing differs")
}
