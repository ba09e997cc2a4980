package plan_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"slipway/internal/plan"
)

// reopen is a new process that continues the journal in dir.
func reopen(t *testing.T, dir string) *plan.Runner {
	t.Helper()
	journal, err := plan.OpenJournal(dir+"/journal", dir+"/ca", plan.ToSecrets)
	if err != nil {
		t.Fatal(err)
	}
	return &plan.Runner{Journal: journal}
}

func put(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func file(path, text string, owes ...string) plan.File {
	return plan.File{Path: path, Content: []byte(text), Mode: 0o600, Owes: owes, Secret: strings.HasSuffix(path, "key")}
}

func TestJournalCarriesOverWhatTheDiskCannotTell(t *testing.T) {
	dir := t.TempDir()
	first := reopen(t, dir)
	run(t, first, changing("a", file(dir+"/cert", "new", "server")))
	if _, err := first.View("a").Remember("token", func() (string, error) { return "first", nil }); err != nil {
		t.Fatal(err)
	}

	second := reopen(t, dir)
	view := second.View("a")
	token, _ := view.Remember("token", func() (string, error) { return "second", nil })
	if !second.Journal.Resumed() || token != "first" || !view.Owed("server") || !view.Wrote(dir+"/cert") || view.Wrote(dir+"/other") {
		t.Errorf("token %q, owed %v, wrote %v", token, view.Owed("server"), view.Wrote(dir+"/cert"))
	}
	run(t, second, changing("b", plan.Action{Settles: "server"}))
	if reopen(t, dir).View("a").Owed("server") {
		t.Error("a restart that was paid is still owed")
	}
	if err := second.Journal.Finish(); err != nil || reopen(t, dir).Journal.Resumed() {
		t.Errorf("a finished journal goes on (error: %v)", err)
	}
}

func TestJournalIsDroppedWhenAnotherToolRebuiltTheNode(t *testing.T) {
	for changed, stillOurs := range map[string]bool{"ca": false, "key": false, "manifest": true} {
		dir := t.TempDir()
		run(t, reopen(t, dir), changing("a", file(dir+"/ca", "1"), file(dir+"/key", "1"), file(dir+"/manifest", "1")))
		put(t, dir+"/"+changed, "someone else's")
		runner := reopen(t, dir)
		if runner.Journal.Resumed() != stillOurs || runner.View("a").Wrote(dir+"/"+changed) {
			t.Errorf("after a change to %s: resumed is %v", changed, runner.Journal.Resumed())
		}
	}
}

func TestJournalFormats(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/journal", `{"version":1,"anchor":"","written":{},"values":{},"owed":{"kubelet":true}}`)
	if !reopen(t, dir).View("a").Owed("kubelet") {
		t.Error("version 1 does not open")
	}
	put(t, dir+"/journal", `{"version":2}`)
	if _, err := plan.OpenJournal(dir+"/journal", "", plan.ToSecrets); err == nil || !strings.Contains(err.Error(), "newer slipway") {
		t.Errorf("got %v", err)
	}
}

type memoryStore map[string][]byte

func (s memoryStore) Load(_ context.Context, key string) ([]byte, error) { return s[key], nil }
func (s memoryStore) Save(_ context.Context, key string, _, next []byte) error {
	s[key] = next
	return nil
}

func TestRollbackInALaterProcessStopsAtWhatCannotBeUndone(t *testing.T) {
	dir, store := t.TempDir(), memoryStore{"changed": []byte("1")}
	for _, name := range []string{"etcd", "api", "edited"} {
		put(t, dir+"/"+name, "old")
	}
	first := reopen(t, dir)
	first.Store = store
	run(t, first, changing("a",
		file(dir+"/etcd", "new"), plan.Action{Name: "keep etcd", Irreversible: true},
		file(dir+"/api", "new", "api"), file(dir+"/api", "newer"), plan.Action{Settles: "api"},
		file(dir+"/added", "new"), file(dir+"/edited", "new"),
		plan.Object{Key: "changed", Old: []byte("1"), New: []byte("2")}, plan.Object{Key: "added", New: []byte("2")}))
	put(t, dir+"/edited", "the operator's")

	second := reopen(t, dir)
	second.Store = store
	if err := second.RollbackFiles(); err != nil {
		t.Fatal(err)
	}
	if err := second.RollbackObjects(t.Context()); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"etcd": "new", "api": "old", "added": "(missing)", "edited": "the operator's"} {
		if got := content(dir + "/" + name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if string(store["changed"]) != "1" || store["added"] != nil || !second.View("a").Owed("api") {
		t.Errorf("objects %q, restart owed %v", store, second.View("a").Owed("api"))
	}
}

func TestRollbackSkipsOurOwnContentsInBetween(t *testing.T) {
	dir := t.TempDir()
	ours, shared := dir+"/ours", dir+"/shared"
	put(t, ours, "old")
	put(t, shared, "old")
	runner := reopen(t, dir)
	run(t, runner, changing("a", file(ours, "new"), file(ours, "newer", "reader"), plan.Action{Settles: "reader"}, file(shared, "new")))
	put(t, shared, "the operator's")
	run(t, runner, changing("b", file(shared, "newer")))

	writes := 0
	runner.Report = func(event plan.Event) {
		if event.Text == "put back "+ours {
			writes++
		}
	}
	if !runner.WouldPutBack(ours) || runner.RollbackFiles() != nil || runner.WouldPutBack(ours) {
		t.Fatal("the file was not there to put back, or still is")
	}
	if writes != 1 || content(ours) != "old" || content(shared) != "the operator's" || !runner.View("a").Owed("reader") {
		t.Errorf("%d writes left %q and %q, restart owed %v", writes, content(ours), content(shared), runner.View("a").Owed("reader"))
	}
}

func TestJournalOutlivesTheReturnOfASecretThatItRemoved(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/key", "spoilt")
	run(t, reopen(t, dir), changing("a", plan.File{Path: dir + "/key", Remove: true, Secret: true}))
	put(t, dir+"/key", "made again by its owner")
	if !reopen(t, dir).Journal.Resumed() {
		t.Error("the journal was dropped")
	}
}
