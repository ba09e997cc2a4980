package staticpod

import (
	"context"
	"errors"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/readers"
	"slipway/internal/wait"
)

// PlanRestartOthers restarts the operator's own static pods, such as kube-vip, that mount one of these files and are older than it.
// A file is replaced by a rename, so a container that mounts it would keep the old one for good.
func PlanRestartOthers(ctx context.Context, v plan.View, spec *config.Spec, files []string) ([]plan.Change, error) {
	var changes []plan.Change
	for _, pod := range node.Manifests(v.ReadFile, spec.Layout) {
		mounted := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !mounts(pod, file) })
		if len(mounted) == 0 || slices.Contains(layout.StaticPods(), pod.Name) {
			continue
		}
		running, err := runningIn(ctx, spec, pod.Name)
		if err != nil {
			return nil, err
		}
		stale := slices.ContainsFunc(running, func(c cri.Container) bool {
			return slices.ContainsFunc(mounted, func(file string) bool { return changedSince(v, file, c) })
		})
		if stale {
			changes = append(changes, restartOther(v, spec, pod.Name, running))
		}
	}
	return changes, nil
}

func mounts(pod *corev1.Pod, file string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.HostPath != nil && readers.Below(file, volume.HostPath.Path)
	})
}

func changedSince(v plan.View, file string, container cri.Container) bool {
	info, err := os.Stat(file)
	return err == nil && (v.Wrote(file) || info.ModTime().After(container.Created))
}

func runningIn(ctx context.Context, spec *config.Spec, pod string) (running []cri.Container, err error) {
	err = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) (err error) {
		running, err = runtime.Containers(ctx, spec.PodName(pod))
		return err
	})
	return slices.DeleteFunc(running, func(c cri.Container) bool { return c.State != cri.Running }), err
}

func restartOther(v plan.View, spec *config.Spec, pod string, old []cri.Container) plan.Action {
	return plan.Action{Name: "restart " + pod + ", which mounts a file that has changed", Do: func(ctx context.Context) error {
		err := cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
			for _, container := range old {
				if err := runtime.StopContainer(ctx, container.ID, stopGrace); err != nil {
					return err
				}
			}
			forgetExits(ctx, runtime, old)
			return nil
		})
		if err != nil {
			return err
		}
		err = wait.Until(ctx, 2*kubeletPatience, func(ctx context.Context) error {
			running, err := runningIn(ctx, spec, pod)
			if err == nil && len(running) < len(old) {
				return errors.New("not all of its containers run")
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			v.Warn(finding.Warnf("KubeletStalled", "the kubelet has not started %s again", pod).Quoting(err.Error()).Next("see the pod's log, and the kubelet's"))
		}
		return ctx.Err()
	}}
}
