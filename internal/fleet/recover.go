package fleet

import (
	"context"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/render"
)

func safetyFile(occasion string) string {
	return node.SafetyPath(occasion, time.Now()) + ".tar.gz"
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

// planSurvivor is empty when the cluster answers. It checks everything, then copies, and only then changes a host.
func (r *run) planSurvivor(ctx context.Context) (p Plan, err error) {
	file := safetyFile("survivor")
	p.Partial = true
	p.add(filter(r.hosts, func(h *host) bool { return h.facts.Began(task.Recover) }), 1, func(*host) Step {
		return stepf("recover", "finish making it etcd's only member").doing(writes(task.Recover, file))
	})
	if len(p.stages) > 0 {
		return p, nil
	}
	if r.cluster == nil || r.cluster.lead != nil {
		return Plan{}, r.keepAsItIs().Err()
	}
	hosts := r.serving()
	survivors := make([]etcd.Survivor, len(hosts))
	if err := r.everywhere(hosts, func(h *host, listen listener) error {
		survivor := &survivors[slices.Index(hosts, h)]
		survivor.Host = h.label()
		return h.perform(ctx, plain(task.ReadMember), listen, &survivor.State)
	}); err != nil {
		return p, err
	}
	chosen, found := etcd.ChooseSurvivor(survivors, len(controlPlanes(r.hosts)), r.Ignored)
	if err := r.judge(found); err != nil {
		return p, err
	}
	best, others := hosts[chosen:chosen+1], slices.Delete(slices.Clone(hosts), chosen, chosen+1)
	request := plain(task.CheckRecovery)
	request.Path, request.Ignored, request.Log = file, r.Ignored, survivors[chosen].Log
	for _, h := range others {
		request.Leaving = append(request.Leaving, h.facts.PeerURLs...)
	}
	asks := func(kind task.Kind) work {
		request := request
		request.Kind = kind
		return func(ctx context.Context, e *execution, step Step) error {
			return step.host.perform(ctx, request, e.progress(step.host), nil)
		}
	}
	p.add(best, 1, func(*host) Step {
		return stepf("backup", "back its data up to %s, and check that this can be restored", file).doing(asks(task.SaveAside), asks(task.CheckRecovery))
	})
	p.add(others, 1, copyStep)
	p.add(others, 1, retireStep)
	p.add(best, 1, func(*host) Step { return stepf("recover", "make it etcd's only member").doing(asks(task.Recover)) })
	return p, nil
}

func copyStep(*host) Step {
	folder := node.SafetyPath("etcd", time.Now())
	return stepf("backup", "copy its etcd data to %s", folder).doing(writes(task.CopyMember, folder))
}

func retireStep(*host) Step {
	return stepf("remove", "reset the host, which deletes its etcd data, so that it can join again").doing(performs(task.Reset))
}

// planRejoining takes out the control planes that etcd no longer has, and then does what apply would.
func (r *run) planRejoining(ctx context.Context, recovered bool) (p Plan, err error) {
	if r.cluster.etcd == nil {
		return p, etcd.ErrHasQuorum()
	}
	// A member that no host of the file accounts for may belong to any other Node, or to a host that has moved.
	inside := filter(r.serving(), func(h *host) bool { _, err := memberOf(r.cluster.etcd, h); return err == nil })
	if len(inside) == len(r.cluster.etcd) {
		outside := filter(r.serving(), func(h *host) bool { return !slices.Contains(inside, h) })
		p.add(outside, 1, copyStep)
		p.add(outside, 1, retireStep)
		for _, old := range filter(r.cluster.nodes, render.IsControlPlane) {
			if !slices.ContainsFunc(inside, func(h *host) bool { return h.facts.Name == old.Name }) {
				p.addForCluster(stepf("forget", "delete the Node %s, which has no etcd member any more", old.Name).doing(func(ctx context.Context, e *execution, _ Step) error {
					return remove(ctx, e.cluster.api, kube.Nodes.Named(old.Name))
				}))
			}
		}
	}
	switch p.Partial = len(p.stages) > 0; {
	case p.Partial:
		return p, nil
	case !recovered && len(controlPlanes(r.newcomers())) == 0:
		return p, etcd.ErrHasQuorum()
	case r.local || len(controlPlanes(r.newcomers())) == 0:
		return p, nil
	}
	if err := r.prepareApply(); err != nil {
		return p, err
	}
	return r.planApply(ctx)
}
