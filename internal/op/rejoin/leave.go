package rejoin

import (
	"context"
	"fmt"
	"slices"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/member"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

const phaseLeave = "leave"

// Leave stops this control plane or etcd host until Run, through a reboot too, and deletes any member's data.
// The caller must have a copy of that.
// It needs no API, and refuses a member that is part of a quorum.
func Leave(ctx context.Context, options node.Options) (err error) {
	n, err := open(ctx, options)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	return leave(ctx, n)
}

func leave(ctx context.Context, n *node.Node) error {
	spec, err := n.SpecOnDisk()
	if err != nil {
		return err
	}
	err = n.Run(ctx, plan.InOrder([]plan.Step{
		{Name: node.Preflight, Plan: plan.With(spec, planLeaveChecks)},
		{Name: phaseLeave + "/begin", Plan: planNoFounding},
		{Name: phaseLeave + "/lineage", Plan: plan.With(spec, planLineage)},
		{Name: phaseLeave + "/hold", Plan: plan.With(spec, planHold)},
		{Name: phaseLeave + "/stop", Plan: plan.With(spec, planStop)},
		{Name: phaseLeave + "/data", Plan: plan.With(spec, planDeleteData)},
		{Name: phaseLeave + "/kubelet", Plan: plan.With(spec, planStartKubelet)},
	}))
	if err != nil && ctx.Err() != nil {
		return node.Interrupted()
	}
	return err
}

// planNoFounding forgets that an earlier recovery chose this member, and was given up before it stopped it.
func planNoFounding(_ context.Context, v plan.View) ([]plan.Change, error) {
	if !v.Owed(node.OwesFounding) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Settles: node.OwesFounding}}, nil
}

func planLeaveChecks(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	// The kubelet would start a component from a second manifest, whatever the first one says.
	if refused := check.SecondManifests(spec.Layout); len(refused) > 0 {
		return nil, refused
	}
	if err := cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		_, err := runtime.Containers(ctx, spec.PodName(layout.Etcd))
		return err
	}); err != nil {
		return nil, finding.Errorf("CRI", "the container runtime does not answer, so this node's etcd cannot be stopped").
			Quoting(err.Error()).Next("start it, then run the same command again")
	}
	local, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err != nil {
		return nil, err
	}
	if local != nil && inQuorum(ctx, v, spec, *local) {
		return nil, finding.Errorf("EtcdQuorum", "this node's etcd member is part of a working quorum, so its data stays").
			Next("see `%s etcd members` here; a member leaves a working cluster with `%[1]s reset`", spec.Program)
	}
	return nil, ctx.Err()
}

// inQuorum asks only this node's member. If that refuses this node's certificate, its health check still tells, and needs none.
func inQuorum(ctx context.Context, v plan.View, spec *config.Spec, local etcd.Local) bool {
	var health etcd.Health
	credentials, err := etcd.StackedFiles(spec.Cluster.CertificatesDir).Load(v.ReadFile)
	if err == nil {
		health, err = etcd.New(local.ClientURLs, credentials).Health(ctx)
	}
	if err != nil {
		return len(diagnose.Watcher{Spec: spec}.Examine(ctx, layout.Etcd)) == 0
	}
	return health.HasQuorum()
}

// planHold plans every manifest before it writes one, so that a damaged one stops the run with nothing changed.
func planHold(_ context.Context, v plan.View, spec *config.Spec) (_ []plan.Change, err error) {
	l := spec.Layout
	var etcdManifest []byte
	if !spec.ExternalEtcd() {
		if etcdManifest, err = staticpod.Unheld(v, l, layout.Etcd); err != nil {
			return nil, err
		}
	}
	begin := plan.Action{Owes: []string{leaving}, Do: func(context.Context) error {
		_, err := v.Remember(etcdManifestBefore, func() (string, error) { return string(etcdManifest), nil })
		return err
	}}
	marker := fmt.Appendf(nil, "this node waits to join a recovered etcd; slipway keeps the details in %s\n", node.Rejoin.JournalPath(l))
	changes := []plan.Change{begin, plan.File{Path: node.RejoinMarker(l), Content: marker, Mode: 0o644, Quiet: true}}
	for _, component := range slices.Backward(spec.Components()) {
		hold, err := staticpod.PlanHold(v, l, component)
		if err != nil {
			return nil, err
		}
		changes = append(changes, hold...)
	}
	return changes, nil
}

// planStop stops the kubelet first. One that has not read the held manifests yet would start the pods again.
func planStop(_ context.Context, _ plan.View, spec *config.Spec) ([]plan.Change, error) {
	service, err := host.Kubelet()
	if err != nil {
		return nil, err
	}
	removePods := func(ctx context.Context) error {
		return cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { return runtime.RemoveStaticPods(ctx, layout.StaticPods()) })
	}
	return []plan.Change{
		plan.Action{Name: "stop the kubelet", Owes: []string{kubelet.Owed}, Do: service.Stop},
		plan.Action{Name: "stop the control plane", Do: removePods},
	}, nil
}

func planDeleteData(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	local, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err != nil {
		return nil, err
	}
	changes := []plan.Change{forgetEtcdData(spec.Layout)}
	if local == nil {
		return changes, nil
	}
	deleteData := func(context.Context) error { return member.DeleteData(*local) }
	return append(changes, plan.Action{Name: "delete the etcd member's data in " + local.DataDir, Irreversible: true, Do: deleteData}), nil
}

// forgetEtcdData keeps the unfinished operations from taking the recovered data for a loss.
func forgetEtcdData(l layout.Layout) plan.Action {
	return plan.Action{Do: func(context.Context) error {
		for _, journal := range node.Rejoin.OtherJournals(l) {
			if err := staticpod.ForgetEtcdData(journal); err != nil {
				return err
			}
		}
		return nil
	}}
}

// planStartKubelet ends Leave. The node's other pods need their kubelet meanwhile.
func planStartKubelet(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	restart, err := kubelet.PlanRestart(ctx, v, spec, true)
	return append(restart, plan.Action{Settles: leaving}), err
}
