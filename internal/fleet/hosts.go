package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"io"

	"golang.org/x/sync/errgroup"

	"slipway/internal/fleet/task"
	"slipway/internal/provision"
	"slipway/internal/ui"
)

// atOnce bounds the hosts that are at work together, where no rule of the cluster does.
const atOnce = 32

// listener is told of a host's events, but for its errors and its result.
type listener = func(ui.Event)

// ask runs slipway on the host, with arguments that make it print JSON. listen and result may be nil.
func (h *host) ask(ctx context.Context, listen listener, result any, args ...string) error {
	return h.provisioner.Ask(ctx, h.conn, provision.Question{Args: args, Listen: listen}, result)
}

// perform is ask for a task. more follows the request on the host's standard input.
func (h *host) perform(ctx context.Context, request task.Request, listen listener, result any, more ...io.Reader) error {
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	input := io.MultiReader(append([]io.Reader{bytes.NewReader(text)}, more...)...)
	return h.provisioner.Ask(ctx, h.conn, provision.Question{Args: []string{task.Command}, Input: input, Listen: listen}, result)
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
