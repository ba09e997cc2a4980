package plan_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"slipway/internal/plan"
)

func changing(name string, changes ...plan.Change) plan.Step {
	return plan.Step{Name: name, Plan: func(context.Context, plan.View) ([]plan.Change, error) { return changes, nil }}
}

func waiting(name string, wait func(context.Context) error, after ...string) plan.Step {
	return plan.Step{Name: name, After: after, Wait: func(ctx context.Context, _ plan.View) error { return wait(ctx) }}
}

func run(t *testing.T, runner *plan.Runner, steps ...plan.Step) {
	t.Helper()
	if err := runner.Run(t.Context(), steps); err != nil {
		t.Fatal(err)
	}
}

func content(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return "(missing)"
	}
	return string(data)
}

func TestIndependentStepsRunSideBySide(t *testing.T) {
	meeting := make(chan struct{})
	run(t, &plan.Runner{},
		waiting("a", func(context.Context) error { meeting <- struct{}{}; return nil }),
		waiting("b", func(context.Context) error { <-meeting; return nil }))
}

func TestOrderHoldsThroughSkippedSteps(t *testing.T) {
	var order []string
	note := func(name string, after ...string) plan.Step {
		return waiting(name, func(context.Context) error { order = append(order, name); return nil }, after...)
	}
	steps := []plan.Step{note("certs/ca"), note("certs/leaf", "certs/ca"), note("certs-too", "certs"), note("middle/x", "certs-too"), note("last", "middle")}
	run(t, &plan.Runner{}, plan.Select(steps, func(name string) bool { return !plan.Under(name, "middle") && name != "certs/leaf" })...)
	if want := []string{"certs/ca", "certs-too", "last"}; !slices.Equal(order, want) {
		t.Errorf("ran %v, want %v", order, want)
	}
}

func TestAStepCannotFollowALaterOne(t *testing.T) {
	err := (&plan.Runner{}).Run(t.Context(), []plan.Step{{Name: "a", After: []string{"b"}}, {Name: "b"}})
	if err == nil || !strings.Contains(err.Error(), "not listed before") {
		t.Errorf("got %v", err)
	}
}

func TestFailureCancelsWaitsForAllAndReportsTheFirstCause(t *testing.T) {
	cause, started := errors.New("the cause"), make(chan struct{})
	var unwound, followed atomic.Bool
	err := (&plan.Runner{}).Run(t.Context(), []plan.Step{
		waiting("slow", func(ctx context.Context) error { close(started); <-ctx.Done(); unwound.Store(true); return ctx.Err() }),
		waiting("bad", func(context.Context) error { <-started; return cause }),
		waiting("next", func(context.Context) error { followed.Store(true); return nil }, "bad"),
	})
	if !errors.Is(err, cause) || !unwound.Load() || followed.Load() {
		t.Errorf("error %v, slow step ended %v, next step ran %v", err, unwound.Load(), followed.Load())
	}
}

func TestFinishedWorkYieldsNoChange(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "file")
	var changes int
	runner := &plan.Runner{Report: func(event plan.Event) {
		if event.Kind == plan.Changed {
			changes++
		}
	}}
	for range 2 {
		run(t, runner, changing("a", plan.File{Path: path, Content: []byte("x"), Mode: 0o600}, plan.File{Path: path + "-absent", Remove: true}))
	}
	if changes != 1 || content(path) != "x" {
		t.Errorf("%d changes left %q", changes, content(path))
	}
}

func TestDryRunWritesOnlyToItsOverlayAndHidesSecrets(t *testing.T) {
	dir := t.TempDir()
	journal, err := plan.OpenJournal(dir+"/journal", dir+"/ca", plan.ToSecrets)
	if err != nil {
		t.Fatal(err)
	}
	var printed, seen string
	effect := func(context.Context) error { return errors.New("a dry run had an effect") }
	run(t, &plan.Runner{DryRun: true, Journal: journal, Report: func(event plan.Event) { printed += event.Text + "\n" + event.Diff }},
		changing("a",
			plan.File{Path: dir + "/plain", Content: []byte("visible\n")},
			plan.File{Path: dir + "/key", Content: []byte("hidden\n"), Secret: true},
			plan.Object{Key: "secret", Label: "secret", New: []byte(`{"a":"hidden"}`), Secret: true},
			plan.Action{Name: "restart", Do: effect}),
		waiting("wait", effect),
		plan.Step{Name: "b", After: []string{"a"}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			file, fileErr := v.ReadFile(dir + "/plain")
			object, objectErr := v.Object(ctx, "secret")
			seen = string(file) + string(object)
			return nil, errors.Join(fileErr, objectErr)
		}})
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("it wrote %v", entries)
	}
	if seen != "visible\n"+`{"a":"hidden"}` {
		t.Errorf("a later step saw %q", seen)
	}
	if !strings.Contains(printed, "+visible") || !strings.Contains(printed, "restart") || strings.Contains(printed, "hidden") {
		t.Errorf("it printed:\n%s", printed)
	}
}

func TestAStaleChangeIsPlannedAgain(t *testing.T) {
	plans := 0
	run(t, &plan.Runner{}, plan.Step{Name: "a", Plan: func(context.Context, plan.View) ([]plan.Change, error) {
		if plans++; plans == 3 {
			return nil, nil
		}
		return []plan.Change{plan.Action{Do: func(context.Context) error { return plan.ErrStale }}}, nil
	}})
	if plans != 3 {
		t.Errorf("planned %d times", plans)
	}
}

func TestAMissingFileReadsAsNotExisting(t *testing.T) {
	if _, err := (&plan.Runner{}).View("a").ReadFile(t.TempDir() + "/none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
