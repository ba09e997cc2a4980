package join

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// inheritKubeletArgs settles which of the cluster's kubelet flags a joining node takes, and says so.
// A config file is taken as all that its author wants, beyond the flags declared for the whole cluster.
func inheritKubeletArgs(ctx context.Context, v plan.View, spec *config.Spec, client *kube.Client, options Options) error {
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
	if !options.FromFile && lacks(inherited, objects.CloudProvider) {
		provider, err := node.StoredValue(ctx, client, render.SlipwayConfigName, objects.CloudProvider, true)
		if err != nil {
			return err
		}
		if provider != "" {
			arg := config.Arg{Name: objects.CloudProvider, Value: provider}
			inherited, spec.Node.KubeletExtraArgs = append(inherited, arg), append(slices.Clone(spec.Node.KubeletExtraArgs), arg)
		}
	}
	for _, arg := range inherited {
		v.Notef("the kubelet inherits --%s=%s from the cluster; --no-cluster-kubelet-args opts out", arg.Name, arg.Value)
	}
	return nil
}
