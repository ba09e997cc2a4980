package save

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

const cluster = "0123456789ab"

// firing is an hourly timer's on one node, with a store that keeps two.
func firing(t *testing.T, name string, store shelf.Folder, apiUp bool) round {
	r := round{store: store, cluster: cluster}
	r.spec, r.settings, r.v = new(config.Spec), config.Backups{Keep: 2}, new(plan.Runner).View("")
	r.spec.Node.Name = name
	r.periods = func(at time.Time) (time.Time, error) { return at.Truncate(time.Hour).Add(time.Hour), nil }
	if apiUp {
		r.api = new(kube.Client)
	}
	r.existing = list(t, store)
	return r
}

func list(t *testing.T, store shelf.Folder) []shelf.Item {
	items, err := shelf.List(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	return items
}

// take is backUp, with a stand-in for etcd's data and the rehearsal.
func take(t *testing.T, r round, noQuorum bool, rehearsal error) (*shelf.Good, error) {
	item, err := r.newItem(noQuorum)
	if err != nil {
		return nil, err
	}
	if _, err := shelf.Add(t.Context(), r.store, item.Name, func(io.Writer) error { return nil }); err != nil {
		t.Fatal(err)
	}
	return r.prove(t.Context(), item, func() error { return rehearsal })
}

func TestABadNightCostsNoEarlierBackup(t *testing.T) {
	for name, test := range map[string]struct {
		apiUp, noQuorum bool
		rehearsal       error
		// states are those of the night's backups.
		states string
	}{
		"no API server":       {states: strings.Repeat("good ", 12)},
		"no quorum":           {noQuorum: true, states: strings.Repeat("no-quorum ", 3)},
		"a failing rehearsal": {apiUp: true, rehearsal: errors.New("it does not start"), states: strings.Repeat("unproven ", 12)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := shelf.Folder(t.TempDir())
				for range 3 {
					if good, err := take(t, firing(t, "cp1", store, true), false, nil); good == nil || err != nil {
						t.Fatal(good, err)
					}
					time.Sleep(time.Hour)
				}
				before := list(t, store)
				for range 4 {
					for _, node := range []string{"cp1", "cp2", "cp3"} {
						good, err := take(t, firing(t, node, store, test.apiUp), test.noQuorum, test.rehearsal)
						if isGood := strings.HasPrefix(test.states, "good"); isGood != (good != nil) || isGood != (err == nil) {
							t.Errorf("got %+v and %v", good, err)
						}
					}
					time.Sleep(time.Hour)
				}
				after, states := list(t, store), ""
				for _, item := range after[2:] {
					states += item.State() + " "
				}
				if len(before) != 2 || after[0] != before[0] || after[1] != before[1] || states != test.states {
					t.Errorf("the store had %+v, and has %+v", before, after)
				}
			})
		})
	}
}

func TestEachStoreGetsOneBackupInAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, own := shelf.Folder(t.TempDir()), shelf.Folder(t.TempDir())
		first := firing(t, "cp1", shared, true)
		good, err := take(t, first, false, nil)
		if err != nil {
			t.Fatal(err)
		}
		recorded := shelf.History{Settings: node.Hash(first.settings), Last: good, Next: good.Time.Add(time.Hour)}
		failed, changed := recorded, recorded
		failed.Failures = map[string]shelf.Failure{"cp2": {}}
		changed.Settings = "other"
		wantDue := func(when string, want bool, store shelf.Folder, apiUp bool, history shelf.History) {
			r := firing(t, "cp2", store, apiUp)
			if r.due(history, r.existing) != want {
				t.Errorf("%s: due is %t", when, !want)
			}
		}
		wantDue("in the store that has it", false, shared, true, recorded)
		wantDue("there, with no API server", false, shared, false, shelf.History{})
		wantDue("in another host's own folder", true, own, true, recorded)
		wantDue("after a failure", true, shared, true, failed)
		wantDue("with new Settings", true, shared, true, changed)
		wantDue("after a resume", true, shared, true, shelf.History{})
		time.Sleep(time.Hour)
		wantDue("in the next period", true, shared, false, shelf.History{})
	})
}
