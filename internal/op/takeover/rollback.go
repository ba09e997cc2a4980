package takeover

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// podEndTimeout covers a kubelet that misses the manifest's removal until its next scan, and the pod's grace period.
const podEndTimeout = 90 * time.Second

// goBack follows a failure, and gives the service its place again. An interruption leaves the journal for the next run.
func (r *run) goBack(ctx context.Context, failure error) error {
	if ctx.Err() != nil {
		return node.Interrupted()
	}
	if r.DryRun {
		return failure
	}
	cause, v := finding.From(failure), r.node.View(plan.RollbackStep)
	v.Notef("%s; going back", cause[0].Summary)
	err := r.rollBack(ctx, v)
	if err == nil {
		err = r.node.Journal.Finish()
	}
	switch {
	case err == nil:
		return append(cause, finding.Warnf("RolledBack", "the takeover was rolled back, and %s.service runs the member as before", etcdservice.Unit))
	case ctx.Err() != nil:
		return append(cause, node.Interrupted())
	}
	failed := finding.Errorf(staticpod.RollbackFailed, "going back did not bring %s.service back to health", etcdservice.Unit).
		Next("see `journalctl -u %s`; once the cause is mended, the same command carries on", etcdservice.Unit)
	return slices.Concat(cause, finding.From(err), finding.List{failed})
}

// rollBack takes the manifest away before the fence, since files go back newest first.
func (r *run) rollBack(ctx context.Context, v plan.View) error {
	if err := r.node.RollbackFiles(); err != nil {
		return err
	}
	if r.hasPod(v) {
		return errors.New("etcd's manifest is not as this takeover wrote it, so it stays, and keeps the service from starting")
	}
	if _, err := host.Systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	service := plan.Step{Name: plan.RollbackStep + "/service"}
	if v.Owed(serviceStopped) {
		service.Plan, service.Wait = plan.Always(
			plan.Action{Name: "stop etcd's pod", Do: r.endPod},
			plan.Action{Do: func(context.Context) error { return r.giveDataBack() }},
			plan.Action{Name: "start " + etcdservice.Unit + ".service", Do: startService},
		), r.proveService
	}
	server := plan.Step{Name: plan.RollbackStep + "/" + layout.APIServer, Plan: plan.Then(nil, r.pause().Wait)}
	return r.node.Run(ctx, plan.InOrder([]plan.Step{service, server}))
}

// endPod lets the kubelet end the pod, which would start a container again that was stopped behind its back. It steps in only if that does not happen.
func (r *run) endPod(ctx context.Context) error {
	return cri.With(r.spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		err := wait.Until(ctx, podEndTimeout, func(ctx context.Context) error {
			containers, err := runtime.Containers(ctx, r.spec.PodName(layout.Etcd))
			if slices.ContainsFunc(containers, func(c cri.Container) bool { return c.State == cri.Running }) {
				return errors.New("it still runs")
			}
			return err
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		return runtime.RemoveStaticPods(ctx, []string{layout.Etcd})
	})
}

// giveDataBack is for a service with an account of its own, which cannot read the files that the pod has made as root.
func (r *run) giveDataBack() error {
	info, err := os.Stat(r.service.DataDir)
	if err != nil {
		return err
	}
	uid, gid := host.OwnerOf(info)
	return staticpod.HandOver(render.Owner{Path: r.service.DataDir, Account: render.Account{UID: int64(uid), GID: int64(gid)}, Recursive: true})
}

// startService leaves one alone that a reboot has started.
func startService(ctx context.Context) error {
	// A unit that is not loaded has no failures to forget.
	_, _ = host.Systemctl(ctx, "reset-failed", etcdservice.Unit)
	_, err := host.Systemctl(ctx, "start", "--no-block", etcdservice.Unit)
	return err
}

func (r *run) proveService(ctx context.Context, v plan.View) error {
	client, err := r.serviceClient()
	if err != nil {
		return err
	}
	_, err = r.proveMember(ctx, v, client)
	return err
}
