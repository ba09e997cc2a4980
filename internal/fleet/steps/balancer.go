package steps

import (
	"slices"
	"strings"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/render"
)

// Balance gives a node's balancer a list.
func Balance(task agent.SetBalancer) engine.Step {
	step := engine.NewStep(ActionBalancer, "balance over %s", strings.Join(task.Backends, ", "))
	step.Stores = task.Store
	return step.Doing(engine.Perform(task))
}

// Backends are the API servers of these hosts, and of the control planes that the file does not list.
func Backends(s *survey.Snapshot, hosts survey.Hosts) []string {
	var backends []string
	for _, h := range hosts {
		backends = append(backends, s.Endpoint(h))
	}
	for _, node := range s.Unlisted() {
		if addresses := survey.Addresses(&node); render.IsControlPlane(node) && len(addresses) > 0 {
			backends = append(backends, s.AtAPIPort(addresses[0]))
		}
	}
	slices.Sort(backends)
	return slices.Compact(backends)
}
