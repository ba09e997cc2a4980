package plan_test

import (
	"testing"

	"slipway/internal/plan"
)

func TestRollbackKeepsWhatOthersWroteToAnObject(t *testing.T) {
	dir, store := t.TempDir(), memoryStore{}
	first := reopen(t, dir)
	first.Store = store
	run(t, first, changing("a", plan.Object{Key: "node", Old: []byte(`{"ours":1}`), New: []byte(`{"ours":2}`)}))
	store["node"] = []byte(`{"cordoned":true,"ours":2}`)

	second := reopen(t, dir)
	second.Store = store
	if err := second.RollbackObjects(t.Context()); err != nil || string(store["node"]) != `{"cordoned":true,"ours":1}` {
		t.Errorf("got %s, %v", store["node"], err)
	}
}

func TestRollbackLeavesAnObjectWhoseWriteWasNotRecorded(t *testing.T) {
	dir, store := t.TempDir(), memoryStore{"node": []byte(`{"cordoned":true}`)}
	put(t, dir+"/journal", `{"version":1,"anchor":"","written":{},"values":{},"owed":{},"undo":[{"key":"node","label":"Node a","object":"e30="}]}`)
	runner, warned := reopen(t, dir), false
	runner.Store, runner.Report = store, func(event plan.Event) { warned = warned || event.Kind == plan.Warned }
	if err := runner.RollbackObjects(t.Context()); err != nil || !warned || string(store["node"]) != `{"cordoned":true}` || runner.CanRollBack() {
		t.Errorf("got %s, %v; warned: %t", store["node"], err, warned)
	}
}
