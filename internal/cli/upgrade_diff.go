package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/op/upgrade"
)

func (a *app) upgradeDiffCommand() *cobra.Command {
	var (
		f     upgradeFlags
		lines int
	)
	cmd := &cobra.Command{
		Use:   "diff [VERSION]",
		Short: "Show what an upgrade would change in this node's manifests",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := a.loadUpgradeConfig(&f)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("context-lines") {
				lines = cmp.Or(settings.Diff.DiffContextLines, lines)
			}
			if lines < 0 {
				return finding.Errorf("", "a diff cannot have %d lines of context", lines).Next("use 0 or more")
			}
			diff, err := upgrade.Diff(cmd.Context(), a.upgradeOptions(cmd, &f, config.UpgradeApplyConfiguration{
				KubernetesVersion: cmp.Or(settings.Diff.KubernetesVersion, os.Getenv(config.KubeadmVersionEnv)),
				Patches:           settings.Apply.Patches, EtcdUpgrade: settings.Apply.EtcdUpgrade,
			}, settings.Timeouts, args), lines)
			a.ui.Printf("%s", diff)
			return err
		},
	}
	cmd.Flags().AddFlagSet(f.only("config kubeconfig patches"))
	cmd.Flags().IntVarP(&lines, "context-lines", "c", 3, "How many unchanged lines to show around each change")
	return cmd
}
