package check

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// plannedArgs falls back on the extraArgs when a patch does not apply, which Config reports.
func plannedArgs(spec *config.Spec, component string) []config.Arg {
	if pod, err := render.StaticPod(spec, component); err == nil {
		return render.Flags(pod)
	}
	args, _ := extraArgs(&spec.Cluster, component)
	return args
}

// extraArgs returns the user's arguments for a component, and the path of their field.
func extraArgs(cluster *config.ClusterConfiguration, component string) (args []config.Arg, field string) {
	switch component {
	case layout.APIServer:
		return cluster.APIServer.ExtraArgs, "apiServer.extraArgs"
	case layout.ControllerManager:
		return cluster.ControllerManager.ExtraArgs, "controllerManager.extraArgs"
	case layout.Scheduler:
		return cluster.Scheduler.ExtraArgs, "scheduler.extraArgs"
	}
	if cluster.Etcd.Local != nil {
		args = cluster.Etcd.Local.ExtraArgs
	}
	return args, "etcd.local.extraArgs"
}

// programOf identifies what a container runs, whichever registry it comes from.
func programOf(container corev1.Container) string {
	image, _, _ := strings.Cut(path.Base(container.Image), "@")
	if len(container.Command) == 0 {
		return image
	}
	return image + " " + path.Base(container.Command[0])
}
