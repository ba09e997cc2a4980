package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// atOnce bounds the hosts that are at work together, where no rule of the cluster does.
const atOnce = 32

// listener is told of a host's events, but for its errors and its result.
type listener func(ui.Event)

// events is the standard output of a slipway on a host.
type events struct {
	listen  listener
	partial []byte
	errors  finding.List
	result  json.RawMessage
}

func (e *events) Write(data []byte) (int, error) {
	e.partial = append(e.partial, data...)
	for {
		line, rest, whole := bytes.Cut(e.partial, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		var event ui.Event
		switch err := json.Unmarshal(line, &event); {
		case err != nil: // a start-up file of the login shell may print anything
		case event.Type == "result":
			e.result = event.Result
		case event.Finding != nil && event.Finding.Severity == finding.Error:
			e.errors = append(e.errors, *event.Finding)
		case event.Type != "step":
			e.listen(event)
		}
		e.partial = rest
	}
}

// outcome prefers the host's own account of a failure to its exit status.
func (e *events) outcome(err error) error {
	if err != nil && len(e.errors) > 0 {
		return e.errors
	}
	return err
}

// command runs slipway on the host, with arguments that make it print events.
func (h *host) command(ctx context.Context, listen listener, input io.Reader, args ...string) (result json.RawMessage, err error) {
	output := &events{listen: listen}
	err = h.conn.Run(ctx, remote.Command{Args: append([]string{h.slipway}, args...), Stdin: input, Stdout: output})
	return output.result, output.outcome(err)
}

// document runs a command that prints one JSON document, whatever its exit status.
func document[T any](ctx context.Context, h *host, args ...string) (T, error) {
	var decoded T
	output, err := h.conn.Output(ctx, slices.Concat([]string{h.slipway}, args, []string{"--output", "json"})...)
	start := max(0, bytes.IndexByte(output, '{'))
	if unread := json.Unmarshal(output[start:], &decoded); unread != nil {
		return decoded, cmp.Or(err, unread)
	}
	return decoded, nil
}

func (r *run) request(h *host, kind task.Kind) task.Request {
	request := task.Request{
		Version: task.Version, Kind: kind, Ignored: r.Ignored, Operator: r.Operator, Edits: r.Edits,
		FileName: r.file.Name, FileText: r.file.Text(), Host: h.FleetHost,
		Cluster: r.goal.cluster, Settings: r.goal.settings, Kubernetes: r.goal.version, BundledTags: h.bundled.tags,
	}
	if r.cluster != nil {
		request.Stored = r.cluster.stored
	}
	return request
}

// ask has the host carry out a task. result may be nil.
func (h *host) ask(ctx context.Context, request task.Request, listen listener, result any) error {
	input, err := json.Marshal(request)
	if err != nil {
		return err
	}
	answer, err := h.command(ctx, listen, bytes.NewReader(input), task.Command)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer, result)
}

// progress passes a host's events on.
func (r *run) progress(h *host) listener {
	return func(event ui.Event) {
		if event.Finding != nil {
			r.warn(*event.Finding, h)
			return
		}
		event.Host = h.label()
		r.Report(event)
	}
}

func each[T any](items []T, limit int, do func(T)) {
	var group errgroup.Group
	group.SetLimit(max(limit, 1))
	for _, item := range items {
		group.Go(func() error { do(item); return nil })
	}
	_ = group.Wait() // none fails
}
