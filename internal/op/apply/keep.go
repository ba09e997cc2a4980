package apply

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/encryption"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// rolloutSteps are the rollout's, with a point of no return after the API server's start.
func (a *pass) rolloutSteps() []plan.Step {
	steps, phase := a.rollout.Steps(), node.PodPhase(layout.APIServer)
	healthy := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Name == phase+"/health" })
	for _, kept := range []struct {
		flag     string
		outgrows func(v plan.View, old, next *corev1.Pod) bool
	}{{staticpod.EncryptionFlag, writesWithNewKey}, {staticpod.IssuerFlag, signsAsNewIssuer}} {
		steps = slices.Insert(steps, healthy+1, plan.Step{Name: phase + "/" + kept.flag, Plan: a.planKeep(kept.flag, kept.outgrows)})
	}
	return steps
}

// planKeep ends the way back if the API server may have written what its old flags cannot read. Any other change stays reversible.
func (a *pass) planKeep(flag string, outgrows func(v plan.View, old, next *corev1.Pod) bool) plan.Planner {
	return func(_ context.Context, v plan.View) ([]plan.Change, error) {
		old, _ := render.ParseManifest(v.Original(a.wanted.Layout.Manifest(layout.APIServer))) // without one there is nothing to go back to
		next := node.Manifest(v, a.wanted.Layout, layout.APIServer)
		if old == nil || next == nil || !outgrows(v, old, next) {
			return nil, nil
		}
		return []plan.Change{plan.Action{Name: "keep the new --" + flag + " from here on, even if a later step fails", Irreversible: true}}, nil
	}
}

// writesWithNewKey compares the configs' content. A config that has only moved, or that has no key yet, writes nothing new.
func writesWithNewKey(v plan.View, old, next *corev1.Pod) bool {
	var before, after []byte
	if file := staticpod.EncryptionFileOf(old); file != "" {
		before = v.Original(file)
	}
	if file := staticpod.EncryptionFileOf(next); file != "" {
		after, _ = v.ReadFile(file) // the API server has started with it
	}
	return encryption.CheckChange(after, before, false) != nil
}

// signsAsNewIssuer looks at the first issuer, which is the one that tokens name.
func signsAsNewIssuer(_ plan.View, old, next *corev1.Pod) bool {
	issuers := render.FlagValues(next, staticpod.IssuerFlag)
	return len(issuers) > 0 && !slices.Contains(render.FlagValues(old, staticpod.IssuerFlag), issuers[0])
}
