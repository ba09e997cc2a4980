package upgrade

import (
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/kubelet/inplace"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

const phaseKubeletConfig = "kubelet-config"

// planKubeletSettings writes the kubelet's config for its next start. Its flags are the operator's, and are only migrated.
func planKubeletSettings(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	// Whoever calls kubeadm writes the files of their own kubelet themselves.
	inPlace := spec.Facts.Kubelet.OtherConfig && spec.Program != "kubeadm"
	changes, err := kubelet.PlanFiles(spec)
	changes = slices.DeleteFunc(changes, func(change plan.Change) bool {
		file, isFile := change.(plan.File)
		return isFile && (file.Path == spec.Layout.KubeletFlags() || inPlace && file.Path == spec.Layout.KubeletConfig())
	})
	if err != nil || !inPlace {
		return changes, err
	}
	edits, err := inplace.PlanConfig(v, spec)
	return append(changes, edits...), err
}

// planMigrations brings what a node keeps outside its config up to the release.
func planMigrations(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	changes, err := planLocalKubeconfig(v, spec)
	if err != nil {
		return nil, err
	}
	// The socket leaves its old places only once it is in the new ones.
	moved := spec.Gate(release.NodeLocalCRISocket) && v.Exists(spec.Layout.KubeletInstanceConfig())
	if path := spec.Layout.KubeletFlags(); v.Exists(path) {
		flags, err := v.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if migrated := migrateKubeletFlags(spec, string(flags), moved); migrated != string(flags) {
			changes = append(changes, plan.File{Path: path, Content: []byte(migrated), Mode: 0o644})
		}
	}
	annotation, err := objects.PlanSocketAnnotation(ctx, v, spec)
	if moved {
		annotation, err = kube.Edit(ctx, v, kube.Nodes.Named(spec.Node.Name), func(node *corev1.Node) { delete(node.Annotations, render.AnnotationCRISocket) })
	}
	return append(changes, annotation...), err
}

// migrateKubeletFlags edits the file's text, so that every other flag stays exactly as it was written.
func migrateKubeletFlags(spec *config.Spec, text string, socketMoved bool) string {
	flag := func(name, value string) *regexp.Regexp {
		return regexp.MustCompile(`(^|[\s"'])--` + name + `[= ]` + value + `( ?)`)
	}
	const anyValue = `[^\s"']+`
	remove := func(name string) {
		pattern := flag(name, anyValue)
		text = pattern.ReplaceAllStringFunc(text, func(found string) string {
			parts := pattern.FindStringSubmatch(found)
			if parts[2] == "" { // it was the last, so the space before it goes
				return strings.TrimSuffix(parts[1], " ")
			}
			return parts[1]
		})
	}
	const socket, pause = "container-runtime-endpoint", "pod-infra-container-image"
	switch {
	case socketMoved:
		remove(socket)
	case !spec.Gate(release.NodeLocalCRISocket) && !flag(socket, anyValue).MatchString(text):
		text = strings.Replace(text, `_ARGS="`, `_ARGS="--`+socket+"="+spec.Node.CRISocket+" ", 1)
	}
	if !spec.Release.PodInfraFlag() {
		remove(pause)
	} else if _, chosen := config.ArgValue(spec.Node.KubeletExtraArgs, pause); !chosen {
		image := spec.Image(config.PauseImage)
		repository := strings.TrimSuffix(image, release.TagOf(image))
		text = flag(pause, regexp.QuoteMeta(repository)+anyValue).ReplaceAllString(text, "${1}--"+pause+"="+image+"${2}")
	}
	return text
}

// planLocalKubeconfig points a control plane's kubelet at its own API server, which is never older than it is.
func planLocalKubeconfig(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !spec.ControlPlane || !spec.Gate(release.ControlPlaneKubeletLocalMode) || spec.ControlPlaneURL() == spec.LocalAPIURL() {
		return nil, nil
	}
	path := spec.Layout.Kubeconfig(layout.KubeletConf)
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(path)
	if err != nil || kubeconfig == nil {
		return nil, err
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil || cluster.Server != spec.ControlPlaneURL() {
		return nil, err
	}
	cluster.Server = spec.LocalAPIURL()
	return creds.KubeconfigFile(path, kubeconfig, pki.Kubelet)
}
