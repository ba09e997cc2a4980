package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/render"
)

func safetyFile(occasion string) string {
	return task.SafetyFolder + "/" + occasion + "-" + time.Now().UTC().Format("20060102T150405Z") + ".tar.gz"
}

func writes(kind task.Kind, file string) work {
	return func(ctx context.Context, e *execution, step Step) error {
		request := plain(kind)
		request.Path, request.Ignored = file, e.Ignored
		return step.host.perform(ctx, request, e.progress(step.host), nil)
	}
}

func saveAside(occasion string) Step {
	file := safetyFile(occasion)
	return stepf("backup", "back the cluster up to %s", file).doing(writes(task.SaveAside, file))
}

// Recover makes the survivor of a lost quorum the cluster, and joins a fleet's other control planes again. With no file it is for this machine.
func Recover(ctx context.Context, file *config.File, options Options) (Result, error) {
	var begun bool
	return verb{
		withoutTheSilent: true,
		plan: func(r *run, ctx context.Context) (p Plan, err error) {
			if p, err = r.planSurvivor(ctx); err == nil && len(p.stages) == 0 {
				p, err = r.planRejoining(ctx, begun)
			}
			begun = true
			return p, err
		},
		finish: (*run).renewKubeconfig,
	}.run(ctx, file, options)
}

// planSurvivor is empty when the cluster answers.
func (r *run) planSurvivor(ctx context.Context) (p Plan, err error) {
	recoverStep := func(*host) Step {
		file := safetyFile("survivor")
		return stepf("recover", "back its data up to %s, and make it etcd's only member", file).doing(writes(task.Recover, file))
	}
	p.Partial = true
	if p.add(filter(r.hosts, func(h *host) bool { return h.facts.Began(task.Recover) }), 1, recoverStep); len(p.stages) > 0 {
		return p, nil
	}
	if r.cluster == nil || r.cluster.lead != nil {
		return Plan{}, r.keepAsItIs().Err()
	}
	survivors := r.serving()
	if err := r.everywhere(survivors, func(h *host, listen listener) error {
		if health, _ := h.etcdHealth(ctx); len(health) > 0 && health.HasQuorum() { // most do not answer
			return errHasQuorum()
		}
		request := plain(task.Inspect)
		request.ReadLog = true
		return h.perform(ctx, request, listen, &h.condition)
	}); err != nil {
		return p, err
	}
	slices.SortStableFunc(survivors, func(a, b *host) int { return cmp.Compare(b.condition.EtcdCommitted, a.condition.EtcdCommitted) })
	if len(survivors) == 0 || survivors[0].condition.EtcdCommitted == 0 {
		return p, finding.Errorf(restartFinding, "no control plane that answers has data of etcd that can be read").Next("restore a backup; an external etcd is recovered with its own tools")
	}
	if len(survivors) > 1 { // no host is reset before every one's data is safe
		p.add(survivors, 1, func(h *host) Step {
			if h.condition.EtcdCommitted == 0 {
				return Step{}
			}
			return saveAside("before-recovery")
		})
	}
	p.add(survivors[1:], 1, retireStep)
	p.add(survivors[:1], 1, recoverStep)
	return p, nil
}

func errHasQuorum() error {
	return finding.Errorf(restartFinding, "etcd has its quorum, so there is nothing to recover").Next("see `slipway doctor`; a dead member goes with `slipway etcd remove-member`")
}

func retireStep(*host) Step {
	return stepf("remove", "reset the host, which deletes its etcd data, so that it can join again").doing(performs(task.Reset))
}

// planRejoining takes out the control planes that etcd no longer has, and then does what apply would.
func (r *run) planRejoining(ctx context.Context, recovered bool) (p Plan, err error) {
	if r.cluster.etcd == nil {
		return p, errHasQuorum()
	}
	isOut := func(name string) bool { _, listed := r.cluster.etcd.Members().Named(name); return !listed }
	p.add(filter(r.serving(), func(h *host) bool { return isOut(h.facts.Name) }), 1, retireStep)
	for _, old := range filter(r.cluster.nodes, render.IsControlPlane) {
		if isOut(old.Name) {
			p.addForCluster(stepf("forget", "delete the Node %s, which has no etcd member any more", old.Name).doing(func(ctx context.Context, e *execution, _ Step) error {
				return remove(ctx, e.cluster.api, kube.Nodes.Named(old.Name))
			}))
		}
	}
	switch p.Partial = len(p.stages) > 0; {
	case p.Partial:
		return p, nil
	case !recovered && len(controlPlanes(r.newcomers())) == 0 && len(r.cluster.etcd) > 1:
		return p, errHasQuorum()
	case r.local || len(controlPlanes(r.newcomers())) == 0:
		return p, nil
	}
	if err := r.prepareApply(); err != nil {
		return p, err
	}
	return r.planApply(ctx)
}
