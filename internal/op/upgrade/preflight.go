package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/edits"
	"slipway/internal/node/proxymode"
	"slipway/internal/node/pull"
	"slipway/internal/node/staticpod"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

const stepEdits = "preflight/edits"

func (u *run) planChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.rollout.Spec
	if u.PatchesDir == "" && len(next.Facts.Patches) > 0 {
		v.Notef("keeping this node's patches, as they were read from %s; --patches replaces them", next.PatchesDir)
	}
	if u.midway {
		v.Notef("carrying on with an upgrade that was not finished")
	}
	if u.Trial == Revert { // nothing may stand in the way back but the loss of data
		return nil, u.rollout.Losses(v).Err()
	}
	var survey check.Survey
	if next.ControlPlane && !u.midway && !u.apiDown {
		var err error
		if survey, err = check.TakeSurvey(ctx, u.client, next.Endpoint.BindPort); err != nil {
			return nil, err
		}
	}
	if copies := check.SecondManifests(next.Layout); len(copies) > 0 { // one of them may be why a component looks unwell
		return nil, copies
	}
	found := u.lookAhead(ctx, v, survey)
	if found.Err() != nil { // the step that finds these will not run, and all is to be said at once
		edited, _ := u.edits(v)
		found = append(found, edits.Weigh(edited, u.Program, u.DiscardEdits)...)
	}
	return nil, v.Judge(found)
}

// lookAhead finds all that speaks against the target, but for hand edits. Half way through, the node is not
// expected to be healthy, and the cluster may not answer.
func (u *run) lookAhead(ctx context.Context, v plan.View, survey check.Survey) finding.List {
	next := u.target
	// `upgrade node` follows wherever `upgrade apply` was allowed to go.
	unknown := check.UpgradeUnknown(next, check.Allowed{Force: u.Allowed.Force || !u.First})
	found := slices.Concat(unknown, patch.Check(next.Facts.Patches), check.UpgradeConfig(next), check.UpgradeHost(ctx, next))
	if next.ControlPlane && !u.midway {
		found = slices.Concat(found, u.checkComponents(ctx, v), u.checkEtcd(ctx, v))
		if u.First {
			found = slices.Concat(found, check.UpgradeCluster(ctx, u.client, survey, next.Release), addon.CheckCorefile(ctx, v, next))
		}
	}
	found = append(u.checkSkew(v, survey), found.Ignoring(u.Ignoring(u.IgnorePreflightErrors))...)
	if u.First && !u.midway {
		found = append(found, proxymode.CheckNoChange(ctx, v)...)
	}
	if u.Runs(staticpod.Phase) || u.Phase == node.Preflight {
		found = append(found, u.rollout.Losses(v)...)
	}
	return found
}

// checkSkew lets `upgrade node` follow wherever `upgrade apply` was allowed to go, one minor at a time.
func (u *run) checkSkew(v plan.View, survey check.Survey) finding.List {
	next := u.rollout.Spec
	servers, kubelets, allowed := survey.Versions[layout.APIServer], survey.Versions[release.Kubelet], u.Allowed
	if !u.First || servers == nil {
		servers = map[string]string{}
		if pod := node.Manifest(v, next.Layout, layout.APIServer); pod != nil {
			servers[next.Node.Name] = render.ActsAs(pod)
		}
	}
	if u.Trial == Begin { // the versions are the target's, and the kubelets are judged by the emulated one
		return append(check.Skew(servers, nil, u.target.Release, allowed), check.Skew(nil, kubelets, next.Release, check.Allowed{Force: allowed.Force, Experimental: true})...)
	}
	if !u.First {
		kubelets, allowed = map[string]string{next.Node.Name: next.Release.Kubelet()}, check.Allowed{Force: true, Experimental: true}
	}
	return check.Skew(servers, kubelets, next.Release, allowed)
}

// checkComponents makes sure that a rollback would have a healthy node to go back to.
func (u *run) checkComponents(ctx context.Context, v plan.View) finding.List {
	watcher := diagnose.Watcher{Spec: u.current}
	found := watcher.Examine(ctx, diagnose.Kubelet)
	for _, component := range u.rollout.Components() {
		if path := u.current.Layout.Manifest(component); v.Exists(path) {
			if len(found) == 0 { // as just after a rollback, when the API is back and its clients are not yet
				watcher.AwaitReturn(ctx, component)
			}
			found = append(found, watcher.Examine(ctx, component)...)
		} else {
			found = append(found, finding.Errorf("StaticPodManifest", "there is no %s", path).
				Next("put it back, or write it with `%s init phase %s`", u.Program, strings.NewReplacer("control-plane/etcd", "etcd local", "/", " ").Replace(node.PodPhase(component))))
		}
	}
	return found
}

