package cli

import (
	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/node"
	"slipway/internal/op/save"
)

func (a *app) backupResumeCommand() *cobra.Command {
	var target fleetFlags
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "Say that this restored cluster is the real one, so that its scheduled backups go on",
		Long: "After a restore, the cluster writes and deletes nothing in its store of backups, since it may be only a drill.\n" +
			"This ends that pause and starts a backup. From then on the cluster also deletes old backups there. Never run it on a drill.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if target.file == "" {
				return save.Resume(cmd.Context(), node.Options{Program: a.name, Report: a.reporter(false)})
			}
			return a.onControlPlanes(target, func(file *config.File, options engine.Options) error {
				return upkeep.ResumeBackups(cmd.Context(), file, options)
			})
		},
	}
	target.declare(cmd.Flags(), onAControlPlane)
	return cmd
}
