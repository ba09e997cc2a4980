package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/recovery"
	fleetstatus "slipway/internal/fleet/status"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/op/members"
)

func (a *app) etcdStatusCommand() *cobra.Command {
	var (
		format *outputFormat
		target fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each member's role, version, size, quota and alarms",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := a.etcdStatus(cmd.Context(), target)
			if err != nil {
				return err
			} else if !format.text() {
				return a.printObject(format, status)
			}
			rows := []string{"NAME\tROLE\tSTATE\tVERSION\tSIZE\tIN USE\tQUOTA"}
			for _, m := range status.Members {
				role, state := roleAndState(m)
				cells := []string{m.Label(), role, state, cmp.Or(m.Version, "-"), "-", "-", "-"}
				for i, bytes := range []int64{m.DBBytes, m.UsedBytes, m.QuotaBytes} {
					if bytes > 0 {
						cells[4+i] = etcd.MiB(bytes)
					}
				}
				rows = append(rows, strings.Join(cells, "\t"))
			}
			a.ui.Printf("%s", alignColumns(rows))
			a.ui.Findings(status.Findings...)
			return nil
		},
	}
	format = addOutputFlags(cmd)
	target.declare(cmd.Flags(), onAControlPlane)
	return cmd
}

func (a *app) etcdStatus(ctx context.Context, target fleetFlags) (members.Status, error) {
	if target.file != "" {
		return onFleet(ctx, a, target, fleetstatus.Etcd)
	}
	cluster, err := members.Open(ctx, a.name)
	if err != nil {
		return members.Status{}, err
	}
	return cluster.Status(ctx), nil
}

func (a *app) etcdDefragCommand() *cobra.Command {
	var (
		dryRun bool
		target fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "defrag",
		Short: "Give etcd its unused room back, and have a full one take writes again",
		Long: "Drop etcd's history, defragment one member at a time with the leader last, lift the NOSPACE alarm, and prove a write.\n" +
			"A member answers nobody while it is defragmented. Room on the disk is checked on this node, or with -f on every member's host.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if target.file != "" {
				return a.onControlPlanes(target, func(file *config.File, options engine.Options) error {
					options.DryRun = dryRun
					return upkeep.Defragment(cmd.Context(), file, options)
				})
			}
			cluster, err := members.Open(cmd.Context(), a.name)
			if err != nil {
				return err
			} else if !dryRun {
				return a.defragment(cmd.Context(), cluster)
			}
			if err = cluster.CanDefragment(); err == nil {
				a.ui.Progress("etcd", "this node's disk has room for a defragmentation")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Only check the room on the disk")
	cmd.Flags().BoolP("yes", "y", false, "Do not ask, which this command never does")
	target.declare(cmd.Flags(), onAControlPlane)
	return cmd
}

func (a *app) defragment(ctx context.Context, cluster members.Cluster) error {
	warnings, err := cluster.Defragment(ctx, func(text string) { a.ui.Progress("etcd", text) })
	a.ui.Findings(warnings...)
	return err
}

func (a *app) etcdRecoverCommand() *cobra.Command {
	var f changeFlags
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Make a surviving member the cluster again, after a lost quorum",
		Long: "Back this member's data up, and make it an etcd of one member with every write that it had committed. It is refused while other members answer.\n" +
			"With -f, the survivor that is furthest ahead is chosen, and the other control planes or etcd hosts that answer join again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := a.fleetOrThisMachine(&f)
			if err != nil {
				return err
			}
			display := a.ui.Hosts()
			result, err := recovery.Run(cmd.Context(), file, a.planning(display, &f))
			display.Clear()
			if err != nil {
				return err
			}
			return a.printRecovery(result)
		},
	}
	f.declarePlanning(cmd.Flags(), "The fleet's file; without one, this machine is the survivor")
	return cmd
}

func (a *app) printRecovery(result recovery.Result) error {
	if a.ui.JSON {
		return a.ui.Result(result)
	}
	if !result.Applied {
		return nil
	}
	if result.KeepEtcd != "" {
		a.ui.Printf("\netcd works again, but no control plane of its cluster answers. On a blank one, run `%s restore --keep-etcd %s BACKUP`.\n", a.name, result.KeepEtcd)
	} else {
		a.ui.Printf("\nThe cluster works again. A lost host must be reset before it comes back: its old etcd is a stranger now.\n")
	}
	if len(result.Lost) > 0 {
		a.ui.Printf("Left out, since they do not answer: %s. Mark them `state: absent`, or replace them.\n", strings.Join(result.Lost, ", "))
	}
	if len(result.Waiting) > 0 {
		a.ui.Printf("Not joined yet: %s. Run `%s apply` once that is possible.\n", strings.Join(result.Waiting, ", "), a.name)
	}
	return nil
}
