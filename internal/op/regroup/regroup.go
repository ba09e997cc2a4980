// Package regroup is one host's part in bringing back an etcd whose members have come up at new addresses.
// It changes the member's manifest and certificates. The API server and the kubelet's own address follow later.
package regroup

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/etcd/detour"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Finding names members that cannot, or did not, find each other at their new addresses.
const Finding = "EtcdMoved"

const (
	// timeout allows for a long log, and for a kubelet whose every call to the API runs into its own timeout.
	timeout = 5 * time.Minute
	// exitsToGiveUp allows for a port that the old pod still held.
	exitsToGiveUp = 3

	// manifestBefore names, in the journal, the manifest that the first run found.
	manifestBefore = "etcd-manifest"
)

// Goal is the same on every host, but for the Move.
type Goal struct {
	Move
	// Cluster is the one whose data the member must have.
	Cluster etcd.ID
	// Places are those of the members that take part. With none, the member is only started at its new address, for a recovery.
	Places detour.Places
}

type run struct {
	Goal
	node *node.Node
	spec *config.Spec
	// pod is the member's as it is to run in the end.
	pod *corev1.Pod
	id  etcd.ID
	// own and proxy are set once the certificates are there.
	own   etcd.One
	proxy *detour.Proxy
}

// Run ends with a member that is part of a quorum at its new address. After an interruption, it starts from the beginning.
func Run(ctx context.Context, options node.Options, goal Goal) (err error) {
	r := &run{Goal: goal}
	options.Command = condition.Move
	if len(goal.Places) == 0 {
		options.Command = condition.Recover
	}
	if r.node, err = node.OpenHost(ctx, options, node.Regroup, caFile()); err != nil {
		return err
	}
	defer r.node.Close(&err)
	if r.node.Local, err = node.ReadLocal(ctx, options.Program); err != nil {
		return err
	}
	if r.spec, err = r.node.SpecOnDisk(); err != nil {
		return err
	}
	if r.pod, err = goal.pod(goal.Places); err != nil {
		return err
	}
	defer r.closeProxy()
	return r.node.Complete(ctx, r.steps())
}

func (r *run) steps() []plan.Step {
	steps := []plan.Step{
		{Name: node.Preflight, Plan: r.planChecks},
		{Name: "certs/etcd", Plan: r.planCertificates},
		{Name: "kubeconfig/kubelet", Plan: r.planKubeletConf},
	}
	await := r.awaitStart
	if len(r.Places) > 0 {
		await = r.awaitProof
		steps = append(steps,
			plan.Step{Name: "detour/proxy", Plan: plan.Then(nil, r.openProxy)},
			plan.Step{Name: "detour/manifest", Plan: r.planDetour},
			plan.Step{Name: "detour/meet", Plan: plan.Then(r.planRestart, r.meet)},
		)
	}
	return plan.InOrder(append(steps,
		plan.Step{Name: "etcd/manifest", Plan: r.planManifest},
		plan.Step{Name: "etcd/record", Plan: r.planRecord},
		plan.Step{Name: "etcd/start", Plan: plan.Then(r.planRestart, await)},
	))
}

func (r *run) planChecks(_ context.Context, v plan.View) ([]plan.Change, error) {
	if refused := check.SecondManifests(r.spec.Layout); len(refused) > 0 {
		return nil, refused
	}
	// Without its data, a founder's member would start a new, empty cluster.
	log, _ := etcd.LocalOf(r.pod).ReadLog() // a log that cannot be read is not the planned one
	if !staticpod.Held(r.pod) && (log.Cluster == 0 || log.Cluster != r.Cluster) {
		return nil, finding.Errorf("PlanOutdated", "its etcd member no longer has the data that it had, so it was left as it is").
			Next("run the same command again, which shows a new plan")
	}
	r.id = log.Member
	found, err := v.ReadFile(r.spec.Layout.Manifest(layout.Etcd))
	return []plan.Change{plan.Action{Do: func(context.Context) error {
		_, err := v.Remember(manifestBefore, func() (string, error) { return string(found), nil })
		return err
	}}}, err
}

func (r *run) openProxy(ctx context.Context, v plan.View) (err error) {
	ca, err := readCA(v.ReadFile)
	if err != nil {
		return err
	}
	if r.own, err = asPeer(r.pod); err != nil {
		return err
	}
	r.proxy, err = detour.Open(context.WithoutCancel(ctx), r.own, ca, r.Places)
	return err
}

