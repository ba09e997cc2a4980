package cli

import (
	"github.com/spf13/cobra"

	"slipway/internal/node/edits"
	"slipway/internal/op/upgrade"
)

func (a *app) upgradeEtcdPatchCommand() *cobra.Command {
	var f upgradeFlags
	cmd := &cobra.Command{
		Use:   "etcd-patch",
		Short: "Take this node's etcd to the last stop before its next minor",
		Long: "Take this node's etcd to the patch release that etcd's upgrade guide asks for before the next minor. The API server restarts with it.\n" +
			"`upgrade apply` does this for its own member, and names the other control planes on which to run it first.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runEtcdPatch(cmd, &f) },
	}
	cmd.Flags().AddFlagSet(f.only("dry-run kubeconfig output timings ignore-preflight-errors " + edits.DiscardFlag))
	return cmd
}

func (a *app) runEtcdPatch(cmd *cobra.Command, f *upgradeFlags) error {
	if err := a.useOutput(f.output); err != nil {
		return err
	}
	defaults, err := a.loadUpgradeConfig(f)
	if err != nil {
		return err
	}
	options := a.upgradeOptions(cmd, f, defaults.Apply, defaults.Timeouts, nil)
	if options.Options, err = a.options(cmd, &f.runFlags, nil, "", false, nil); err != nil {
		return err
	}
	defer a.printTimings(&f.runFlags)
	result, err := upgrade.EtcdPatch(cmd.Context(), options)
	switch {
	case err != nil:
		return err
	case options.DryRun:
		return a.finishDryRun(result)
	case a.ui.JSON:
		return a.ui.Result(result)
	}
	a.ui.Printf("etcd on %s runs %s, from which it may go to its next minor.\n", result.Node, result.Version)
	return nil
}
