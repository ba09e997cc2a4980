package stored

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/service"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/workloads"
)

// drainedNode is w1, just before its reboot.
func drainedNode(t *testing.T) *corev1.Node {
	node := new(corev1.Node)
	if err := json.Unmarshal(must(os.ReadFile(fleetRelease+"node.json")), node); err != nil {
		t.Fatal(err)
	}
	return node
}

func TestARoundOfReboots(t *testing.T) {
	round := readRecord(t, survey.RebootRecord)
	if want := map[string]string{"w1": drainedNode(t).Status.NodeInfo.BootID}; !maps.Equal(round.Boots, want) {
		t.Errorf("the boots that are to end read as %v", round.Boots)
	}
}

func TestTheRecordOfManifests(t *testing.T) {
	want := []workloads.ObjectName{
		{APIVersion: "v1", Kind: "Namespace", Name: "shop"},
		{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "shop", Name: "web"},
	}
	if got := readRecord(t, workloads.Record); !slices.Equal(got, want) {
		t.Errorf("it reads as %+v", got)
	}
}

func TestTheNotesOnADrainedNode(t *testing.T) {
	node := drainedNode(t)
	labels, taints := steps.MarksFromFile(node)
	own := corev1.Taint{Key: "own", Value: "v", Effect: corev1.TaintEffectPreferNoSchedule}
	if !maps.Equal(labels, map[string]string{"rack": "a", "zone": "z"}) || !slices.Equal(taints, []corev1.Taint{own}) {
		t.Errorf("the file's marks read as %v and %v", labels, taints)
	}
	if moved := service.Evacuated(node); !slices.Equal(moved, []string{"Deployment shop/web"}) {
		t.Errorf("what left it reads as %v", moved)
	}
	service.MarkUncordoned(node)
	if node.Spec.Unschedulable {
		t.Error("the fleet's cordon is taken for an operator's")
	}
}
