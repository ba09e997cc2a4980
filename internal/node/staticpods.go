package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// apiComponents are the static pods besides etcd.
func apiComponents() []string {
	return []string{layout.APIServer, layout.ControllerManager, layout.Scheduler}
}

// renderHost gathers what a manifest depends on beyond the Spec.
func renderHost(v plan.View, spec *config.Spec) (render.Host, error) {
	ca := spec.Cluster.CertificatesDir + "/ca"
	accounts, _, err := rootlessAccounts(v, spec)
	return render.Host{ExternalCA: v.Exists(ca+".crt") && !v.Exists(ca+".key"), Accounts: accounts}, err
}

// planStaticPod brings a component's manifest up to the Spec. Etcd is planned as a new cluster.
func planStaticPod(_ context.Context, v plan.View, spec *config.Spec, component string) ([]plan.Change, error) {
	host, err := renderHost(v, spec)
	if err != nil {
		return nil, err
	}
	pod, err := host.StaticPod(spec, component)
	if err != nil {
		return nil, err
	}
	return planManifest(v, spec, pod)
}

func staticPodPlanner(component string) specPlanFunc {
	return func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		return planStaticPod(ctx, v, spec, component)
	}
}

// oldStaticPodPlanner corrects a manifest that is there already, so that the waits before its turn do not trip over it.
func oldStaticPodPlanner(component string) specPlanFunc {
	return func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		if !v.Exists(spec.Layout.Manifest(component)) {
			return nil, nil
		}
		return planStaticPod(ctx, v, spec, component)
	}
}

// apiClients are the static pods that need the API server.
func apiClients() []string { return []string{layout.ControllerManager, layout.Scheduler} }

// planManifest writes a pod's manifest unless it already means the same, and pays the restart that the
// component is owed: a new manifest is one, and otherwise the container must be stopped.
func planManifest(v plan.View, spec *config.Spec, pod *corev1.Pod) ([]plan.Change, error) {
	component := pod.Name
	changes, err := planRootless(v, spec, component)
	if err != nil {
		return nil, err
	}
	if component == layout.Etcd {
		changes = append(planEtcdDataDir(spec), changes...)
	}
	if old := readManifest(v, spec.Layout, component); old != nil && render.SamePod(old, pod) {
		if v.Owed(component) {
			changes = append(changes, restartStaticPod(spec, component))
		}
		return changes, nil
	}
	file, err := manifestFile(spec.Layout, pod)
	if err != nil {
		return nil, err
	}
	changes = append(changes, file)
	if v.Owed(component) {
		changes = append(changes, plan.Action{Settles: component})
	}
	return changes, nil
}

// readManifest returns nil for a manifest that is missing or broken.
func readManifest(v plan.View, l layout.Layout, component string) *corev1.Pod {
	content, err := v.ReadFile(l.Manifest(component))
	if err != nil {
		return nil
	}
	pod, _ := render.ParseManifest(content)
	return pod
}

// mountedFolder is the host's path behind a volume in a component's manifest, or "".
func mountedFolder(v plan.View, l layout.Layout, component, name string) string {
	if pod := readManifest(v, l, component); pod != nil {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == name && volume.HostPath != nil {
				return volume.HostPath.Path
			}
		}
	}
	return ""
}

// The kubelet would make the folder too, but readable by everyone.
func planEtcdDataDir(spec *config.Spec) []plan.Change {
	dir := spec.Cluster.Etcd.Local.DataDir
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "make " + dir, Do: func(context.Context) error { return atomicfile.MkdirAll(dir, 0o700) }}}
}

// The kubelet's default for a pod's shutdown.
const stopGrace = 30 * time.Second

// restartStaticPod stops a component's container, which the kubelet then starts again. It does not wait for that.
func restartStaticPod(spec *config.Spec, component string) plan.Action {
	return plan.Action{Name: "restart " + component, Settles: component, Do: func(ctx context.Context) error {
		return withRuntime(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
			containers, err := runtime.Containers(ctx, component+"-"+spec.Node.Name)
			for _, container := range containers {
				if container.State == cri.Running && container.Name == component {
					stop := cutWatches(ctx, spec.Layout, runtime, container)
					err = errors.Join(err, runtime.StopContainer(ctx, container.ID, stopGrace))
					stop()
				}
			}
			return err
		})
	}}
}
