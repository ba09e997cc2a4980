package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/node"
	"slipway/internal/node/timer"
	"slipway/internal/op/renew"
	"slipway/internal/pki"
)

type renewFlags struct {
	inventoryFlags
	renewal renew.Renewal
	ifDue   bool
}

func (a *app) renewCommand() *cobra.Command {
	command := func(use, short, only string) (*cobra.Command, *renewFlags) {
		f := &renewFlags{renewal: renew.Renewal{Only: only}}
		cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return a.renew(cmd, f) }}
		f.declare(cmd.Flags())
		return cmd, f
	}
	all, f := command("all", "Renew every certificate whose CA's key is on this node", "")
	all.Flags().BoolVar(&f.renewal.Restart, "restart", false, "Also restart what does not reload and check what is served; rescues a node whose certificates have expired")
	all.Flags().BoolVar(&f.renewal.ExtendCAs, "extend-cas", false, "With --restart: also sign the CAs again, with the same keys; one that has expired always is")
	all.Flags().StringVar(&f.renewal.Token, "token", "", "With --restart: a bootstrap token, with which a worker's kubelet replaces a certificate that has expired")
	all.Flags().BoolVar(&f.ifDue, "if-due", false, "Do nothing until a certificate has under a third of its life left, and then take turns with the other control planes")
	provable(all, func() timer.Needs { return a.renewalNeeds(all, f) })

	renew := group("renew", "Renew certificates, keeping their subjects and names", all)
	for _, r := range pki.Renewables("", "") {
		one, _ := command(r.Name, "Renew "+r.Purpose, r.Name)
		renew.AddCommand(one)
	}
	return renew
}

func (a *app) renew(cmd *cobra.Command, f *renewFlags) error {
	ctx, renewal := cmd.Context(), f.renewal
	switch {
	case !renewal.Restart && (renewal.ExtendCAs || renewal.Token != ""):
		return finding.Errorf("", "--extend-cas and --token take effect only through restarts").Next("add --restart")
	case renewal.Token != "" && !bootstraputil.IsValidBootstrapToken(renewal.Token):
		return finding.Errorf("", "the value of --token is not a bootstrap token").Next("run `%s token create` on a control plane", a.name)
	case f.target.file != "" && renewal.Token != "":
		return finding.Errorf("", "--token is for one worker, and -f is for a fleet's control planes").Next("run this on that worker, without -f")
	case f.target.file != "":
		task := agent.Renew{Paths: f.paths(cmd), Only: renewal.Only, Restart: renewal.Restart, ExtendCAs: renewal.ExtendCAs, IfDue: f.ifDue}
		return a.onControlPlanes(f.target, func(file *config.File, options engine.Options) error { return upkeep.Renew(ctx, file, options, task) })
	}
	if f.ifDue && a.restsWhileDown() {
		return nil
	}
	var err error
	if renewal.Inventory, err = a.inventory(cmd, &f.inventoryFlags); err != nil {
		return err
	}
	if f.ifDue {
		if due, err := renewal.Due(ctx, time.Now()); err != nil {
			return err
		} else if !due {
			a.ui.Progress("renew", "nothing is due")
			a.ui.Findings(renewal.ExpiryWarnings(a.name, time.Now())...)
			return nil
		}
		turn, err := timer.TakeTurn(ctx, f.kubeconfig, "renewal", func(text string) { a.ui.Progress("renew", text) })
		if err != nil {
			return err
		}
		defer turn.Release()
	}

	renewal.Options = node.Options{Program: a.name, Report: a.reporter(false)}
	renewed, err := renewal.Run(ctx)
	if err != nil {
		return err
	}
	for _, line := range renewal.Advice(renewed) {
		a.ui.Printf("%s\n", line)
	}
	a.ui.Findings(renewal.ExpiryWarnings(a.name, time.Now())...)
	return nil
}

func (a *app) autoRenewCommand() *cobra.Command {
	var f inventoryFlags
	options := node.Options{Program: a.name, Report: a.reporter(false)}
	enable := &cobra.Command{
		Use: "enable", Short: "Install a systemd timer that renews this node's certificates ahead of expiry", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.target.file != "" {
				return a.setFleetAutoRenewal(cmd.Context(), f.target, agent.SetAutoRenewal{Paths: f.paths(cmd), Enable: true})
			}
			inventory, err := a.inventory(cmd, &f)
			if err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			flags, err := f.paths(cmd).Flags()
			if err != nil {
				return err
			}
			return timer.AutoRenew{Inventory: inventory, Options: options, Program: program, Flags: flags}.Enable(cmd.Context())
		},
	}
	f.declare(enable.Flags())
	disable := &cobra.Command{
		Use: "disable", Short: "Remove the timer", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.target.file != "" {
				return a.setFleetAutoRenewal(cmd.Context(), f.target, agent.SetAutoRenewal{})
			}
			return timer.AutoRenew{Options: options}.Disable(cmd.Context())
		},
	}
	f.target.declare(disable.Flags(), "Do this on each control plane and etcd host of this file's Fleet")
	return group("auto-renew", "Renew this node's certificates on a timer", enable, disable)
}

func (a *app) setFleetAutoRenewal(ctx context.Context, target fleetFlags, task agent.SetAutoRenewal) error {
	return a.onControlPlanes(target, func(file *config.File, options engine.Options) error {
		return upkeep.SetAutoRenewal(ctx, file, options, task)
	})
}