func (u *run) checkEtcd(ctx context.Context, v plan.View) finding.List {
	if !slices.Contains(u.rollout.Components(), layout.Etcd) {
		return nil
	}
	health, err := etcd.HealthOf(ctx, v.ReadFile, u.current, nil)
	found := append(health.Findings(u.Program), node.EtcdStrain(ctx, u.current, health)...)
	if err != nil {
		found = finding.List{etcd.Unreachable(err)}
	}
	old := node.Manifest(v, u.current.Layout, layout.Etcd)
	if pod, _, err := u.rollout.Pod(v, layout.Etcd); err == nil && old != nil { // others report a patch that does not apply, and a missing manifest
		ofMove := check.UpgradeEtcd(u.rollout.Spec, health, render.ImageTag(old), render.ImageTag(pod))
		if !u.First { // the warnings are of what to do before the first control plane moves
			ofMove = ofMove.With(finding.Error)
		}
		found = append(found, ofMove...)
	}
	return found
}

// edits are those in the files that this run writes.
func (u *run) edits(v plan.View) (finding.List, error) {
	l := u.current.Layout
	found, err := edits.Find(v, u.local.State, u.current, u.rollout.Spec)
	return slices.DeleteFunc(found, func(edit finding.Finding) bool {
		if edit.SetBy == l.KubeletConfig() {
			return u.holdsBack || !u.Runs(phaseKubeletConfig) && u.Phase != node.Preflight
		}
		return !u.Runs(staticpod.Phase) && u.Phase != node.Preflight || !u.Etcd && edit.SetBy == l.Manifest(layout.Etcd)
	}), err
}

func (u *run) planEdits(_ context.Context, v plan.View) ([]plan.Change, error) {
	edited, err := u.edits(v)
	if err != nil {
		return nil, err
	}
	return nil, edits.Judge(v, edited, u.Program, u.DiscardEdits)
}

func (u *run) planConfirm(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if u.Runs(staticpod.Phase) || u.Phase == node.Preflight {
		restarts, err := u.rollout.Restarts(v)
		if err != nil {
			return nil, err
		}
		if len(restarts) > 0 {
			v.Notef("%s", u.describeRestarts(ctx, v, restarts))
		}
	}
	question := map[Trial]string{"": "Upgrade to %s?", Begin: "Try %s?", Revert: "Go back to %s?", Finalize: "Upgrade to %s for good?"}[u.Trial]
	if u.Confirm != nil && !u.Confirm(fmt.Sprintf(question, u.rollout.Spec.Programs())) {
		return nil, finding.Errorf("", "the upgrade was not confirmed, and nothing was changed").Next("answer y, or pass --yes")
	}
	return nil, nil
}

func (u *run) describeRestarts(ctx context.Context, v plan.View, restarts []string) string {
	text := "these will restart, in this order: " + strings.Join(restarts, ", ")
	if u.etcdPatch != "" {
		return "etcd first goes to " + u.etcdPatch + ", as its upgrade guide asks, and restarts with the API server. Then " + text + "; pods keep running"
	}
	if !slices.Contains(restarts, layout.APIServer) && !slices.Contains(restarts, layout.Etcd) {
		return text
	}
	if health, _ := etcd.HealthOf(ctx, v.ReadFile, u.current, nil); len(health) == 1 && !u.current.ExternalEtcd() {
		return text + "; the API will be down once, for some seconds, and pods keep running"
	}
	return text + "; this node's API server will be down meanwhile, and pods keep running"
}

func (u *run) planImages(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.rollout.Spec
	if !next.ControlPlane {
		return nil, nil
	}
	if u.EtcdTag != "" {
		return pull.Plan(ctx, v, next, []string{next.Image(layout.Etcd)})
	}
	// The manifests' own, since a patch may change or add one. Then those that no static pod has.
	images := slices.DeleteFunc(next.Images(), func(image string) bool {
		return u.holdsBack || slices.ContainsFunc(layout.StaticPods(), func(component string) bool { return image == next.Image(component) })
	})
	for _, component := range u.rollout.Components() {
		pod, _, err := u.rollout.Pod(v, component)
		if err != nil {
			return nil, err
		}
		images = append(images, render.Images(pod)...)
	}
	return pull.Plan(ctx, v, next, slices.Compact(slices.Sorted(slices.Values(images))))
}
