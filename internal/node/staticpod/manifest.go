package staticpod

import (
	"context"
	"errors"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Host gathers what a manifest depends on beyond the Spec.
func Host(v plan.View, spec *config.Spec) (render.Host, error) {
	ca := spec.Cluster.CertificatesDir + "/ca"
	accounts, _, err := rootlessAccounts(v, spec)
	return render.Host{ExternalCA: v.Exists(ca+".crt") && !v.Exists(ca+".key"), RotatingCA: v.Exists(render.SignerFile(spec)), Accounts: accounts}, err
}

// Plan brings a component's manifest up to the Spec. Etcd is planned as a new cluster.
func Plan(ctx context.Context, v plan.View, spec *config.Spec, component string) ([]plan.Change, error) {
	host, err := Host(v, spec)
	if err != nil {
		return nil, err
	}
	pod, err := host.StaticPod(spec, component)
	if err != nil {
		return nil, err
	}
	return PlanPod(ctx, v, spec, pod)
}

// Planner is Plan for one component.
func Planner(component string) node.Planner {
	return func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		return Plan(ctx, v, spec, component)
	}
}

// PlanPod is Plan for a pod that is rendered already.
func PlanPod(ctx context.Context, v plan.View, spec *config.Spec, pod *corev1.Pod) ([]plan.Change, error) {
	changes, err := planRootless(v, spec, pod.Name)
	if err != nil {
		return nil, err
	}
	if pod.Name == layout.Etcd {
		changes = append(planEtcdDataDir(spec), changes...)
	}
	// A single phase may well run on a node in service. Without a runtime nothing runs.
	seen, _ := Look(ctx, spec, pod.Name)
	idle := v.Wrote(spec.Layout.Manifest(pod.Name)) || len(seen.Containers) == 0
	replacement, err := Replacement{Spec: spec, Component: pod.Name, Pod: pod, NotInService: idle}.Plan(ctx, v)
	return append(changes, replacement...), err
}

// The kubelet would make the folder too, but readable by everyone.
func planEtcdDataDir(spec *config.Spec) []plan.Change {
	dir := spec.Cluster.Etcd.Local.DataDir
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "make " + dir, Do: func(context.Context) error { return atomicfile.MkdirAll(dir, 0o700) }}}
}

// File is a pod's manifest.
func File(l layout.Layout, pod *corev1.Pod) (plan.File, error) {
	content, err := render.Manifest(pod)
	return plan.File{Path: l.Manifest(pod.Name), Content: content, Mode: 0o600, DirMode: 0o700}, err
}
