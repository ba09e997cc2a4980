package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
)

func (g goal) programs() string { return cmp.Or(g.trial, g.version) }

// holdsBack reports a plan that changes only the control plane's programs.
func (g goal) holdsBack() bool { return g.trial != "" || g.move == upgrade.Revert }

// moveOfFollowers is for the control planes after the first. Only a revert is their own, since it must work while their API server does not.
func (g goal) moveOfFollowers() upgrade.Trial {
	if g.move == upgrade.Revert {
		return g.move
	}
	return ""
}

func (s *state) storedTrial() string {
	if s.running() == "" || s.cluster.spec.Settings.Trial == nil {
		return ""
	}
	return s.cluster.spec.Programs()
}

// chooseTrial turns the version that the file names into a move.
func (s *state) chooseTrial() {
	g, running, trying := &s.goal, s.running(), s.storedTrial()
	for _, h := range s.serving() {
		if h.facts.Emulates != "" { // the API may be down, or the first control plane not through
			running, trying = cmp.Or(running, h.facts.Emulates), cmp.Or(trying, h.facts.APIServer)
		}
	}
	finalizing := s.storedTrial() != "" && s.cluster.spec.Settings.Trial.Finalizing
	switch minors := release.MinorsBetween(running, g.version); {
	case minors == 1 && s.fleet.Rollout.Reversible && !finalizing:
		g.version, g.trial, g.move = running, g.version, upgrade.Begin
	case minors == 1 && trying != "":
		g.move = upgrade.Finalize
	case minors == 0 && trying != "" && release.MinorsBetween(running, trying) == 1:
		g.move = upgrade.Revert
	}
}

func (s *state) refuseTrial() finding.List {
	refuse := func(remedy, format string, args ...any) finding.List {
		return finding.List{finding.Errorf(config.TrialFinding, format, args...).At(s.file.Place(config.FleetKind, "rollout.reversible")).Next("%s", remedy)}
	}
	switch g, trying := s.goal, s.storedTrial(); {
	case len(g.path) > 0 && (s.fleet.Rollout.Reversible || trying != ""):
		return refuse("end the trial, and leave rollout.reversible out", "only the next minor can be tried, and the file asks for %s", g.path[len(g.path)-1])
	case g.move == upgrade.Revert && release.Differ(g.version, s.running()):
		return refuse("name "+s.running()+" first", "a trial can only be taken back to %s", s.running())
	case g.move == upgrade.Finalize && trying != "" && release.Differ(g.version, trying):
		return refuse("try it first, with rollout.reversible; or name "+trying, "the trial is of %s, and the file asks for %s", trying, g.version)
	case g.trial != "" && slices.ContainsFunc(s.newcomers(), func(h *host) bool { return h.Bundle != "" }):
		return refuse("end the trial first", "%s would get a kubelet of %s, which is newer than the emulated %s", labels(s.newcomers()), g.trial, g.version)
	}
	return nil
}

func (s *state) upgradeSummary(h *host) string {
	switch s.goal.move {
	case upgrade.Begin:
		return fmt.Sprintf("run %s on trial, emulating %s", s.goal.trial, s.goal.version)
	case upgrade.Revert:
		return "take the trial back, to " + s.goal.version
	case upgrade.Finalize:
		return fmt.Sprintf("end the trial and keep %s, after which there is no way back", s.goal.version)
	}
	return fmt.Sprintf("upgrade the control plane from %s to %s", h.facts.APIServer, s.goal.version)
}
