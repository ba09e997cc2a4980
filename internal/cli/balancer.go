package cli

import (
	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/op/balance"
	"slipway/internal/render"
)

func (a *app) balancerCommand() *cobra.Command {
	options := balance.Options{Options: node.Options{Program: a.name}}
	var backends, output string
	set := &cobra.Command{
		Use:   "set",
		Short: "Give this node's load balancer its list of API servers",
		Long: `Write this node's HAProxy pod, and wait until it listens. It is for clusters whose
controlPlaneEndpoint is ` + config.BalancerEndpoint + `. Run it on each node after a control plane has come or gone.`,
		Example: "  slipway balancer set\n  slipway balancer set --store --backends 192.0.2.10:6443,192.0.2.11:6443",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := a.useOutput(output); err != nil {
				return err
			}
			if cmd.Flags().Changed("backends") {
				if options.Backends, err = render.ParseBackends(backends); err != nil {
					return finding.Errorf("", "--backends: %v", err).Next("write a list such as 192.0.2.10:6443,192.0.2.11:6443")
				}
			}
			if options.Image != "" && !config.IsImageName(options.Image) {
				return finding.Errorf("", "--image %q is not an image's name", options.Image).Next("write one such as %s", config.DefaultBalancerImage)
			}
			options.Report = a.reporter(options.DryRun)
			result, err := balance.Run(cmd.Context(), options)
			return a.finishChange(result, result.Changed, options.DryRun, err)
		},
	}
	flags := set.Flags()
	flags.StringVar(&backends, "backends", "", "The API servers, as IP:PORT,... (default: the list that the cluster stores)")
	flags.StringVar(&options.Image, "image", "", "The HAProxy image (default: the one that this node runs, or else the cluster's)")
	flags.BoolVar(&options.Store, "store", false, "On a control plane, make --backends the cluster's list too")
	declareDryRun(flags, &options.DryRun)
	declareEventOutput(flags, &output)
	return group("balancer", "Manage the load balancer through which this node reaches the API", set)
}
