package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/render"
)

func (s *state) wasBalanced() bool {
	return s.running() != "" && s.cluster.spec.Cluster.ControlPlaneEndpoint == config.BalancerEndpoint
}

func (s *state) newBalancerImage() bool {
	return s.goal.balanced && (!s.wasBalanced() || s.goal.balancerImage != s.cluster.spec.Settings.LoadBalancerImage)
}

// balancerStep with store also makes the list the cluster's.
func (s *state) balancerStep(servers []*host, store bool) Step {
	args := s.balancerArgs(servers, store)
	step := Step{Action: "balancer", Summary: "balance over " + strings.Join(s.backends(servers), ", "), first: store}
	return step.doing(func(ctx context.Context, e *execution, step Step) error {
		return step.host.ask(ctx, e.progress(step.host), nil, args...)
	})
}

func (s *state) balancerArgs(servers []*host, store bool) []string {
	args := []string{"balancer", "set", "--output=json", fmt.Sprint("--store=", store), "--backends", strings.Join(s.backends(servers), ",")}
	if !s.wasBalanced() { // otherwise the image is a setting like any other
		args = append(args, "--image="+s.goal.balancerImage)
	}
	return args
}

// backends are the API servers of these hosts, and of the control planes that the file does not list.
func (s *state) backends(hosts []*host) []string {
	var backends []string
	for _, h := range hosts {
		backends = append(backends, s.endpoint(h))
	}
	if s.cluster != nil {
		for _, node := range filter(s.unlisted(), render.IsControlPlane) {
			if addresses := addressesOf(&node); len(addresses) > 0 {
				backends = append(backends, s.atAPIPort(addresses[0]))
			}
		}
	}
	slices.Sort(backends)
	return backends
}
