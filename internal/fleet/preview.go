package fleet

import (
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/ui"
)

// preview has each host check itself and say what it would change.
func (r *run) preview(ctx context.Context) error {
	r.objectChanges, r.prunable = nil, nil
	for _, h := range r.hosts {
		h.settings, h.balancer, h.preview = nil, nil, nil
	}
	if err := r.previewRuntimes(ctx); err != nil || r.goal.partial {
		return err
	}
	configured := r.configured()
	err := r.everywhere(slices.Concat(r.newcomers(), configured), func(h *host, listen listener) error {
		if slices.Contains(configured, h) {
			return r.previewMember(ctx, h, listen)
		}
		if h.facts.Began(task.Init) || h.facts.Began(task.Join) {
			return nil // only that task can tell its own files and ports from a stranger's
		}
		request := r.request(h, task.Preflight)
		request.DryRun, request.First = true, h == r.founder()
		return h.perform(ctx, request, listen, nil)
	})
	if err != nil {
		return err
	}
	// A new version is judged by the stored config, so new settings must be there first.
	if upgrades := r.toUpgrade(); len(upgrades) > 0 && len(upgrades[0].settings) == 0 {
		if err := r.everywhere(upgrades[:1], func(h *host, listen listener) error {
			request := r.request(h, task.Upgrade)
			request.DryRun, request.First = true, true
			return h.perform(ctx, request, collect(new([]Change), func(event ui.Event) {
				if event.Finding.Name != check.EtcdVersionCheck || r.etcdPatch() == "" { // the plan does what it asks
					listen(event)
				}
			}), nil)
		}); err != nil {
			return err
		}
	} else if len(upgrades) > 0 && !r.goal.holdsBack() {
		if err := r.judge(r.checkEtcdMove(upgrades[0]).Ignoring(r.Ignored)); err != nil {
			return err
		}
	}
	if len(r.goal.path) > 0 { // the manifests may need the last version
		return nil
	}
	if err := r.previewManifests(ctx); err != nil {
		return err
	}
	return r.previewPruning(ctx)
}

func (r *run) previewMember(ctx context.Context, h *host, listen listener) error {
	request := r.request(h, task.Configure)
	request.DryRun = true
	if err := h.perform(ctx, request, collect(&h.settings, listen), &h.preview); err != nil {
		return err
	}
	if h.preview.RecordsEdits && r.DryRun { // the node runs as the file says
		h.settings = nil
		listen(ui.Event{Finding: new(finding.Warnf("EditsNotStored", "the file describes hand edits that the cluster has not stored, so an upgrade would not keep them").
			Next("run `slipway apply -f %s`, which stores them and restarts nothing", r.file.Name))})
	}
	if !r.goal.balanced || !r.wasBalanced() || h.absent() {
		return nil
	}
	servers := controlPlanes(r.present())
	return h.ask(ctx, collect(&h.balancer, listen), nil, append(r.balancerArgs(servers, h == servers[0]), "--dry-run")...)
}

// collect keeps a dry run's changes for the plan, and passes on only its warnings.
func collect(changes *[]Change, listen listener) listener {
	return func(event ui.Event) {
		switch event.Type {
		case "change":
			*changes = append(*changes, Change{event.Message, event.Diff})
		case "finding":
			listen(event)
		}
	}
}
