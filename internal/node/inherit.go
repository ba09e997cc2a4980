package node

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// A node that joins without this flag is never tainted for, or initialised by, the cloud's controller.
const cloudProvider = "cloud-provider"

// offerForInheritance notes the first node's cloud provider in slipway's ConfigMap, which is among objects.
func offerForInheritance(spec *config.Spec, objects []runtime.Object) {
	provider, _ := config.ArgValue(spec.Node.KubeletExtraArgs, cloudProvider)
	for _, object := range objects {
		if configMap, ok := object.(*corev1.ConfigMap); ok && provider != "" {
			configMap.Data[cloudProvider] = provider
		}
	}
}

// inheritKubeletArgs settles which of the cluster's kubelet flags a joining node takes, and says so.
// A config file is taken as all that its author wants, beyond the flags declared for the whole cluster.
func inheritKubeletArgs(ctx context.Context, v plan.View, spec *config.Spec, client *kube.Client, options JoinOptions) error {
	if options.NoClusterKubeletArgs {
		spec.Settings.ClusterKubeletArgs = nil
		return nil
	}
	lacks := func(args []config.Arg, name string) bool {
		_, set := config.ArgValue(args, name)
		return !set
	}
	inherited := slices.DeleteFunc(slices.Clone(spec.Settings.ClusterKubeletArgs), func(arg config.Arg) bool {
		return !lacks(spec.Node.KubeletExtraArgs, arg.Name)
	})
	if !options.FromFile && lacks(inherited, cloudProvider) {
		provider, err := storedValue(ctx, client, render.SlipwayConfigName, cloudProvider, true)
		if err != nil {
			return err
		}
		if provider != "" {
			arg := config.Arg{Name: cloudProvider, Value: provider}
			inherited, spec.Node.KubeletExtraArgs = append(inherited, arg), append(slices.Clone(spec.Node.KubeletExtraArgs), arg)
		}
	}
	for _, arg := range inherited {
		v.Notef("the kubelet inherits --%s=%s from the cluster; --no-cluster-kubelet-args opts out", arg.Name, arg.Value)
	}
	return nil
}
