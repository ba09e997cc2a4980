package service

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAnEarlierReleasesNoteOfWhatWasEvicted(t *testing.T) {
	stored, err := os.ReadFile("../../../test/stored/testdata/4d71735/node.json")
	if err != nil {
		t.Fatal(err)
	}
	var node corev1.Node
	if err := json.Unmarshal(stored, &node); err != nil {
		t.Fatal(err)
	}
	want := []Workload{{Name: "Deployment shop/web", Path: "/apis/apps/v1/namespaces/shop/deployments/web", Available: 1}}
	if got := evictedFrom(&node); !slices.Equal(got, want) {
		t.Errorf("it reads as %+v", got)
	}
}
