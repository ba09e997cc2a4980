package platform

import (
	"context"
	"net/netip"
	"slices"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/charts"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/workloads"
	"slipway/internal/kube"
)

// Goal is the cluster that the rest of the plan leads to.
type Goal struct {
	Version string
	// Upgrading says that the cluster does not run that version yet.
	Upgrading bool
	// Flannel reports slipway's own pod network.
	Flannel bool
	// ServiceRanges are those that Services have by then.
	ServiceRanges []netip.Prefix
}

// Plan is the platform's part of a plan.
type Plan struct {
	// Steps are for the cluster as a whole, one after another.
	Steps []engine.Step
	// Objects are all that the manifests and the charts keep.
	Objects workloads.Manifests
	// LeavesReleases says that the charts could not be had, so Objects lacks theirs.
	LeavesReleases bool
}

// supportingKinds run nothing and need no webhook's help. A chart's pods may need them, so they go before the charts.
var supportingKinds = []string{
	"Namespace", "CustomResourceDefinition", "ServiceAccount", "PriorityClass", "RuntimeClass", "Secret", "ConfigMap",
	"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "PersistentVolume", "PersistentVolumeClaim",
}

// goesFirst reports a manifest of such a kind, or one that is listed together with a pod network or with storage.
func (p *Platform) goesFirst() func(check.Manifest) bool {
	together := map[check.Manifest]bool{}
	for _, entry := range p.entries {
		bringsStorage := slices.ContainsFunc(entry, func(m check.Manifest) bool { return m.Object.GetKind() == "StorageClass" })
		if bringsStorage || entry.MayBringPodNetwork() {
			for _, m := range entry {
				together[m] = true
			}
		}
	}
	return func(m check.Manifest) bool {
		return together[m] || slices.Contains(supportingKinds, m.Object.GetKind())
	}
}

// Plan compares the manifests and the charts with the cluster, which may not be there yet. It stops at the first error.
func (p *Platform) Plan(ctx context.Context, session *engine.Session, s *survey.Snapshot, goal Goal) (Plan, error) {
	var api *kube.Client
	if s.Answers() {
		api = s.Cluster.API
	}
	judge := func(found finding.List) error { return session.Judge(found.Ignoring(session.Ignored)) }
	goesFirst := p.goesFirst()
	outlook := charts.Outlook{API: api, Version: goal.Version, Upgrading: goal.Upgrading, Ignored: session.Ignored}
	if len(p.charts) > 0 {
		// What is wrong with these shows below, beside all that the plan brings.
		early, _ := p.Manifests.Where(goesFirst).Preview(ctx, api, nil, goal.Upgrading)
		outlook.Coming = early.Manifests()
	}
	releases, found := p.charts.Preview(ctx, outlook)
	if err := session.Judge(found); err != nil {
		return Plan{}, err
	}

	plan := Plan{Objects: p.Manifests, LeavesReleases: p.withoutHelm}
	namespaces, err := p.missingNamespaces(ctx, api, s, releases)
	if err != nil {
		return Plan{}, err
	}
	coming := slices.Concat(namespaces, workloads.ServiceRanges(goal.ServiceRanges))
	for _, release := range releases {
		plan.Objects = slices.Concat(plan.Objects, release.Objects())
		if release.RunsHelm() {
			coming = slices.Concat(coming, release.Objects())
		}
	}
	differences, found := p.Manifests.Preview(ctx, api, coming, goal.Upgrading)
	if err := judge(found); err != nil {
		return Plan{}, err
	}
	plan.add(namespaceStep(namespaces))
	p.addChanges(&plan, networkNeed(s, plan.Objects, goal.Flannel), differences, releases)
	if api == nil || !s.Fleet.Prune {
		return plan, nil
	}
	return plan, p.addPruning(ctx, session, api, &plan)
}

func (plan *Plan) add(step engine.Step) {
	if !step.Empty() {
		plan.Steps = append(plan.Steps, step)
	}
}

// addChanges puts the pod network before all that waits for pods, and each chart before what may need its kinds or its webhook.
func (p *Platform) addChanges(plan *Plan, network need, differences workloads.Differences, releases []charts.Preview) {
	goesFirst := p.goesFirst()
	if network != wholeNetwork && !slices.ContainsFunc(releases, charts.Preview.RunsHelm) {
		goesFirst = func(check.Manifest) bool { return false }
	}
	first := &firstManifests{all: p.Manifests, pending: differences.Where(goesFirst).Manifests()}
	plan.add(first.step(differences.Where(goesFirst)))

	isNetwork := func(release charts.Preview) bool {
		return network == wholeNetwork && release.Objects().MayBringPodNetwork()
	}
	for _, release := range releases {
		if isNetwork(release) {
			plan.add(release.Step())
		}
	}
	if network == wholeNetwork {
		plan.add(networkStep(first))
	}
	for _, release := range releases {
		if !isNetwork(release) {
			plan.add(release.Step())
		}
	}
	if len(differences) > 0 { // it also takes what the server has refused at first
		plan.add(p.manifestStep(differences.Where(func(m check.Manifest) bool { return !goesFirst(m) })))
	}
	if network == moreNodes {
		plan.add(networkStep(first))
	}
}

func (p *Platform) addPruning(ctx context.Context, session *engine.Session, api *kube.Client, plan *Plan) error {
	// The manifests go first: an object's operator must still run to let it go.
	pruning, found := p.Manifests.PreviewPruning(ctx, api)
	plan.add(pruning.Step())
	if err := session.Judge(found); err != nil || p.withoutHelm {
		return err
	}
	removals, found := p.charts.PreviewPruning(ctx, api, p.helm)
	for _, removal := range removals {
		plan.add(removal.Step())
	}
	return session.Judge(found.Ignoring(session.Ignored))
}
