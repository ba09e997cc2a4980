package shutdown

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
	"slipway/internal/identity"
	"slipway/internal/node"
)

func TestAPodsStatusFromBeforeTheStopProvesNothing(t *testing.T) {
	pod := func(ready corev1.ConditionStatus) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
			Spec:       corev1.PodSpec{NodeName: "w1"},
			Status: corev1.PodStatus{
				Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
				ContainerStatuses: []corev1.ContainerStatus{{ContainerID: "containerd://old", Ready: ready == corev1.ConditionTrue}},
			},
		}
	}
	before := &Before{Time: time.Now()}
	for name, c := range map[string]struct {
		pod     corev1.Pod
		running string
		before  *Before
		passes  bool
	}{
		"its container does not run":  {pod(corev1.ConditionTrue), "new", before, false},
		"nor does it, with no record": {pod(corev1.ConditionTrue), "new", nil, false},
		"its container runs":          {pod(corev1.ConditionTrue), "old", before, true},
		"it is not ready yet":         {pod(corev1.ConditionFalse), "old", before, false},
		"it was not ready before":     {pod(corev1.ConditionFalse), "old", &Before{Time: before.Time, UnreadyPods: []string{"shop/web"}}, true},
	} {
		if err := checkPod(c.pod, []string{c.running}, c.before); (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnEarlierBackupCountsOnlyIfTheClusterHasNotRunSince(t *testing.T) {
	cluster := identity.Cluster{UID: "one"}
	fetched := &node.StopRecord{LastBackup: &node.LastBackup{File: "last", SHA256: "ab"}}
	other := &node.StopRecord{LastBackup: &node.LastBackup{File: "later", SHA256: "cd"}}
	for name, c := range map[string]struct {
		records []*node.StopRecord
		counts  bool
	}{
		"destroy has stopped both":       {[]*node.StopRecord{fetched, fetched}, true},
		"one runs":                       {[]*node.StopRecord{fetched, nil}, false},
		"one was stopped again":          {[]*node.StopRecord{fetched, {}}, false},
		"they know of different ones":    {[]*node.StopRecord{fetched, other}, false},
		"both were stopped, and no more": {[]*node.StopRecord{{}, {}}, false},
	} {
		s := &survey.Snapshot{Cluster: &survey.Cluster{Identity: cluster}}
		for _, record := range c.records {
			facts := agent.Facts{Joined: true, Cluster: cluster, Endpoint: new(config.APIEndpoint), Stopped: record}
			s.Hosts = append(s.Hosts, &survey.Host{Line: new(inventory.Line), Facts: facts})
		}
		if _, counts := earlierBackup(s); counts != c.counts {
			t.Errorf("%s: got %t", name, counts)
		}
	}
}
