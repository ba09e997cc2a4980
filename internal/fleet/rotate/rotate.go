// Package rotate replaces a fleet's keys while its cluster runs.
package rotate

import (
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	noderotate "slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// backupCheck can be ignored where the cluster is backed up in another way.
const backupCheck = "Backup"

// Goal is what the operator asks for.
type Goal struct {
	noderotate.Choice
	// KeepOld stops before the old keys are dropped.
	KeepOld bool
	// Undo takes back a rotation that has not begun to drop them.
	Undo bool
}

// Result also names the keys. `all` passes over those that the cluster does not have.
type Result struct {
	engine.Result
	Keys []rotation.Subject `json:"keys"`
}

// Run carries on a rotation that is under way. With no file it is for this machine.
func (g Goal) Run(ctx context.Context, file *config.File, options engine.Options) (Result, error) {
	var subjects []rotation.Subject
	verb := engine.Verb{
		Command: condition.RotateFleet,
		Resume:  Resume,
		Plan: func(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
			p, err := g.choose(ctx, session, s)
			if err != nil {
				return engine.Plan{}, err
			}
			subjects = p.keys.Subjects()
			return p.planChecked(ctx, session)
		},
		Finish: func(ctx context.Context, r *engine.Run, result *engine.Result) error {
			if slices.Contains(subjects, rotation.CA) {
				warnOfOldCA(ctx, r)
			}
			return steps.RenewKubeconfig(ctx, r, result)
		},
	}
	result, err := verb.Run(ctx, file, options)
	return Result{result, subjects}, err
}

func warnOfOldCA(ctx context.Context, r *engine.Run) {
	trusting, err := check.OldCATrusted(ctx, r.API(), r.Lead().Facts.Rotation.CADropped)
	if err != nil {
		unknown := finding.Warnf("OldCATrusted", "cannot tell which workloads may still trust the old CA").Quoting(err.Error())
		trusting = finding.List{unknown.Next("run `slipway doctor`, which names them")}
	}
	for _, warning := range trusting {
		r.Warn(warning)
	}
}

// choose finds the keys: new ones, those of the rotation that is under way, or those on its way back.
func (g Goal) choose(ctx context.Context, session *engine.Session, s *survey.Snapshot) (planner, error) {
	p := planner{Snapshot: s, keepOld: g.KeepOld}
	if err := s.NeedCluster(); err != nil {
		return p, err
	}
	if err := session.Judge(s.CheckHosts()); err != nil {
		return p, err
	}
	current := s.Rotation()
	if !current.Underway() {
		if g.Undo {
			return p, finding.Errorf(rotation.Finding, "no rotation is under way, so there is none to take back").
				Next("once the old keys are dropped, the way back is the backup from before")
		}
		return p.begin(ctx, session, g.Choice)
	}

	same, err := g.asksFor(ctx, session, s, current)
	if err != nil {
		return p, err
	}
	if !same || current.ForSettings || current.Undoing && !g.Undo {
		return p, condition.Check(condition.BeginRotation, current.Conditions()...)
	}
	if p.keys, err = readKeys(ctx, session, s); err != nil {
		return p, err
	}
	turnsBack := g.Undo && !current.Undoing
	if (turnsBack || g.KeepOld) && p.dropHasBegun() {
		return p, finding.Errorf(rotation.Finding, "the old keys are already being dropped, so the rotation can neither keep them nor be taken back").
			Next("finish it with `slipway rotate %s`", rotation.Names(current.Subjects()))
	}
	if turnsBack {
		p.keys = p.keys.Reversed()
	}
	return p, nil
}

// asksFor reports whether the goal is the rotation that is under way. For `all`, that must leave out no key that could be rotated.
func (g Goal) asksFor(ctx context.Context, session *engine.Session, s *survey.Snapshot, current rotation.Progress) (bool, error) {
	switch {
	case !g.WhereItCan:
		return slices.Equal(current.Subjects(), g.Subjects), nil
	case g.Undo:
		return true, nil
	}
	others := g.Choice
	others.Subjects = slices.DeleteFunc(slices.Clone(g.Subjects), func(subject rotation.Subject) bool { return current.Has(subject) })
	possible, err := newKeys(ctx, session, s, agent.NewKeys{Choice: others, PublicOnly: true})
	return len(possible.Subjects()) == 0, err
}

func (p planner) begin(ctx context.Context, session *engine.Session, choice noderotate.Choice) (planner, error) {
	if err := session.Judge(condition.Check(condition.BeginRotation, p.Conditions()...)); err != nil {
		return p, err
	}
	var err error
	p.keys, err = newKeys(ctx, session, p.Snapshot, agent.NewKeys{Choice: choice, PublicOnly: session.DryRun})
	p.isNew = true
	p.backsUp = !finding.Ignored(session.Ignored, backupCheck)
	return p, err
}

// readKeys gets the rotation that is under way. Its private keys leave their host only for a run that will hand them to the others.
func readKeys(ctx context.Context, session *engine.Session, s *survey.Snapshot) (rotation.Rotation, error) {
	current := s.Rotation()
	if session.DryRun {
		return current.Rotation, nil
	}
	holders := s.Serving().Where(func(h *survey.Host) bool { return h.Facts.Rotation.Underway() && h.Facts.Rotation.ID == current.ID })
	return engine.Ask(ctx, session, holders[0], agent.ReadKeys{}, nil)
}

// Resume finishes a stage that was cut off while it had the only API server down, or a member that the quorum now needs.
func Resume(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	for _, h := range append(s.EtcdHosts.Where(s.IsEtcdHost), s.Serving()...) {
		own := h.Facts.Rotation
		if !h.Facts.Began(node.Rotate) || !own.Underway() || h.Etcd() && !own.NeedsEtcdHosts(own.Done+1) {
			continue
		}
		p := planner{Snapshot: s, keys: own.Rotation}
		if !session.DryRun {
			var err error
			if p.keys, err = engine.Ask(ctx, session, h, agent.ReadKeys{}, nil); err != nil {
				return plan, err
			}
		}
		plan.AddOn(h, p.stageStep(h, own.Done+1, p.furthest()))
	}
	return plan, nil
}

// PlanRest plans what is left of the rotation that is under way.
func PlanRest(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	keys, err := readKeys(ctx, session, s)
	if err != nil {
		return engine.Plan{}, err
	}
	return planner{Snapshot: s, keys: keys}.planChecked(ctx, session)
}

// PlanEncryption turns encryption on or off, which is a rotation from or to no key.
func PlanEncryption(ctx context.Context, session *engine.Session, s *survey.Snapshot, on bool) (engine.Plan, error) {
	choice := noderotate.Choice{Subjects: []rotation.Subject{rotation.Encryption}, ToClear: !on}
	p, err := planner{Snapshot: s}.begin(ctx, session, choice)
	if err != nil {
		return engine.Plan{}, err
	}
	p.keys.ForSettings = true
	// A backup before encryption is turned on would be the very copy in the clear that it is meant to end.
	p.backsUp = p.backsUp && !on
	return p.planChecked(ctx, session)
}
