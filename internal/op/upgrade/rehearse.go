package upgrade

import (
	"context"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/node/rehearsal"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// Rehearse starts a copy of this control plane as the upgrade would leave it. It leaves the verdict on flags and gates to the components.
func Rehearse(ctx context.Context, options Options, use rehearsal.Use) (rehearsal.Result, error) {
	return rehearseOver(ctx, options, nil, use)
}

// RehearseAfter is Rehearse for an upgrade that follows a change of settings and files, which has not been made yet.
func RehearseAfter(ctx context.Context, options Options, change rehearsal.Proposal, use rehearsal.Use) (rehearsal.Result, error) {
	return rehearseOver(ctx, options, &change, use)
}

func rehearseOver(ctx context.Context, options Options, change *rehearsal.Proposal, use rehearsal.Use) (_ rehearsal.Result, err error) {
	var none rehearsal.Result
	u, v, err := lookOnly(ctx, options)
	if err != nil {
		return none, err
	}
	defer u.node.Close(&err)
	files := v
	if change == nil {
		err = u.aim(ctx, u.Version)
	} else {
		files, err = change.Files, u.aimAfter(ctx, *change)
	}
	if err != nil {
		return none, err
	}
	from, to := u.current.Release.Kubernetes(), u.target.Release.Kubernetes()
	if minors := release.MinorsBetween(from, to); minors < 0 || minors > 1 {
		return none, finding.Errorf(check.VersionSkew, "the cluster runs %s, and no upgrade leads from there straight to %s", from, to).Next("name a release of this minor or the next")
	}
	edited, err := u.edits(v)
	if err != nil {
		return none, err
	}
	for _, edit := range edited {
		edit.Summary += ", and the copy does not get them"
		v.Warn(edit)
	}
	return u.rehearse(ctx, files, use)
}

// aimAfter resolves the target from the proposed config. The snapshot and the hand edits still go by the config that runs.
func (u *run) aimAfter(ctx context.Context, change rehearsal.Proposal) (err error) {
	running := u.current
	u.node.Secrets, u.stored, u.local.Facts.Patches = change.Secrets, change.Stored, change.Patches
	u.current, err = u.local.Spec(u.stored)
	if err != nil {
		return err
	}
	if err := u.aim(ctx, u.Version); err != nil {
		return err
	}
	u.current, u.rollout.Previous = running, running
	return nil
}

func (u *run) rehearse(ctx context.Context, v plan.View, use rehearsal.Use) (rehearsal.Result, error) {
	subject, err := rehearsal.OfRollout(ctx, v, u.rollout, u.client)
	if err != nil {
		return rehearsal.Result{}, err
	}
	return rehearsal.Run(ctx, subject, u.Report, use)
}

// planRehearsal passes over a node that is between two versions: its way is forward.
func (u *run) planRehearsal(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !u.Rehearse || u.midway {
		return nil, nil
	}
	seen, err := u.rehearse(ctx, v, nil)
	if err == nil {
		seen.Tell(v)
	}
	return nil, err
}
