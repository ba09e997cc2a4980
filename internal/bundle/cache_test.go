package bundle

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func writing(content string, then func(context.Context) error) entry {
	return entry{key: "part", doing: "working", fill: func(ctx context.Context, dir string) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, "file"), []byte(content), 0o644), then(ctx))
	}}
}

func finish(context.Context) error { return nil }

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestLongWorkShowsProgressAndCanBeInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c, err := newCache(t.TempDir(), func(line string) {
		if strings.HasPrefix(line, "still working, 2 MiB so far") {
			cancel()
		}
	})
	must(t, err)
	c.heartbeat = time.Millisecond
	if err := c.ensure(ctx, writing(strings.Repeat("x", 2<<20), untilCancelled)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the cancellation", err)
	}
	e := writing("whole", finish)
	must(t, c.ensure(t.Context(), e))
	wantContent(t, c.path(e, "file"), "whole")
}

func TestWorkOfAKilledRunIsRemoved(t *testing.T) {
	c, err := newCache(t.TempDir(), nil)
	must(t, err)
	left := filepath.Join(c.dir, ".part.partial123")
	must(t, os.MkdirAll(left, 0o755))
	must(t, c.ensure(t.Context(), writing("whole", finish)))
	if _, err := os.Stat(left); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s is still there (%v)", left, err)
	}
}

func TestFirstFailureStopsTheRestAndIsReported(t *testing.T) {
	c, err := newCache(t.TempDir(), nil)
	must(t, err)
	cause := errors.New("the cause")
	failing := entry{key: "failing", fill: func(context.Context, string) error { return cause }}
	slow := writing("half", untilCancelled)
	all := entry{key: "all", needs: []entry{{key: "a", needs: []entry{slow}}, {key: "b", needs: []entry{slow, failing}}}}
	if err := c.ensure(t.Context(), all); !errors.Is(err, cause) {
		t.Errorf("got %v, want %v", err, cause)
	}
}
