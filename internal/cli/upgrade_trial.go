package cli

import (
	"github.com/spf13/cobra"

	"slipway/internal/node/edits"
	"slipway/internal/op/upgrade"
)

const trialProves = "A trial proves the new programs. It does not prove their new defaults, features and APIs, or the new etcd, addons and kubelets.\n"

func (a *app) endTrialCommand(move upgrade.Trial) *cobra.Command {
	f := upgradeFlags{trial: move}
	cmd := &cobra.Command{
		Use:   string(move),
		Short: "Take a reversible upgrade back",
		Long:  "Put the old control plane's programs back on this node. Every write made meanwhile stays. Then run it on each other control plane.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.runUpgrade(cmd, &f, true, "", nil) },
	}
	flags := upgradeEverywhere + " yes output timings ignore-preflight-errors " + edits.DiscardFlag
	if move == upgrade.Finalize {
		cmd.Short = "Finish a reversible upgrade"
		cmd.Long = "End the emulation on this node, and upgrade what the trial held back. After this there is no way back but a restore.\n" +
			"Then run `upgrade node` on each other node, as after any upgrade."
		flags += " etcd-upgrade certificate-renewal rehearse"
	}
	cmd.Flags().AddFlagSet(f.only(flags))
	return cmd
}

func (a *app) printTrial(result upgrade.Result, first bool) {
	if result.Trial == "" {
		a.ui.Printf("\nSUCCESS! The control plane of %s runs %s again.\n", result.Node, result.Version)
		a.ui.Printf("Run `%s upgrade revert` on each control plane that is still on trial, one at a time.\n", a.name)
		return
	}
	a.ui.Printf("\nSUCCESS! The control plane of %s runs %s on trial, emulating %s.\n%s", result.Node, result.Trial, result.Version, trialProves)
	if first {
		a.ui.Printf("Run `%s upgrade node` on each other control plane, one at a time. Leave the kubelets as they are.\n", a.name)
	}
	a.ui.Printf("End the trial with `%s upgrade finalize` or `%[1]s upgrade revert`.\n", a.name)
}
