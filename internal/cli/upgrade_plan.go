package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/node/edits"
	"slipway/internal/op/upgrade"
)

func (a *app) upgradePlanCommand() *cobra.Command {
	var f upgradeFlags
	cmd := &cobra.Command{
		Use:   "plan [VERSION]",
		Short: "Show what an upgrade would change, and what stands in its way",
		Long: "Show what an upgrade would change, and name with its fix whatever would stop it or suffer from it.\n" +
			"It runs on a control plane, changes nothing, and needs no network. The status is 1 when `upgrade apply` would stop.",
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().AddFlagSet(f.only("config kubeconfig ignore-preflight-errors etcd-upgrade print-config patches " +
		"allow-release-candidate-upgrades allow-experimental-upgrades " + edits.DiscardFlag))
	format := addOutputFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		settings, err := a.loadUpgradeConfig(&f)
		if err != nil {
			return err
		}
		if !format.text() {
			f.output = format.spec
		}
		a.warnOfExpiry()
		p := settings.Plan
		result, err := upgrade.Plan(cmd.Context(), a.upgradeOptions(cmd, &f, config.UpgradeApplyConfiguration{
			KubernetesVersion: p.KubernetesVersion, AllowExperimentalUpgrades: p.AllowExperimentalUpgrades, AllowRCUpgrades: p.AllowRCUpgrades,
			EtcdUpgrade: p.EtcdUpgrade, IgnorePreflightErrors: p.IgnorePreflightErrors, PrintConfig: p.PrintConfig, Patches: settings.Apply.Patches,
		}, settings.Timeouts, args))
		if err != nil {
			return err
		}
		findings := result.Findings
		if a.asKubeadm() { // its callers may decode strictly
			result.Findings = nil
		}
		if format.text() {
			a.printUpgradePlan(result, findings.Err() == nil)
		} else if err := a.printObject(format, struct {
			metav1.TypeMeta `json:",inline"`
			upgrade.Outlook
		}{metav1.TypeMeta{APIVersion: outputAPIVersion, Kind: "UpgradePlan"}, result}); err != nil {
			return err
		}
		return a.judge(findings)
	}
	return cmd
}

func (a *app) printUpgradePlan(plan upgrade.Outlook, unblocked bool) {
	a.ui.Printf("The cluster is at %s.\n", plan.Current)
	if len(plan.Upgrades) == 0 {
		a.ui.Printf("No newer release is known. To look ahead to one, name it: %s upgrade plan VERSION\n", a.name)
		return
	}
	for _, target := range plan.Upgrades {
		rows := []string{"COMPONENT\tNODE\tCURRENT\tTARGET"}
		for _, c := range target.Components {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", c.Name, c.NodeName, c.CurrentVersion, c.NewVersion))
		}
		a.ui.Printf("\nTo %s (%s):\n%s", target.Version, target.Description, alignColumns(rows))
	}
	a.ui.Printf("\nThe kubelets are yours to upgrade, each after its node.\n")
	if plan.Restarts != "" {
		a.ui.Printf("On this node, %s.\n", plan.Restarts)
	}
	lead := "To upgrade"
	if !unblocked {
		lead = "Once the errors below are mended"
	}
	a.ui.Printf("%s:\n\n\t%s upgrade apply %s\n\n", lead, a.name, plan.Upgrades[len(plan.Upgrades)-1].Version)
}
