// Package apply brings a fleet's hosts and their cluster up to its file.
package apply

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/charts"
	"slipway/internal/fleet/convert"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/platform"
	"slipway/internal/fleet/ranges"
	"slipway/internal/fleet/rotate"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/takeover"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/node"
)

// Apply is one run of the verb. Its zero value is ready.
type Apply struct {
	// Rehearse tries the control plane's changes on a copy first.
	Rehearse bool
	// Helm is nil for the operator's own program.
	Helm charts.Helm
	// LeavesCharts is for a recovery, which must not depend on helm or on a chart.
	LeavesCharts bool

	prepared bool
	platform *platform.Platform
	journey  upgrade.Journey
	// endpoint is the controlPlaneEndpoint that the last plan leads to.
	endpoint string
	// settings are the Settings that it leads to.
	settings config.Settings
}

// Run applies a file that has a Fleet.
func (a *Apply) Run(ctx context.Context, file *config.File, options engine.Options) (engine.Result, error) {
	verb := engine.Verb{Command: condition.ApplyFleet, RemovesHosts: true, RollsOut: true, Prepare: a.Prepare, Resume: a.resume, Plan: a.Plan, Finish: a.finish}
	return verb.Run(ctx, file, options)
}

// Prepare reads all that is on this machine, so that a mistake in it shows before any host is dialled.
func (a *Apply) Prepare(session *engine.Session) error {
	flags := check.FleetFlags(session.Fleet.File, "").With(finding.Error).Ignoring(session.Ignored)
	return session.Judge(append(flags, a.readInputs(session)...))
}

func (a *Apply) readInputs(session *engine.Session) finding.List {
	if a.prepared {
		return nil
	}
	a.prepared = true
	var found finding.List
	a.platform, found = platform.Read(session.Fleet)
	if a.LeavesCharts {
		a.platform.LeaveCharts()
	}
	return append(session.Fleet.ReadInputs(), found...)
}

// Plan is the whole of apply. Some work must be done before the rest can be planned, and then has a plan of its own.
func (a *Apply) Plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	if err := a.platform.Load(ctx, session, a.Helm); err != nil {
		return engine.Plan{}, err
	}
	if plan, err := planRegrouping(ctx, session, s); err != nil || !plan.Empty() {
		return plan, err
	}
	if s.Rotation().Underway() && s.Rotation().ForSettings {
		return planUnfinishedEncryption(ctx, session, s)
	}
	if plan := planAbandoned(s); !plan.Empty() {
		return plan, nil
	}
	if plan := ranges.PlanMissingNodes(s); !plan.Empty() {
		return plan, nil
	}
	p, found := a.decide(session.Options, s)
	if err := session.Judge(found); err != nil {
		return engine.Plan{}, err
	}
	if err := session.Judge(p.chooseRanges(ctx)); err != nil {
		return engine.Plan{}, err
	}
	a.endpoint = p.versions.Cluster.ControlPlaneEndpoint
	if asked := s.Fleet.File.Settings; asked != nil {
		a.settings = *asked
	} else if s.Answers() {
		a.settings = s.Cluster.Spec.Settings
	}
	if err := p.previewFirewalls(ctx, session, p.firewalled()); err != nil {
		return engine.Plan{}, err
	}
	if plan, err := p.planMoves(ctx, session, a.Rehearse); err != nil || !plan.Empty() {
		return plan, err
	}
	if plan := p.planStranded(); !plan.Empty() {
		return plan, nil
	}
	if plan := p.planClearing(); !plan.Empty() {
		return plan, nil
	}
	if err := p.versions.PreparePath(ctx, session); err != nil {
		return engine.Plan{}, err
	}
	flags := check.FleetFlags(s.Fleet.File, p.versions.Version).Ignoring(session.Ignored)
	if err := session.Judge(slices.Concat(flags, s.CheckFiles(), steps.CheckZones(s))); err != nil {
		return engine.Plan{}, err
	}
	conversion := convert.Conversion{Snapshot: s, Goal: p.versions, BalancerImage: p.balancerImage}
	if plan, err := conversion.Plan(ctx, session); err != nil || !plan.Empty() {
		return plan, cmp.Or(err, p.proxy.Excludes("a conversion"))
	}
	if err := p.judgeRanges(ctx, session); err != nil {
		return engine.Plan{}, err
	}
	if err := p.choosePolicies(ctx, session, a.platform); err != nil {
		return engine.Plan{}, err
	}
	security, err := p.readSecurity(ctx, session)
	if err != nil {
		return engine.Plan{}, err
	}
	if err := p.preview(ctx, session, a.platform); err != nil {
		return p.planWayIn(err)
	}
	if p.pods.Stage != ranges.InPlace {
		plan := p.planPodRanges()
		p.families.AddTo(&plan)
		p.addServiceRanges(&plan)
		if a.Rehearse {
			p.addRehearsals(&plan)
		}
		return plan, session.Judge(p.checkUnfinished(plan))
	}

	whole := p.plan()
	p.families.AddTo(&whole)
	p.addServiceRanges(&whole)
	plan, found := p.narrow(whole)
	found = append(found, p.checkUnfinished(plan)...)
	if !p.partial {
		found = append(found, check.PlacementOn(steps.ComingNodes(s), a.platform.Manifests).Ignoring(session.Ignored)...)
	}
	if err := session.Judge(found); err != nil {
		return engine.Plan{}, err
	}
	if err := p.checkPolicies(ctx, session, p.platform.Objects); err != nil {
		return engine.Plan{}, err
	}
	p.addTrafficProof(&plan)
	if a.Rehearse {
		p.addRehearsals(&plan)
	}
	if s.Converting() {
		conversion.Finish(&plan)
	} else if len(p.versions.Path) == 0 {
		plan, err = security.follow(ctx, session, s, plan)
	}
	p.versions.Describe(&plan)
	return plan, err
}

