package ranges

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/netprobe"
	"slipway/internal/ranges"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

const (
	// ActionOpenServices comes before the API servers get another Service range, and ActionSettleServices afterwards.
	ActionOpenServices   engine.Action = "open-services"
	ActionSettleServices engine.Action = "settle-services"
)

// Services is the part of apply for the Services' ranges. Its zero value has nothing to do.
type Services struct {
	change *servicecidr.Change
	wanted *config.Spec
	image  string
}

// JudgeServices reads the cluster's ServiceCIDRs, and refuses a change of them that would do harm.
func JudgeServices(ctx context.Context, session *engine.Session, s *survey.Snapshot, wanted *config.Spec) (Services, error) {
	change, err := servicecidr.Look(ctx, s.Cluster.API, s.Cluster.Spec, wanted)
	if err != nil {
		return Services{}, err
	}
	var hosts []string
	for _, h := range s.All().Where((*survey.Host).Present) {
		hosts = append(hosts, h.Address, h.Facts.Address)
	}
	found, err := change.Judge(ctx, hosts)
	if err != nil {
		return Services{}, err
	}
	if found == nil {
		found = checkEveryServer(s, change, wanted)
	}
	return Services{change, wanted, s.Fleet.ProbeImage(wanted.Cluster)}, session.Judge(found)
}

// checkEveryServer refuses a run that would leave an API server with the old flag, or store ranges that it does not open.
func checkEveryServer(s *survey.Snapshot, change *servicecidr.Change, wanted *config.Spec) finding.List {
	if servicecidr.Edited(s.Cluster.Spec, wanted) && s.All().Any(func(h *survey.Host) bool { return h.LeftOut }) {
		return finding.List{finding.Errorf(servicecidr.Finding, "the Services' ranges are the whole cluster's, and cannot change for some hosts").
			Next("run it without --hosts and --pool")}
	}
	var unlisted []string
	for _, node := range s.Unlisted() {
		if render.IsControlPlane(node) {
			unlisted = append(unlisted, node.Name)
		}
	}
	if change.OfSubnet() && unlisted != nil {
		return finding.List{finding.Errorf(servicecidr.Finding, "every API server must get the new Service range, and the file does not list %s", strings.Join(unlisted, ", ")).
			Next("list them in the file, with `state: absent` for those that are gone")}
	}
	return nil
}

// Wanted are the ranges that the plan leads to.
func (s Services) Wanted() ranges.List {
	if s.change == nil {
		return nil
	}
	return s.wanted.AllServiceRanges()
}

// AddTo puts the opening before all steps that may change a flag or make a Service. The settling ends the last plan.
func (s Services) AddTo(plan *engine.Plan, before func(engine.Step) bool) {
	if s.change == nil {
		return
	}
	if lines := s.change.Opening(); lines != nil {
		step := describe(engine.NewStep(ActionOpenServices, "give the Services the ranges %s", s.Wanted()), lines)
		step = step.Doing(engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			return s.change.Through(r.API()).Open(ctx)
		}))
		at := slices.IndexFunc(plan.Stages, func(stage engine.Stage) bool { return slices.ContainsFunc(stage.Steps, before) })
		if at < 0 {
			at = len(plan.Stages)
		}
		plan.Stages = slices.Insert(plan.Stages, at, engine.Stage{Steps: []engine.Step{step}, AtOnce: 1})
	}
	if lines := s.change.Settling(); lines != nil && !plan.Partial {
		plan.AddForCluster(describe(engine.NewStep(ActionSettleServices, "finish the change of the Services' ranges"), lines).Doing(engine.Call(s.settle)))
	}
}

func describe(step engine.Step, lines []string) engine.Step {
	for _, line := range lines {
		step.Changes = append(step.Changes, engine.Change{Text: line})
	}
	return step
}

func (s Services) settle(ctx context.Context, r *engine.Run, step engine.Step) error {
	return s.change.Through(r.API()).Settle(ctx, func(ctx context.Context, parts ranges.List) error {
		proved, found, err := servicecidr.Prove(ctx, r.API(), s.wanted, netprobe.Test{Image: s.image, Locked: true}, parts)
		if err != nil {
			return err
		}
		if proved != "" {
			r.Note(step, proved)
		}
		return r.Judge(found.Ignoring(r.Ignored))
	})
}
