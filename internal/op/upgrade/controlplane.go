package upgrade

import (
	"context"
	"slices"
	"time"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/node/copies"
	"slipway/internal/node/creds"
	"slipway/internal/node/edits"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const (
	stepBackup    = "backup"
	snapshotCheck = "EtcdSnapshot"
	copyInJournal = "safety-copy"
)

// planBackup saves the files that are about to change. A run that changes none must not push older backups out.
func (u *run) planBackup(_ context.Context, v plan.View) ([]plan.Change, error) {
	next := u.rollout.Spec
	restarts, err := u.rollout.Restarts(v)
	if err != nil {
		return nil, err
	}
	settings, err := render.KubeletConfig(next)
	if err != nil {
		return nil, err
	}
	now, _ := v.ReadFile(next.Layout.KubeletConfig()) // a missing file differs
	if len(restarts) == 0 && (slices.Equal(now, settings) || next.Facts.Kubelet.OtherConfig) {
		return nil, nil
	}
	if err := node.RememberConfig(v, u.stored); err != nil {
		return nil, err
	}
	return edits.SaveFiles(v, next.Layout)
}

// planSafetyCopy backs the cluster up before the first restart. A run that carries on with a half-done upgrade is too late for that.
func (u *run) planSafetyCopy(_ context.Context, v plan.View) ([]plan.Change, error) {
	restarts, err := u.rollout.Restarts(v)
	if err != nil || len(restarts) == 0 || u.midway {
		return nil, err
	}
	path, err := v.Remember(copyInJournal, func() (string, error) { return node.SafetyPath("before-upgrade", time.Now()) + ".tar.gz", nil })
	if err != nil {
		return nil, err
	}
	return []plan.Change{plan.Action{Do: func(ctx context.Context) error {
		c, failure := capture.OpenWith(ctx, v, u.local, u.stored)
		if failure == nil {
			failure = copies.Take(ctx, v, c, path)
		}
		if failure == nil || ctx.Err() != nil {
			return failure
		}
		found := finding.Errorf(snapshotCheck, "cannot back the cluster up before the upgrade").Quoting(failure.Error()).
			Next("mend that; or take a backup yourself, and pass --ignore-preflight-errors=%s", snapshotCheck)
		// The upgrade does not touch an external etcd, whose owner may not allow snapshots.
		if u.current.ForeignEtcd() {
			found.Severity = finding.Warning
		}
		return v.Judge(finding.List{found}.Ignoring(u.IgnorePreflightErrors))
	}}}, nil
}

// planKubeletClientBinding comes before the certificate that depends on it.
func (u *run) planKubeletClientBinding(ctx context.Context, v plan.View) ([]plan.Change, error) {
	// An earlier run that got as far as a manifest is past this step, and may have left no API server.
	if next := u.rollout.Spec; next.ControlPlane && !u.holdsBack && !slices.ContainsFunc(node.RenderedFiles(next.Layout), v.Wrote) {
		return kube.Apply(ctx, v, render.KubeletClientBinding(next)...)
	}
	return nil, nil
}

// planCertificates renews what a component reads. etcd and the API server take new certificates while they run,
// so theirs and the administrators' are all renewed before the first of the two goes down.
func (u *run) planCertificates(_ context.Context, v plan.View, component string) ([]plan.Change, error) {
	if !u.RenewCertificates || u.holdsBack || u.EtcdTag != "" {
		return nil, nil
	}
	next, read := u.rollout.Spec, pki.ReadFile(v.ReadFile)
	inventory := creds.InventoryOf(next)
	late := func(reader string) bool { return reader == layout.ControllerManager || reader == layout.Scheduler }
	var changes []plan.Change
	for _, renewable := range inventory.Renewables() {
		if renewable.Reader != component && (late(renewable.Reader) || late(component)) || v.Wrote(renewable.Path) || slices.Contains(u.notRenewed, renewable.Name) {
			continue
		}
		old, err := read.Leaf(renewable)
		if err != nil {
			return nil, err
		}
		if old == nil {
			continue
		}
		ca, err := read.Authority(inventory.Dir(), renewable.Signer)
		if err != nil {
			return nil, err
		}
		if ca.External() {
			v.Notef("%s is not renewed: the key of its CA is not on this node", renewable.Name)
			u.notRenewed = append(u.notRenewed, renewable.Name)
			continue
		}
		if renewable.Name == "apiserver-kubelet-client" && next.Release.KubeletClientBinding() {
			if old, err = pki.WithoutGroups(old); err != nil { // its rights come from the binding now
				return nil, err
			}
		}
		renewed, err := inventory.PlanRenewable(v, renewable, ca, old)
		if err != nil {
			return nil, err
		}
		changes = append(changes, renewed...)
	}
	return changes, nil
}

// explainFailure points to the backup when the node did not recover.
func (u *run) explainFailure(err error) error {
	found := finding.From(err)
	at := slices.IndexFunc(found, func(f finding.Finding) bool { return f.Name == staticpod.RollbackFailed })
	if at < 0 {
		return err
	}
	path, planned := u.node.View(plan.RollbackStep).Recall(copyInJournal)
	if file := copies.Taken(path); planned && file != "" {
		found[at].Remedy += "; the backup from before the upgrade is " + file + ", and is never restored unasked"
	}
	return found
}