func (r *run) closeProxy() {
	if r.proxy != nil {
		r.proxy.Close()
	}
}

func (r *run) planDetour(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return r.replacement(behindProxy(r.pod, r.proxy.URL())).Plan(ctx, v)
}

// planManifest gives a member that has not moved the very bytes that it had, with their comments.
func (r *run) planManifest(ctx context.Context, v plan.View) ([]plan.Change, error) {
	before, _ := v.Recall(manifestBefore)
	if old, err := render.ParseManifest([]byte(before)); err == nil && render.SamePod(old, r.pod) {
		return []plan.Change{plan.File{Path: r.spec.Layout.Manifest(layout.Etcd), Content: []byte(before), Mode: 0o600}}, nil
	}
	return r.replacement(r.pod).Plan(ctx, v)
}

// replacement is for a member that no API server can use yet. A held one stays held, since the pod keeps that mark.
func (r *run) replacement(pod *corev1.Pod) staticpod.Replacement {
	return staticpod.Replacement{Spec: r.spec, Component: layout.Etcd, Pod: pod, NotInService: true, EndsHold: staticpod.Held(pod)}
}

func (r *run) planRecord(_ context.Context, v plan.View) ([]plan.Change, error) {
	path := r.spec.Layout.Manifest(layout.Etcd)
	before, _ := v.Recall(manifestBefore)
	now, err := v.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return r.node.PlanAsOwn(r.spec, node.Regroup, path, []byte(before), now)
}

// planRestart is how the new manifest comes to run. A kubelet that has not reached the API since its start never lets go of an old pod.
func (r *run) planRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, r.spec, true)
}

func (r *run) meet(ctx context.Context, v plan.View) error {
	meeting := &detour.Meeting{Own: r.own, ID: r.id, Places: r.Places}
	if err := r.await(ctx, meeting.Advance); err != nil {
		return r.explain(ctx, "its etcd member has not found a quorum at the new addresses", err)
	}
	v.Notef("etcd has a quorum, and has stored the new addresses")
	return nil
}

// awaitProof needs a read that a quorum has confirmed, with no proxy in between.
func (r *run) awaitProof(ctx context.Context, v plan.View) error {
	r.closeProxy()
	err := r.await(ctx, func(ctx context.Context) error {
		now, err := r.own.Identify(ctx)
		if err == nil && (now.Cluster != r.Cluster || now.Member != r.id) {
			return wait.Stop(fmt.Errorf("it was member %s of cluster %s, and is member %s of cluster %s", r.id, r.Cluster, now.Member, now.Cluster))
		}
		if err == nil {
			v.Notef("its member is part of the quorum at %s, at revision %d", r.To, now.Revision)
		}
		return err
	})
	if err != nil {
		return r.explain(ctx, "etcd has stored the new addresses, but this member has not come back at its own", err)
	}
	return nil
}

// awaitStart does not fail. The recovery judges a member that does not run.
func (r *run) awaitStart(ctx context.Context, _ plan.View) error {
	if staticpod.Held(r.pod) {
		return nil
	}
	_ = r.await(ctx, func(ctx context.Context) error {
		if !etcd.LocalOf(r.pod).Runs(ctx) {
			return errors.New("nothing answers at its peer address")
		}
		return nil
	})
	return ctx.Err()
}

// await ends early if etcd keeps exiting. It does not wake the kubelet, which has just started and would only begin its own waits again.
func (r *run) await(ctx context.Context, done func(context.Context) error) error {
	return wait.Until(ctx, timeout, func(ctx context.Context) error {
		seen, err := staticpod.Look(ctx, r.spec, layout.Etcd)
		switch {
		case err != nil:
			return err
		case !seen.Started():
			return errors.New("the kubelet has not started it")
		case seen.Containers[0].State == cri.Exited && seen.Containers[0].Attempt+1 >= exitsToGiveUp:
			return wait.Stop(errors.New("etcd exits at start"))
		}
		return done(ctx)
	})
}

func (r *run) explain(ctx context.Context, summary string, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := finding.Errorf(Finding, "%s", summary).Quoting(cause.Error()).Quoting(r.proxy.Failures()...)
	if seen, _ := staticpod.Look(ctx, r.spec, layout.Etcd); seen.Started() {
		lines, _ := seen.Containers[0].LogTail(3) // the cause is quoted already
		failure = failure.Quoting(lines...)
	}
	return failure.Next("its data is whole; let the members reach each other's peer port, and run the same command again; " +
		"or go on without this host: switch it off, and mark it `state: absent`")
}
