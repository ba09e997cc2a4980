package node

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// componentsOf lists the static pods that a node cannot do without.
func componentsOf(spec *config.Spec) []string {
	switch {
	case !spec.ControlPlane:
		return nil
	case spec.ExternalEtcd():
		return apiComponents()
	}
	return diagnose.StaticPods()
}

func manifestFile(l layout.Layout, pod *corev1.Pod) (plan.File, error) {
	content, err := render.Manifest(pod)
	return plan.File{Path: l.Manifest(pod.Name), Content: content, Mode: 0o600, DirMode: 0o700}, err
}

func flagOf(pod *corev1.Pod, name string) string {
	value, _ := render.Flag(pod, name)
	return value
}

func flagValues(pod *corev1.Pod, name string) []string {
	var values []string
	for _, flag := range render.Flags(pod) {
		if flag.Name == name && flag.Value != "" {
			values = append(values, flag.Value)
		}
	}
	return values
}

func imageTag(pod *corev1.Pod) string { return release.TagOf(render.MainContainer(pod).Image) }

// imagesOf includes those that a patch has added.
func imagesOf(pod *corev1.Pod) (images []string) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		images = append(images, container.Image)
	}
	return images
}

func proxyEnvOf(pod *corev1.Pod) []corev1.EnvVar {
	if pod == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(render.MainContainer(pod).Env), func(variable corev1.EnvVar) bool {
		return variable.ValueFrom != nil || !strings.HasSuffix(strings.ToLower(variable.Name), "_proxy")
	})
}
