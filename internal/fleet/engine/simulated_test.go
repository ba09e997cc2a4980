package engine_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"slipway/internal/condition"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/sim"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/power"
)

// order is a task for the host at an index of the file.
type order struct {
	host int
	task agent.Change
}

// careless is a verb that sends its tasks with no thought for the cluster.
func careless(orders ...order) engine.Verb {
	return engine.Verb{
		Command:         condition.Recover,
		SkipUnreachable: true,
		Plan: func(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
			var plan engine.Plan
			for _, o := range orders {
				plan.AddOn(s.Hosts[o.host], engine.NewStep("careless", "%s", agent.KindOf(o.task)).Doing(engine.Perform(o.task)))
			}
			return plan, nil
		},
	}
}

// removingOwnMembers takes each control plane's member out of etcd, whatever its API server dials.
func removingOwnMembers() engine.Verb {
	verb := careless()
	verb.Plan = func(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
		var plan engine.Plan
		for _, h := range slices.Backward(s.Serving()) {
			member, err := s.MemberOf(s.Cluster.Etcd, h)
			if err != nil {
				return plan, err
			}
			plan.AddOn(h, engine.NewStep("careless", "remove its member").Doing(engine.Perform(agent.RemoveMember{ID: member.ID, Force: true})))
		}
		return plan, nil
	}
	return verb
}

// hazard is a run in which one guard stands between the cluster and a harm.
type hazard struct {
	harm string
	run  func(*testing.T, *sim.Simulator) sim.Outcome
}

func ofVerb(start string, verb engine.Verb) func(*testing.T, *sim.Simulator) sim.Outcome {
	return func(t *testing.T, s *sim.Simulator) sim.Outcome { return s.RunVerb(t, start, verb) }
}

func ofScenario(scenario sim.Scenario) func(*testing.T, *sim.Simulator) sim.Outcome {
	return func(t *testing.T, s *sim.Simulator) sim.Outcome { return s.Run(t, scenario) }
}

// atFirstChange lets a fault strike once the plan is made and agreed to.
func atFirstChange(start, operation string, kind sim.FaultKind) func(*testing.T, *sim.Simulator) sim.Outcome {
	return func(t *testing.T, s *sim.Simulator) sim.Outcome {
		scenario := sim.Scenario{Start: start, First: operation}
		scenario.Fault = sim.Fault{Kind: kind, Call: s.Run(t, scenario).Faults(true)[0].Call}
		return s.Run(t, scenario)
	}
}

func TestTheSimulatorMissesEachGuard(t *testing.T) {
	hazards := map[string]hazard{
		"conditions": {"could have been known", ofScenario(sim.Scenario{Start: "old-keys-kept", First: "upgrade"})},
		"parts":      {"another tool renews certificates", ofScenario(sim.Scenario{Start: "kubespray", First: "rotate-ca"})},
		"order": {"refuses only after the data of c2 is deleted", ofVerb("damaged", careless(
			order{1, agent.CopyMember{Path: "copy"}}, order{1, agent.LeaveEtcd{}}, order{0, agent.PrepareRecovery{Path: "backup"}}))},
		"whole cluster": {"still runs what needs it", ofVerb("healthy", careless(
			order{0, agent.SaveAside{Path: "copy"}}, order{0, agent.Stop{Through: power.Etcd}}, order{1, agent.Stop{Through: power.Etcd}}))},
		"way down": {"still runs what needs it", ofVerb("lone", careless(
			order{0, agent.SaveAside{Path: "copy"}}, order{0, agent.Stop{Through: power.Etcd}}, order{1, agent.Stop{Through: power.API}}))},
		"quorum": {"costs etcd its quorum", atFirstChange("healthy", "reboot", sim.EtcdDown)},
		"removal": {"there is no quorum", ofVerb("one-lost", careless(
			order{1, agent.CopyMember{Path: "copy"}}, order{1, agent.Reset{}}))},
		"dialled":    {"removes the last member that an API server dials", ofVerb("half-moved", removingOwnMembers())},
		"data":       {"deletes etcd's data", ofVerb("two-lost", careless(order{0, agent.LeaveEtcd{}}))},
		"api server": {"stops the only API server", atFirstChange("healthy", "change-kubelet", sim.ServersDown)},
		"late nodes": {"locks the node w3 out", atFirstChange("healthy", "rotate-ca", sim.NodeJoins)},
		"drain":      {"ends a pod that was not drained", ofScenario(sim.Scenario{Start: "healthy", First: "reboot"})},
	}
	simulator := sim.New(t)
	for _, name := range engine.GuardNames() {
		t.Run(name, func(t *testing.T) {
			h, known := hazards[name]
			if !known {
				t.Fatal("no run shows what this guard is for")
			}
			if guarded := h.run(t, simulator); guarded.Broken != "" {
				t.Fatalf("with every guard:\n%s", guarded.Story)
			}
			engine.RemoveGuard(t, name)
			if unguarded := h.run(t, simulator); !strings.Contains(unguarded.Broken, h.harm) {
				t.Errorf("without the guard, the simulator does not find %q:\n%s", h.harm, unguarded.Story)
			}
		})
	}
}
