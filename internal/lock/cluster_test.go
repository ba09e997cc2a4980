package lock

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func timersTurn(t *testing.T, dir, name string) *Turn {
	t.Helper()
	turn, err := Timer(t.Context(), dir, name, func(other string) { t.Errorf("%s waits for %s", name, other) })
	if err != nil {
		t.Fatal(err)
	}
	return turn
}

func TestASecondOperatorIsToldOfTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir() + "/state"
		// The name must not decide what kind of holder it is.
		unlock, err := Operator(t.Context(), dir, "the timer's author")
		if err != nil {
			t.Fatal(err)
		}
		_, err = Operator(t.Context(), dir, "bob")
		held, busy := errors.AsType[Held](err)
		if !busy || held.Timer || !strings.HasPrefix(held.Holder, "the timer's author, since ") {
			t.Errorf("the second got %#v", err)
		}
		unlock()
		unlock, err = Operator(t.Context(), dir, "bob")
		if err != nil {
			t.Fatal(err)
		}
		unlock()
	})
}

func TestATimerGivesWayAndWaitsForTheOperator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir() + "/state"
		first := timersTurn(t, dir, "backup")
		var waitedFor string
		again := make(chan struct{})
		go func() {
			defer close(again)
			silentUpload := func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			}
			if err := first.UntilOperator(t.Context(), silentUpload); !errors.Is(err, ErrOperator) {
				t.Errorf("the work ended with %v", err)
			}
			first.Unlock()
			second, err := Timer(t.Context(), dir, "backup", func(holder string) { waitedFor = holder })
			if err != nil {
				t.Error(err)
				return
			}
			second.Unlock()
		}()
		time.Sleep(time.Minute)

		unlock, err := Operator(t.Context(), dir, "alice")
		if err != nil {
			t.Fatal(err)
		}
		select {
		case <-again:
			t.Error("the timer took a turn during the operator's run")
		case <-time.After(time.Minute):
		}
		unlock()
		<-again
		if !strings.HasPrefix(waitedFor, "alice") {
			t.Errorf("the timer waited for %q", waitedFor)
		}
	})
}

func TestAnOperatorWaitsForWorkThatCannotBeInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir() + "/state"
		turn := timersTurn(t, dir, "renewal")
		_, err := Operator(t.Context(), dir, "alice")
		held, busy := errors.AsType[Held](err)
		if !busy || !held.Timer || !strings.HasPrefix(held.Holder, "renewal") {
			t.Errorf("with a timer that never ends: %#v", err)
		}
		if err := noOperator(dir); err != nil {
			t.Errorf("the operator that gave up still keeps timers out: %v", err)
		}

		time.AfterFunc(timerPatience/2, turn.Unlock)
		unlock, err := Operator(t.Context(), dir, "alice")
		if err != nil {
			t.Fatal(err)
		}
		unlock()
	})
}
