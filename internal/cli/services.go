package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"slipway/internal/approver"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/gauges"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
	"slipway/internal/op/members"
	"slipway/internal/op/save"
)

// provable gives a command that a unit runs the flag with which it only checks its needs.
func provable(cmd *cobra.Command, needs func() timer.Needs) *cobra.Command {
	var depth string
	cmd.Flags().StringVar(&depth, timer.ProveFlag, "", "Change nothing, and only check that the service could `start` or work")
	cmd.Flags().Lookup(timer.ProveFlag).Hidden = true
	work := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed(timer.ProveFlag) {
			return needs().Check(cmd.Context(), timer.Depth(depth))
		}
		return work(cmd, args)
	}
	return cmd
}

func (a *app) approverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: timer.ApproverCommand, Short: "Answer the kubelets' requests for serving certificates", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			approver.Run(cmd.Context(), a.name, func(text string) { a.ui.Progress("approver", text) })
			return nil
		},
	}
	return provable(cmd, func() timer.Needs {
		return timer.Needs{
			Reads: []string{host.Layout().Kubeconfig(layout.AdminConf)},
			Work:  func(ctx context.Context) error { return approver.Prove(ctx, a.name) },
		}
	})
}

func (a *app) virtualIPCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: virtualip.Command, Short: "Hold the Settings' virtual IP while it is this control plane's turn", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			virtualip.Serve(cmd.Context(), func(text string) { a.ui.Progress("virtual-ip", text) })
			return nil
		},
	}
	return provable(cmd, func() timer.Needs {
		l := host.Layout()
		return timer.Needs{Reads: []string{l.Kubeconfig(layout.AdminConf), virtualip.RecordPath(l)}, Work: virtualip.Prove}
	})
}

func (a *app) metricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: timer.MetricsCommand, Short: "Write this node's gauges into the Settings' metricsDirectory", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return gauges.Write(cmd.Context(), a.name) },
	}
	return provable(cmd, func() timer.Needs {
		record := timer.MetricsRecord(host.Layout())
		dir, _ := os.ReadFile(record) // the check reports it
		return timer.Needs{Reads: []string{record}, Writes: []string{string(dir)}, OnWorkers: true}
	})
}

func (a *app) scheduledBackupCommand() *cobra.Command {
	backup := func() save.Scheduled {
		return save.Scheduled{Options: node.Options{Program: a.name, Report: a.reporter(false)}, Defragment: a.defragmentIfWorthwhile}
	}
	cmd := &cobra.Command{
		Use: timer.BackupCommand, Short: "Take the backup that the Settings' schedule asks for, if it is due", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.restsWhileDown() {
				return nil
			}
			return backup().Run(cmd.Context())
		},
	}
	return provable(cmd, func() timer.Needs {
		l := host.Layout()
		return timer.Needs{Reads: []string{l.Kubeconfig(layout.AdminConf)}, Writes: []string{l.StateDir()}, Work: backup().Prove}
	})
}

func (a *app) defragmentIfWorthwhile(ctx context.Context) error {
	cluster, err := members.Open(ctx, a.name)
	if err != nil || !cluster.WorthDefragmenting(ctx) {
		return err
	}
	return a.defragment(ctx, cluster)
}

// renewalNeeds are those of `certs renew all` on a timer.
func (a *app) renewalNeeds(cmd *cobra.Command, f *renewFlags) timer.Needs {
	l := host.Layout()
	return timer.Needs{
		Writes: []string{l.StateDir(), l.KubernetesDir(), node.CertificatesDir(l)},
		Work: func(ctx context.Context) (err error) {
			renewal := f.renewal
			if renewal.Inventory, err = a.inventory(cmd, &f.inventoryFlags); err != nil {
				return err
			}
			_, err = renewal.Due(ctx, time.Now())
			return err
		},
	}
}
