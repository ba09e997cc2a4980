package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"slipway/internal/config"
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
		Version: r.requestVersion(h), Kind: kind, Ignored: r.Ignored, Operator: r.Operator, Edits: r.Edits, KeepFiles: r.local,
		FileName: r.file.Name, FileText: r.textForHosts, Host: h.FleetHost,
		Cluster: r.goal.cluster, Settings: r.goal.settings, Kubernetes: r.goal.version, BundledTags: h.bundled.tags,
	}
	if slices.Contains([]task.Kind{task.Preflight, task.Place, task.Init, task.Join, task.Configure, task.RehearseChange}, kind) {
		request.Files = h.files
	}
	if move := r.goal.move; move != "" && (kind == task.Upgrade || kind == task.RehearseUpgrade) {
		request.Version, request.Trial, request.Kubernetes = task.Version, move, r.goal.programs()
	}
	if kind == task.Preflight || kind == task.Place { // the host cannot ask the cluster yet
		request.Cluster = &r.goal.wholeCluster
	}
	if r.cluster != nil {
		request.Stored = r.cluster.stored
	}
	return request
}

func (s *state) requestVersion(h *host) int {
	settings := *cmp.Or(s.file.Settings, new(config.Settings))
	if len(h.files) > 0 || h.Pool != "" || settings.PodNetwork != "" || len(settings.Registries) > 0 ||
		settings.EncryptsSecrets() || settings.SignsKubelets() || settings.Hardened() || settings.Backups != nil || settings.RenewCertificates {
		return task.Version
	}
	return task.FirstVersion
}

// plain is a request that needs nothing of the file.
func plain(kind task.Kind) task.Request { return task.Request{Version: task.Version, Kind: kind} }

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
