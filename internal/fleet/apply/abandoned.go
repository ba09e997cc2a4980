package apply

import (
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// planAbandoned ends the rotations that a restore has left on workers. A stranded worker waits until it has its API servers again.
func planAbandoned(s *survey.Snapshot) engine.Plan {
	plan := engine.Plan{Partial: true}
	if !s.Answers() || s.Recovering() {
		return plan
	}
	workers := s.Members().Workers().Where((*survey.Host).Chosen).Except(s.Stranded().Has)
	plan.Add(workers, engine.AtOnce, func(h *survey.Host) engine.Step {
		abandoned := s.AbandonedOn(h)
		if abandoned == nil || !abandoned.Accepted {
			return engine.Step{}
		}
		stage := func(stage rotation.Stage) agent.Rotate {
			return agent.Rotate{Task: rotate.Task{Rotation: abandoned.Keys, Stage: stage}}
		}
		return engine.NewStep("drop", "have its kubelet and pods forget a CA that the cluster does not have").
			Doing(engine.Perform(stage(rotation.KubeletsDrop)), engine.Perform(stage(rotation.Finished)))
	})
	return plan
}