// resume finishes a change that was cut off while it had the API server down.
func (a *Apply) resume(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	if plan, err := planRegrouping(ctx, session, s); err != nil || !plan.Empty() {
		return plan, err
	}
	if s.Rotation().ForSettings {
		if plan, err := rotate.Resume(ctx, session, s); err != nil || !plan.Empty() {
			return plan, err
		}
	}
	p, found := a.decide(session.Options, s)
	if err := session.Judge(found); err != nil {
		return engine.Plan{}, err
	}
	if plan := takeover.Resume(s, p.documents()); !plan.Empty() {
		return plan, nil
	}
	if err := p.previewFirewalls(ctx, session, p.Serving()); err != nil {
		return engine.Plan{}, err
	}
	if plan, err := p.resumeMove(session); err != nil || !plan.Empty() {
		return plan, err
	}
	plan := p.planResume()
	p.versions.Describe(&plan)
	return plan, nil
}

func (p *planner) planResume() engine.Plan {
	plan := engine.Plan{Partial: true}
	if len(p.Serving()) == 0 { // no work on the etcd hosts brings an API server back
		return plan
	}
	p.planOpening(&plan, append(p.Serving(), p.runningEtcdHosts()...))
	plan.Add(p.Serving(), 1, func(h *survey.Host) engine.Step {
		if step := p.versions.ResumeStep(h); !step.Empty() || !h.Facts.Began(node.Apply) {
			return step
		}
		task := agent.Configure{Config: p.documents().WithFiles(h)}
		return engine.NewStep(steps.ActionConfigure, "finish the change of settings").Doing(engine.Perform(task))
	})
	if len(plan.Stages) == 1 && plan.Stages[0].Steps[0].Action == steps.ActionOpen {
		plan.AddForCluster(awaitAPI())
	}
	return plan
}

// finish does the bookkeeping, which is no difference to anybody and so has no step.
func (a *Apply) finish(ctx context.Context, r *engine.Run, result *engine.Result) error {
	if err := a.platform.Record(ctx, r.API(), result.Left == 0); err != nil {
		return err
	}
	if err := tidy(ctx, r); err != nil {
		return err
	}
	if slices.ContainsFunc(result.Steps, func(step engine.Step) bool { return step.Action == steps.ActionJoin }) {
		if err := spreadDNS(ctx, r); err != nil {
			return err
		}
	}
	var err error
	result.Kubeconfig, err = steps.WriteKubeconfig(r, a.endpoint, a.settings)
	return err
}

func tidy(ctx context.Context, r *engine.Run) error {
	uid, err := node.ReadUID(ctx, r.API())
	if err != nil {
		return err
	}
	untidy := r.Snapshot.All().Where(func(h *survey.Host) bool {
		return h.Present() && h.Chosen() && (h.Facts.OffPath || h.Facts.Cluster.UID != uid)
	})
	return r.Tidy(ctx, untidy, agent.Tidy{UID: uid})
}
