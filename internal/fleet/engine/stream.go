package engine

import (
	"context"
	"errors"
	"io"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/ui"
)

// Feed writes what a task reads.
type Feed func(context.Context, *Run, io.Writer) error

// Fed gives the task a stream on its input.
func (w Work) Fed(feed Feed) Work {
	w.feed = feed
	return w
}

// sendFed reports the end that failed first, since the other then fails too.
func (r *Run) sendFed(ctx context.Context, h *survey.Host, task agent.Change, feed Feed, listen agent.Listener) error {
	input, writer := io.Pipe()
	fed := make(chan error, 1)
	go func() {
		fed <- feed(ctx, r, writer)
		_ = writer.Close()
	}()
	err := r.client(h).DoWith(ctx, task, input, listen)
	_ = input.Close()
	if unfed := <-fed; unfed != nil && !errors.Is(unfed, io.ErrClosedPipe) {
		return unfed
	}
	return err
}

// Download is Ask for a query that sends a file, which goes to out. If that cannot be written, the query is ended, and the error is an Unwritten.
func Download[Out any](ctx context.Context, s *Session, h *survey.Host, query agent.Query[Out], out io.Writer) (Out, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var unwritten error
	answer, err := Ask(ctx, s, h, query, func(event ui.Event) {
		switch {
		case event.Type != "data":
			s.Progress(h)(event)
		case unwritten == nil:
			if _, unwritten = out.Write(event.Data); unwritten != nil {
				stop()
			}
		}
	})
	if unwritten != nil {
		return answer, Unwritten{unwritten}
	}
	return answer, err
}

// Unwritten is a failure of a download's own end, and not of the host.
type Unwritten struct{ error }

func (u Unwritten) Unwrap() error { return u.error }
