package engine

import (
	"context"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
)

// Visit is for a command that changes nothing. It takes no lock, and goes on with the hosts that answer.
type Visit struct {
	// ControlPlanesOnly dials no worker, and WithAbsent also dials the hosts that are to leave.
	ControlPlanesOnly, WithAbsent bool
	// HostsOnly leaves the snapshot's cluster nil, which spares the wait for an API that is down.
	HostsOnly bool
	// Prepare, if set, comes before any host is dialled.
	Prepare func(*Session) error
}

// View is a fleet as a Visit has found it. A host that could not be looked at counts as unreachable.
type View struct {
	*Session
	Snapshot *survey.Snapshot
	// Unread says why a part of the cluster is missing from the snapshot.
	Unread error
}

// Look shows a fleet to a function.
func Look[T any](ctx context.Context, file *config.File, options Options, visit Visit, use func(View) (T, error)) (T, error) {
	var none T
	options.DryRun = true
	s, err := newSession(file, options)
	if err != nil {
		return none, err
	}
	defer s.close()
	if visit.Prepare != nil {
		if err := visit.Prepare(s); err != nil {
			return none, err
		}
	}
	s.connect(ctx, visit.ControlPlanesOnly, visit.WithAbsent)
	view := View{Session: s, Snapshot: survey.New(s.Fleet, s.hosts())}
	Each(view.Snapshot.All().Where((*survey.Host).Reachable), askedAtOnce, func(_ int, h *survey.Host) {
		h.Unreachable = s.sendSlipwayTo(ctx, h)
		if h.Unreachable == nil {
			h.Unreachable = s.look(ctx, h, s.Progress(h))
		}
	})
	if !visit.HostsOnly {
		view.Unread = survey.Take(ctx, view.Snapshot, s.probe())
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	result, err := use(view)
	return result, s.forOperator(err)
}

// Answers reports a host that can be asked, even if it could not be looked at.
func (v View) Answers(h *survey.Host) bool { return v.links[h.Line].program != "" }

// NeedLead is nil when an API server answers.
func (v View) NeedLead() error {
	if !v.Snapshot.Hosts.Any((*survey.Host).Reachable) {
		return Unreachable(v.Snapshot.Hosts)
	}
	return v.Snapshot.NeedCluster()
}

// FirstToAnswer tries the control planes in turn. If none can, it gives each one's reason.
func (v View) FirstToAnswer(try func(*survey.Host) error) error {
	failures := Unreachable(v.Snapshot.Hosts.ControlPlanes())
	for _, h := range v.Snapshot.Hosts {
		if !h.Reachable() || h.Facts.Endpoint == nil {
			continue
		}
		err := try(h)
		if err == nil {
			return nil
		}
		for _, f := range finding.From(err) {
			failures = append(failures, survey.About(f, h))
		}
	}
	if len(failures) == 0 {
		return survey.NoCluster(v.Fleet)
	}
	return failures
}
