package check

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/patch"
	"slipway/internal/render"
)

// patchResults judges what the patches make of each target. A key that the target lacks is only a warning, since kubeadm drops it too.
func patchResults(spec *config.Spec) (found finding.List) {
	if len(spec.Facts.Patches) == 0 {
		return nil
	}
	bare := *spec
	bare.Facts.Patches = nil
	for _, component := range spec.Components() {
		if pod, err := render.StaticPod(&bare, component); err == nil {
			found = append(found, patchedObject(spec, component, pod, func(pod *corev1.Pod) corev1.PodSpec { return pod.Spec })...)
		}
	}
	if spec.ControlPlane {
		dns, _ := render.CoreDNS(&bare) // without patches both render
		proxy, _ := render.KubeProxy(&bare)
		for _, object := range append(dns, proxy...) {
			switch object := object.(type) {
			case *appsv1.Deployment:
				found = append(found, patchedObject(spec, patch.CoreDNSDeployment, object, func(d *appsv1.Deployment) corev1.PodSpec { return d.Spec.Template.Spec })...)
			case *appsv1.DaemonSet:
				found = append(found, patchedObject(spec, patch.KubeProxyDaemonSet, object, func(d *appsv1.DaemonSet) corev1.PodSpec { return d.Spec.Template.Spec })...)
			}
		}
	}
	return append(found, patchedKubelet(spec, &bare)...)
}

// culprit is the line of a target's patches that holds some text, or else those files.
func culprit(spec *config.Spec, target, text string) string {
	var names []string
	for _, file := range patch.For(spec.Facts.Patches, target) {
		names = append(names, file.Name)
	}
	return cmp.Or(patchPlace(spec, target, text), strings.Join(names, ", "))
}

// lastKey is the end of a path such as spec.containers[0].resource.
func lastKey(path string) string {
	keys := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(`.[]"`, r) })
	return cmp.Or(append(keys[max(len(keys)-1, 0):], path)...)
}

// patchedObject leaves a patch that does not apply, or gives a value of the wrong type, to render.
func patchedObject[T any](spec *config.Spec, target string, object *T, podOf func(*T) corev1.PodSpec) (found finding.List) {
	text, err := yaml.Marshal(object)
	if err == nil {
		text, err = patch.Apply(spec.Facts.Patches, target, text)
	}
	var fields map[string]any
	result := new(T)
	if err != nil || yaml.Unmarshal(text, &fields) != nil || yaml.Unmarshal(text, result) != nil {
		return nil
	}
	if strict, unknown := runtime.AsStrictDecodingError(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, new(T), true)); unknown {
		for _, field := range strict.Errors() {
			path := strings.Trim(strings.TrimPrefix(field.Error(), "unknown field "), `"`)
			found = append(found, finding.Warnf(patch.Ignored, "%s has no key %s, so that part of the patch is dropped", target, path).
				At(culprit(spec, target, lastKey(path))).Next("correct its spelling or its indentation"))
		}
	}
	broken := func(key, format string, args ...any) finding.Finding {
		return finding.Errorf(patch.Invalid, format, args...).At(culprit(spec, target, key))
	}
	own, pod := podOf(object).Containers[0], podOf(result)
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		words := slices.Concat(container.Command, container.Args)
		switch {
		case container.Image == "":
			found = append(found, broken(container.Name, "once patched, the container %q of %s has no image", container.Name, target).
				Next("to change the existing container, name it %s, in a patch that is not +merge; a new one needs an image", own.Name))
		case len(container.Command) > 0 && strings.HasPrefix(container.Command[0], "-"), container.Name == own.Name && len(words) == 0:
			found = append(found, broken("command", "once patched, %s has lost its command: a patch replaces that whole list", target).
				Next("put the flag in extraArgs, or add it in a +json patch at /spec/containers/0/command/-"))
		}
	}
	return found
}

// patchedKubelet reports what is wrong with the kubelet's config once patched, and was not before.
func patchedKubelet(spec, bare *config.Spec) (found finding.List) {
	after, err := render.KubeletConfig(spec)
	before, _ := render.KubeletConfig(bare) // without patches it renders
	if err != nil || bytes.Equal(before, after) {
		return nil
	}
	known := config.CheckKubelet(before)
	for _, f := range config.CheckKubelet(after) {
		if slices.ContainsFunc(known, func(other finding.Finding) bool { return other.Summary == f.Summary }) {
			continue
		}
		_, path, _ := strings.Cut(f.SetBy, "  ")
		name := patch.Invalid
		if f.Name == config.UnknownKey {
			name, f.Severity = patch.Ignored, finding.Warning
		}
		f.Name, f.Summary = name, "once patched, "+f.Summary
		found = append(found, f.At(culprit(spec, patch.KubeletConfiguration, lastKey(path))))
	}
	return found
}
