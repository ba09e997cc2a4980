// Package objects plans what a control plane stores in the cluster: its config, cluster-info, its Node's marks and the shared keys.
package objects

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Rendered plans what one of render's functions returns.
func Rendered(spec *config.Spec, objects func(*config.Spec) ([]runtime.Object, error)) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return PlanRendered(ctx, v, spec, objects)
	}
}

// PlanRendered applies what one of render's functions returns.
func PlanRendered(ctx context.Context, v plan.View, spec *config.Spec, objects func(*config.Spec) ([]runtime.Object, error)) ([]plan.Change, error) {
	rendered, err := objects(spec)
	if err != nil {
		return nil, err
	}
	return kube.Apply(ctx, v, rendered...)
}

// PlanStoredConfig uploads the ClusterConfiguration and slipway's own settings.
func PlanStoredConfig(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	own, err := render.SlipwayConfig(spec)
	if err != nil {
		return nil, err
	}
	offerForInheritance(spec, own)
	return kube.Apply(ctx, v, slices.Concat(render.KubeadmConfig(spec), own)...)
}

// PlanSettings uploads slipway's own settings alone.
func PlanSettings(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return PlanRendered(ctx, v, spec, render.SlipwayConfig)
}

// PlanControlPlaneMark labels and taints this node.
func PlanControlPlaneMark(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return editNode(ctx, v, spec, "label and taint it as a control plane", func(node *corev1.Node) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, render.LabelControlPlane, "")
		metav1.SetMetaDataLabel(&node.ObjectMeta, render.LabelExcludeFromLoadBalancers, "")
		for _, taint := range spec.Node.Taints {
			if at := slices.IndexFunc(node.Spec.Taints, func(old corev1.Taint) bool { return old.MatchTaint(&taint) }); at >= 0 {
				node.Spec.Taints[at].Value = taint.Value
			} else {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
		}
	})
}

// PlanSocketAnnotation records the runtime's socket on the Node, for releases that look for it there.
func PlanSocketAnnotation(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Gate(release.NodeLocalCRISocket) {
		return nil, nil
	}
	return editNode(ctx, v, spec, "annotate it with the runtime's socket", func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, render.AnnotationCRISocket, spec.Node.CRISocket)
	})
}

// editNode follows a step that waits for the Node, so only a dry run finds none.
func editNode(ctx context.Context, v plan.View, spec *config.Spec, purpose string, edit func(*corev1.Node)) ([]plan.Change, error) {
	path := kube.Nodes.Named(spec.Node.Name)
	node, err := v.Object(ctx, string(path))
	if err == nil && node == nil {
		v.Notef("once the Node %s is registered: %s", spec.Node.Name, purpose)
	}
	if err != nil || node == nil {
		return nil, err
	}
	return kube.Edit(ctx, v, path, edit)
}

// CloudProvider is a kubelet flag. A node that joins without it is never tainted for, or initialised by, the cloud's controller.
const CloudProvider = "cloud-provider"

// offerForInheritance notes the first node's cloud provider in slipway's ConfigMap, which is among objects.
func offerForInheritance(spec *config.Spec, objects []runtime.Object) {
	provider, _ := config.ArgValue(spec.Node.KubeletExtraArgs, CloudProvider)
	for _, object := range objects {
		if configMap, ok := object.(*corev1.ConfigMap); ok && provider != "" {
			configMap.Data[CloudProvider] = provider
		}
	}
}
