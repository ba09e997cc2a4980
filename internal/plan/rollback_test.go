package plan_test

import (
	"context"
	"errors"
	"slices"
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

func TestAFileThatBreaksItsReaderIsPutBack(t *testing.T) {
	dir := t.TempDir()
	tried, other := dir+"/config", dir+"/other"
	put(t, tried, "good")
	var read []string
	broken := errors.New("it does not start")
	restart := plan.Action{Settles: "reader", Tries: tried, Do: func(context.Context) error {
		if read = append(read, content(tried)); content(tried) != "good" {
			return broken
		}
		return nil
	}}
	for _, runner := range []*plan.Runner{reopen(t, dir), {}} {
		read = nil
		err := runner.Run(t.Context(), []plan.Step{changing("a", file(other, "new"), file(tried, "bad", "reader"), restart)})
		if !errors.Is(err, broken) || !slices.Equal(read, []string{"bad", "good"}) || content(other) != "new" || runner.View("").Owed("reader") {
			t.Errorf("got %v, after restarts with %q", err, read)
		}
	}
}
