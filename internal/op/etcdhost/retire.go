package etcdhost

import (
	"context"
	"errors"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/member"
	"slipway/internal/patch"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// retiredManifest says where a member's data is until that is deleted. The kubelet runs no file whose name begins with a dot.
func retiredManifest(l layout.Layout) string { return l.ManifestsDir() + "/.etcd.retired" }

// Retiring reports a control plane whose member has left etcd, and whose data may still be there.
func Retiring(l layout.Layout) bool { return host.Exists(retiredManifest(l)) }

// LeftBehind names the settings of this control plane's member that neither the config nor the patches give.
// The etcd hosts get only those, so a hand edit or a patch on this node would be lost in the move.
func LeftBehind(running, next *config.Spec, patches []patch.File, dir string) (finding.List, error) {
	before, after := *running, *next
	before.Facts.Patches, after.Facts.Patches = patches, patches
	edited, err := edits.Describe(plan.Disk(), node.State{}, &before, &after)
	path := running.Layout.Manifest(layout.Etcd)
	if err != nil || len(edited[path].Changes) == 0 {
		return nil, err
	}
	left := finding.Errorf(edits.Finding, "%s has settings that the etcd hosts would not get", path).Quoting(edited[path].Changes...).At(path)
	return finding.List{left.Next("to keep them, add them to etcd.local, or send a patch to %s through the fleet's files\nto lose them, pass --%s", dir, edits.DiscardFlag)}, nil
}

// stopTimeout covers the kubelet's next look at its manifests, and a pod's grace period.
const stopTimeout = 90 * time.Second

// Retire takes a control plane's member out of etcd, and deletes its data. spec is the node's under the stored config.
func Retire(ctx context.Context, spec *config.Spec, options node.Options) (err error) {
	options.Command = condition.RemoveMember
	n, err := node.OpenHost(ctx, options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	r := retirement{spec}
	return n.Complete(ctx, plan.InOrder([]plan.Step{
		{Name: node.Preflight, Plan: r.planCheck},
		{Name: "remove-etcd-member/member", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return member.PlanLeave(ctx, v, spec, nil, true)
		}},
		{Name: "remove-etcd-member/pod", Plan: plan.Then(r.planWithdraw, r.awaitEnd)},
		{Name: "remove-etcd-member/data", Plan: r.planDelete},
	}))
}

type retirement struct{ spec *config.Spec }

// planCheck refuses while the API server needs the member, or might again after a rollback.
func (r retirement) planCheck(_ context.Context, v plan.View) ([]plan.Change, error) {
	l := r.spec.Layout
	local, err := etcd.ReadLocal(v.ReadFile, l)
	if err != nil {
		return nil, err
	}
	unfinished, err := node.Unfinished(l, node.Apply)
	server := node.Manifest(v, l, layout.APIServer)
	if err != nil || r.spec.HostedEtcd() && !unfinished && server != nil && etcd.DialsElsewhere(server, local) {
		return nil, err
	}
	return nil, finding.Errorf("EtcdMemberRemoval", "its API server has not moved to the etcd hosts, so its own member stays").
		Next("run the same command again, which shows a new plan")
}

func (r retirement) planWithdraw(_ context.Context, v plan.View) ([]plan.Change, error) {
	path := r.spec.Layout.Manifest(layout.Etcd)
	if !v.Exists(path) {
		return nil, nil
	}
	content, err := v.ReadFile(path)
	kept := plan.File{Path: retiredManifest(r.spec.Layout), Content: content, Mode: 0o600, Quiet: true}
	return []plan.Change{kept, plan.File{Path: path, Remove: true}}, err
}

// awaitEnd waits until the pod is gone, since the kubelet starts a member that has exited again until then.
func (r retirement) awaitEnd(ctx context.Context, _ plan.View) error {
	err := cri.With(r.spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		return wait.Until(ctx, stopTimeout, func(ctx context.Context) error {
			up, err := runtime.PodIsUp(ctx, r.spec.PodName(layout.Etcd))
			if up {
				return errors.New("its pod is still there")
			}
			return err
		})
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("KubeletStalled", "the kubelet has not ended the old etcd pod, so its data stays").Quoting(err.Error()).
		Next("restart the kubelet, and run the same command again")
}

func (r retirement) planDelete(_ context.Context, v plan.View) ([]plan.Change, error) {
	path := retiredManifest(r.spec.Layout)
	if !v.Exists(path) {
		return nil, nil
	}
	content, err := v.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pod, err := render.ParseManifest(content)
	if err != nil {
		return nil, err
	}
	local := etcd.LocalOf(pod)
	changes := []plan.Change{plan.Action{
		Name:         "delete the old member's data in " + local.DataDir,
		Irreversible: true,
		Do:           func(context.Context) error { return member.DeleteData(local) },
	}}
	dir := r.spec.Cluster.CertificatesDir
	for _, name := range memberCertificates {
		c, _ := pki.CertificateNamed(name)
		changes = append(changes, plan.File{Path: c.CertPath(dir), Remove: true}, plan.File{Path: c.KeyPath(dir), Remove: true, Secret: true})
	}
	return append(changes, plan.File{Path: path, Remove: true, Quiet: true}), nil
}
