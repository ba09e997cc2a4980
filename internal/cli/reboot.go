package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/finding"
	"slipway/internal/fleet/reboot"
)

func (a *app) rebootCommand() *cobra.Command {
	var (
		f    changeFlags
		goal reboot.Goal
	)
	cmd := &cobra.Command{
		Use:   "reboot -f FILE",
		Short: "Patch and reboot a fleet's hosts, in turns",
		Long: "Drain each host, run a command there, reboot it, and put it back in service once it is Ready with a new boot ID.\n" +
			"Control planes go one at a time, and only while etcd has a member to spare. After an interruption, the same command carries on.",
		Example: "  " + a.name + " reboot -f fleet.yaml --run 'apt-get update && apt-get -y --with-new-pkgs upgrade' --if-required",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.useOutput(f.output); err != nil {
				return err
			}
			if cmd.Flags().Changed("run") && strings.TrimSpace(goal.Command) == "" {
				return finding.Errorf("", "--run has no command").Next("give it one, or leave it out")
			}
			file, err := a.loadFleet(f.file)
			if err != nil {
				return err
			}
			display := a.ui.Hosts()
			result, err := goal.Run(cmd.Context(), file, a.planning(display, &f))
			switch display.Clear(); {
			case err != nil:
				return err
			case a.ui.JSON:
				return a.ui.Result(result)
			case len(result.Steps) == 0:
				a.ui.Printf("No host needs a reboot.\n")
			case result.Applied:
				a.ui.Printf("\nEach host has had its turn, and is back in service.\n")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	f.declarePlanning(flags, "The fleet's file")
	f.choiceFlags.declare(flags)
	flags.StringVar(&goal.Command, "run", "", "A shell command to run as root on each host, after its drain and before its reboot")
	flags.BoolVar(&goal.IfRequired, "if-required", false, "Reboot only the hosts whose packages ask for it")
	return cmd
}
