package node

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/release"
)

const stepEdits = "preflight/edits"

func (u *upgradeRun) planChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.roll.spec
	if u.PatchesDir == "" && len(next.Facts.Patches) > 0 {
		v.Notef("keeping this node's patches, as they were read from %s; --patches replaces them", next.PatchesDir)
	}
	if u.midway {
		v.Notef("carrying on with an upgrade that was not finished")
	}
	var survey check.Survey
	if next.ControlPlane && !u.midway {
		var err error
		if survey, err = check.TakeSurvey(ctx, u.client, next.Endpoint.BindPort); err != nil {
			return nil, err
		}
	}
	found := u.lookAhead(ctx, v, survey)
	if found.Err() != nil { // the step that finds these will not run, and all is to be said at once
		edits, _ := u.edits(v)
		found = append(found, weighEdits(edits, u.Program, u.DiscardEdits)...)
	}
	return nil, v.Judge(found)
}

// lookAhead finds all that speaks against the target, but for hand edits. Half way through, the node is not
// expected to be healthy, and the cluster may not answer.
func (u *upgradeRun) lookAhead(ctx context.Context, v plan.View, survey check.Survey) finding.List {
	next := u.roll.spec
	// `upgrade node` follows wherever `upgrade apply` was allowed to go.
	unknown := check.UpgradeUnknown(next, check.Allowed{Force: u.Allowed.Force || !u.First})
	found := slices.Concat(unknown, patch.Check(next.Facts.Patches), check.UpgradeConfig(next), check.UpgradeHost(ctx, next))
	if next.ControlPlane && !u.midway {
		found = slices.Concat(found, u.checkComponents(ctx, v), u.checkEtcd(ctx, v))
		if u.First {
			found = slices.Concat(found, check.UpgradeCluster(ctx, u.client, survey, next.Release), checkCorefile(ctx, v, next))
		}
	}
	found = append(u.checkSkew(v, survey), found.Ignoring(u.ignoring(u.IgnorePreflightErrors))...)
	if u.runs(phaseControlPlane) || u.Phase == phasePreflight {
		found = append(found, u.roll.losses(v)...)
	}
	return found
}

// checkSkew lets `upgrade node` follow wherever `upgrade apply` was allowed to go, one minor at a time.
func (u *upgradeRun) checkSkew(v plan.View, survey check.Survey) finding.List {
	next := u.roll.spec
	servers, kubelets, allowed := survey.Versions[layout.APIServer], survey.Versions[release.Kubelet], u.Allowed
	if !u.First || servers == nil {
		servers = map[string]string{}
		if pod := readManifest(v, next.Layout, layout.APIServer); pod != nil {
			servers[next.Node.Name] = imageTag(pod)
		}
	}
	if !u.First {
		kubelets, allowed = map[string]string{next.Node.Name: next.Release.Kubelet()}, check.Allowed{Force: true, Experimental: true}
	}
	return check.Skew(servers, kubelets, next.Release, allowed)
}

// checkComponents makes sure that a rollback would have a healthy node to go back to.
func (u *upgradeRun) checkComponents(ctx context.Context, v plan.View) finding.List {
	watcher := diagnose.Watcher{Spec: u.current}
	found := watcher.Examine(ctx, diagnose.Kubelet)
	for _, component := range u.roll.components() {
		if path := u.current.Layout.Manifest(component); v.Exists(path) {
			found = append(found, watcher.Examine(ctx, component)...)
		} else {
			found = append(found, finding.Errorf("StaticPodManifest", "there is no %s", path).
				Next("put it back, or write it with `%s init phase %s`", u.Program, strings.NewReplacer("control-plane/etcd", "etcd local", "/", " ").Replace(controlPlanePhase(component))))
		}
	}
	return found
}

func (u *upgradeRun) checkEtcd(ctx context.Context, v plan.View) finding.List {
	if !slices.Contains(u.roll.components(), layout.Etcd) {
		return nil
	}
	health, err := etcdHealth(ctx, v, u.current)
	found := health.Findings(u.Program)
	if err != nil {
		found = finding.List{etcd.Unreachable(err)}
	}
	old := readManifest(v, u.current.Layout, layout.Etcd)
	if pod, _, err := u.roll.pod(v, layout.Etcd); err == nil && old != nil { // others report a patch that does not apply, and a missing manifest
		ofMove := check.UpgradeEtcd(u.roll.spec, health, imageTag(old), imageTag(pod))
		if !u.First { // the warnings are of what to do before the first control plane moves
			ofMove = ofMove.With(finding.Error)
		}
		found = append(found, ofMove...)
	}
	return found
}

// edits are those in the files that this run writes.
func (u *upgradeRun) edits(v plan.View) (finding.List, error) {
	l := u.current.Layout
	found, err := findEdits(v, u.local.State, u.current, u.roll.spec)
	return slices.DeleteFunc(found, func(edit finding.Finding) bool {
		if edit.SetBy == l.KubeletConfig() {
			return !u.runs(phaseKubeletConfig) && u.Phase != phasePreflight
		}
		return !u.runs(phaseControlPlane) && u.Phase != phasePreflight || !u.Etcd && edit.SetBy == l.Manifest(layout.Etcd)
	}), err
}

func (u *upgradeRun) planEdits(_ context.Context, v plan.View) ([]plan.Change, error) {
	edits, err := u.edits(v)
	if err != nil {
		return nil, err
	}
	return nil, judgeEdits(v, edits, u.Program, u.DiscardEdits)
}

func (u *upgradeRun) planConfirm(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if u.runs(phaseControlPlane) || u.Phase == phasePreflight {
		restarts, err := u.roll.restarts(v)
		if err != nil {
			return nil, err
		}
		if len(restarts) > 0 {
			v.Notef("%s", u.describeRestarts(ctx, v, restarts))
		}
	}
	if u.Confirm != nil && !u.DryRun && !u.Confirm("Upgrade to "+u.roll.spec.Release.Kubernetes()+"?") {
		return nil, finding.Errorf("", "the upgrade was not confirmed, and nothing was changed").Next("answer y, or pass --yes")
	}
	return nil, nil
}

func (u *upgradeRun) describeRestarts(ctx context.Context, v plan.View, restarts []string) string {
	text := "these will restart, in this order: " + list(restarts)
	if !slices.Contains(restarts, layout.APIServer) && !slices.Contains(restarts, layout.Etcd) {
		return text
	}
	if health, _ := etcdHealth(ctx, v, u.current); len(health) == 1 && !u.current.ExternalEtcd() {
		return text + "; the API will be down once, for some seconds, and pods keep running"
	}
	return text + "; this node's API server will be down meanwhile, and pods keep running"
}

func (u *upgradeRun) planImages(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.roll.spec
	if !next.ControlPlane {
		return nil, nil
	}
	// The manifests' own, since a patch may change or add one. Then those that no static pod has.
	images := slices.DeleteFunc(next.Images(), func(image string) bool {
		return slices.ContainsFunc(diagnose.StaticPods(), func(component string) bool { return image == next.Image(component) })
	})
	for _, component := range u.roll.components() {
		pod, _, err := u.roll.pod(v, component)
		if err != nil {
			return nil, err
		}
		images = append(images, imagesOf(pod)...)
	}
	return planImages(ctx, v, next, slices.Compact(slices.Sorted(slices.Values(images))))
}
