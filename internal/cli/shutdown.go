package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/shutdown"
	"slipway/internal/host"
	"slipway/internal/node"
)

func (a *app) stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop -f FILE",
		Short: "Stop a whole cluster, so that its hosts can be switched off",
		Long: "Back the cluster up, stop its workloads, then its API servers, and etcd last. No pod and no volume is deleted.\n" +
			"The hosts stay stopped when they boot, until `" + a.name + " start`. After an interruption, the same command carries on.",
	}
	return a.onWholeCluster(cmd, shutdown.Stop, "The cluster is stopped already.",
		"The cluster is stopped, and its hosts can be switched off. `"+a.name+" start` with the same file starts it.")
}

func (a *app) startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start -f FILE",
		Short: "Start a cluster that was stopped",
		Long: "Renew the certificates that have expired, start etcd and the control planes, then the workers, and wait until all works as it did.\n" +
			"After an interruption, the same command carries on.",
	}
	return a.onWholeCluster(cmd, shutdown.Start, "The cluster runs, and no host is stopped.", "The cluster runs again.")
}

// onWholeCluster completes a command. idle and done are its last words when it had nothing to do, and when it has done it.
func (a *app) onWholeCluster(cmd *cobra.Command, verb func(context.Context, *config.File, engine.Options) (engine.Result, error), idle, done string) *cobra.Command {
	var f changeFlags
	f.declarePlanning(cmd.Flags(), "The fleet's file")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.useOutput(f.output); err != nil {
			return err
		}
		file, err := a.loadFleet(f.file)
		if err != nil {
			return err
		}
		display := a.ui.Hosts()
		result, err := verb(cmd.Context(), file, a.planning(display, &f))
		display.Clear()
		switch {
		case err != nil:
			return err
		case a.ui.JSON:
			return a.ui.Result(result)
		case len(result.Steps) == 0:
			a.ui.Printf("%s\n", idle)
		case result.Applied:
			a.ui.Printf("\n%s\n", done)
		}
		return nil
	}
	return cmd
}

func (a *app) destroyCommand() *cobra.Command {
	var (
		f    changeFlags
		goal shutdown.Destroy
		keys backup.Keys
	)
	cmd := &cobra.Command{
		Use:   "destroy -f FILE",
		Short: "Take a whole cluster down for good",
		Long: "Fetch a last backup, stop the cluster, and delete its data, keys, safety copies, packet rules and links on every host.\n" +
			"The backup store stays as it is. You must type or pass the cluster's identity, which the plan shows; --yes does not replace that.\n" +
			"After an interruption, the same command carries on.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := a.useOutput(f.output); err != nil {
				return err
			}
			for _, flag := range []string{"cluster-id", "backup-dir"} {
				if value, _ := cmd.Flags().GetString(flag); cmd.Flags().Changed(flag) && strings.TrimSpace(value) == "" { // it is declared below
					return finding.Errorf("", "--%s is empty", flag).Next("give it a value, or leave it out")
				}
			}
			if goal.Backup.Recipients, err = keys.ForWriting(); err != nil {
				return err
			}
			return a.destroy(cmd.Context(), f, goal)
		},
	}
	flags := cmd.Flags()
	f.declarePlanning(flags, "The fleet's file")
	flags.StringVar(&goal.ClusterID, "cluster-id", "", "The cluster's identity, which is the UID of its namespace kube-system")
	flags.StringVar(&goal.Backup.Folder, "backup-dir", "", "The folder on this machine for the last backup; by default that of the fleet's file")
	flags.StringArrayVarP(&keys.Recipients, "recipient", "r", nil, "Encrypt the last backup to this age or SSH public key, and not to those of the Settings; may be repeated")
	flags.BoolVar(&goal.Backup.None, "no-backup", false, "Fetch no last backup")
	cmd.MarkFlagsMutuallyExclusive("no-backup", "backup-dir")
	cmd.MarkFlagsMutuallyExclusive("no-backup", "recipient")
	return cmd
}

func (a *app) destroy(ctx context.Context, f changeFlags, goal shutdown.Destroy) error {
	file, err := a.loadFleet(f.file)
	if err != nil {
		return err
	}
	f.yes = f.yes || goal.ClusterID == "" // typing the identity is the answer
	goal.Ask = func(id string) string {
		return a.ui.Ask("This destroys the cluster " + id + " for good. To go on, type that identity:")
	}
	display := a.ui.Hosts()
	result, err := goal.Run(ctx, file, a.planning(display, &f))
	display.Clear()
	switch {
	case err != nil:
		return err
	case a.ui.JSON:
		return a.ui.Result(result)
	case len(result.Steps) == 0:
		a.ui.Printf("No host of the file is in a cluster, so there is nothing to destroy.\n")
	case result.Applied && result.Backup == "":
		a.ui.Printf("\nThe cluster %s is destroyed.\n", result.ClusterID)
	case result.Applied:
		a.ui.Printf("\nThe cluster %s is destroyed. Its last backup is %s.\n", result.ClusterID, result.Backup)
	}
	return nil
}

// restsWhileDown is for a timer. It says why there is nothing to do, and does not fail: the unit would still count as failed after the start.
func (a *app) restsWhileDown() bool {
	down := condition.Report(node.TakenDown(host.Layout())...)
	a.ui.Findings(down.Ignoring([]string{"all"})...)
	return len(down) > 0
}
