package restore

import (
	"testing"

	"slipway/internal/backup"
	"slipway/internal/etcd"
	"slipway/internal/node"
	"slipway/internal/plan"
)

func TestOnlyARecoveryKeepsTheSchedule(t *testing.T) {
	cluster, err := etcd.ConfigReader("/registry", func([]string) (etcd.Values, error) { return nil, nil })
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]int{"/root/cluster.backup": 1, node.RecoveryFile: 0} {
		r := &run{archive: &backup.Archive{Path: path}}
		runner := &plan.Runner{Store: cluster.Store(node.ReadPatience)}
		changes, err := r.planPause(t.Context(), runner.View(""))
		if err != nil || len(changes) != want {
			t.Errorf("from %s it plans %+v, with %v", path, changes, err)
		}
	}
}
