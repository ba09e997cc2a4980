package save

import (
	"encoding/json"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

// The API server is down here, as it is when a drill's host has just booted.
func TestATimerGoesAheadOnlyWhenItSeesNoPause(t *testing.T) {
	record, _ := shelf.PauseRecord.Object(&shelf.Pause{RestoredFrom: time.Now()})
	paused, _ := json.Marshal(record)
	const key = "/registry/configmaps/kube-system/" + string(shelf.PauseRecord)
	for name, test := range map[string]struct {
		values etcd.Values
		goes   bool
	}{
		"never restored":   {etcd.Values{}, true},
		"restored":         {etcd.Values{key: paused}, false},
		"a damaged record": {etcd.Values{key: []byte(`{"data": {"version": "1", "record": "{"}}`)}, false},
	} {
		reader, err := etcd.ConfigReader("/registry", func([]string) (etcd.Values, error) { return test.values, nil })
		if err != nil {
			t.Fatal(err)
		}
		s := Scheduled{spec: &config.Spec{Layout: layout.Layout{Drive: t.TempDir()}}, v: new(plan.Runner).View("")}
		s.spec.Settings.Backups = new(config.Backups)
		s.pause, err = s.findPause(t.Context(), node.Local{}, node.Found{Reader: reader})
		if goes := err == nil && s.scheduled(); goes != test.goes {
			t.Errorf("%s: it goes ahead: %t, with %v", name, goes, err)
		}
		_, findings, err := shelf.Report(t.Context(), reader, time.Now())
		if saysSo := err == nil && findings[0].Name == shelf.PausedFinding; saysSo != (name == "restored") {
			t.Errorf("%s: doctor and status say %v, with %v", name, findings, err)
		}
	}
}
