package upgrade

import (
	"cmp"
	"fmt"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	nodeupgrade "slipway/internal/op/upgrade"
	"slipway/internal/release"
)

// programs is the version of the control plane's programs.
func (g Goal) programs() string { return cmp.Or(g.Trial, g.Version) }

// holdsBack reports a plan that changes only the control plane's programs.
func (g Goal) holdsBack() bool { return g.Trial != "" || g.Reverts() }

// Reverts reports a plan that takes a trial back.
func (g Goal) Reverts() bool { return g.Move == nodeupgrade.Revert }

// finalizing reports a trial that has begun to end, and so cannot be kept or taken back.
func (p *Planner) finalizing() bool {
	return p.fleet.Trial() != "" && p.fleet.Cluster.Spec.Settings.Trial.Finalizing
}

// chooseTrial turns the version that the file names into a move.
func (p *Planner) chooseTrial() {
	s := p.fleet
	running, trying := s.Version(), s.Trial()
	for _, h := range s.Serving() {
		if h.Facts.Emulates != "" { // the API may be down, or the first control plane not through
			running, trying = cmp.Or(running, h.Facts.Emulates), cmp.Or(trying, h.Facts.APIServer)
		}
	}
	switch minors := release.MinorsBetween(running, p.Version); {
	case minors == 1 && s.Fleet.Rollout.Reversible && !p.finalizing():
		p.Goal = Goal{Version: running, Trial: p.Version, Move: nodeupgrade.Begin}
	case minors == 1 && trying != "" && s.Answers() && s.Trial() == "":
		// The cluster stores no trial that could be kept, so what is left of one is taken back. An ordinary upgrade follows.
		p.Goal = Goal{Version: running, Move: nodeupgrade.Revert}
	case minors == 1 && trying != "":
		p.Move = nodeupgrade.Finalize
	case minors == 0 && trying != "" && release.MinorsBetween(running, trying) == 1:
		p.Move = nodeupgrade.Revert
	}
}

func (p *Planner) checkTrial() finding.List {
	s := p.fleet
	refuse := func(remedy, format string, args ...any) finding.List {
		return finding.List{finding.Errorf(config.TrialFinding, format, args...).At(s.Fleet.Place("rollout.reversible")).Next("%s", remedy)}
	}
	switch trying := s.Trial(); {
	case len(p.Path) > 0 && (s.Fleet.Rollout.Reversible || trying != ""):
		return refuse("end the trial, and leave rollout.reversible out", "only the next minor can be tried, and the file asks for %s", p.last())
	case p.Reverts() && p.finalizing():
		return refuse("name the version that it runs, "+trying+", and apply; the way back from there is a restore", "the trial is being ended, so it cannot be taken back")
	case p.Reverts() && release.Differ(p.Version, s.Version()):
		return refuse("name "+s.Version()+" first", "a trial can only be taken back to %s", s.Version())
	case p.Move == nodeupgrade.Finalize && trying != "" && release.Differ(p.Version, trying):
		return refuse("try it first, with rollout.reversible; or name "+trying, "the trial is of %s, and the file asks for %s", trying, p.Version)
	case p.Trial != "" && s.Newcomers().Any(func(h *survey.Host) bool { return h.Bundle != "" }):
		remedy := "end the trial first"
		if s.Serving().Any((*survey.Host).Absent) { // that one must go before the trial ends, and so with no newcomer in the file
			remedy += ", and list it only then"
		}
		return refuse(remedy,
			"%s would get a kubelet of %s, which is newer than the emulated %s", s.Newcomers().Labels(), p.Trial, p.Version)
	}
	return nil
}

func (p *Planner) summary(h *survey.Host) string {
	switch p.Move {
	case nodeupgrade.Begin:
		return fmt.Sprintf("run %s on trial, emulating %s", p.Trial, p.Version)
	case nodeupgrade.Revert:
		return "take the trial back, to " + p.Version
	case nodeupgrade.Finalize:
		return fmt.Sprintf("end the trial and keep %s, after which there is no way back", p.Version)
	}
	return fmt.Sprintf("upgrade the control plane from %s to %s", h.Facts.APIServer, p.Version)
}
