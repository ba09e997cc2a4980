package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	fleetapply "slipway/internal/fleet/apply"
	"slipway/internal/fleet/rotate"
	"slipway/internal/rotation"
)

const allKeys = "all"

func (a *app) rotateCommand() *cobra.Command {
	var (
		f    changeFlags
		goal rotate.Goal
	)
	keys := append(strings.Fields(rotation.Names(rotation.Subjects())), allKeys)
	cmd := &cobra.Command{
		Use:   "rotate " + strings.Join(keys, "|"),
		Short: "Replace a CA or a key while the cluster runs",
		Long: "Back the cluster up, and then replace keys in three stages: every node accepts the new ones, then uses them, then refuses the old.\n" +
			"Each stage is proved on every node before the next. After an interruption, the same command carries on.",
		ValidArgs: keys,
		Args:      cobra.MatchAll(cobra.MinimumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.fleetOrThisMachine(&f)
			if err != nil {
				return err
			}
			goal.WhereItCan = slices.Contains(args, allKeys)
			goal.Subjects = slices.DeleteFunc(rotation.Subjects(), func(s rotation.Subject) bool { return !goal.WhereItCan && !slices.Contains(args, string(s)) })
			display := a.ui.Hosts()
			result, err := goal.Run(cmd.Context(), file, a.planning(display, &f))
			display.Clear()
			if err != nil {
				return err
			}
			return a.printRotated(goal, result)
		},
	}
	flags := cmd.Flags()
	f.declarePlanning(flags, "The fleet's file; without one, this machine must be the only node that the keys concern")
	flags.BoolVar(&goal.KeepOld, "keep-old", false, "Stop before the old keys are refused; the same command without this flag finishes")
	flags.BoolVar(&goal.Undo, "undo", false, "Take back a rotation that has not begun to drop the old keys")
	cmd.MarkFlagsMutuallyExclusive("keep-old", "undo")
	return cmd
}

// printRotated names the keys that were rotated, which may be fewer than all that were asked for.
func (a *app) printRotated(goal rotate.Goal, result rotate.Result) error {
	keys := rotation.Names(result.Keys)
	switch {
	case a.ui.JSON:
		return a.ui.Result(result)
	case !result.Applied:
		return nil
	case goal.Undo:
		a.ui.Printf("\nTaken back: %s. The cluster has its old keys again, and refuses the new ones.\n", keys)
	case goal.KeepOld:
		a.ui.Printf("\nSwitched: %s. The cluster uses the new keys, and still accepts the old.\n"+
			"Finish with the same command without --keep-old, or go back with --undo.\n", keys)
	default:
		a.ui.Printf("\nRotated: %s. The cluster uses the new keys, and refuses the old.\n"+
			"Take a new backup, and delete the older ones once you need them no more.\n", keys)
	}
	if slices.Contains(result.Keys, rotation.CA) {
		a.ui.Printf("Copies of admin.conf, users' kubeconfigs and printed join commands must be made anew.\n")
	}
	revokes := slices.Contains(result.Keys, rotation.CA) || slices.Contains(result.Keys, rotation.ServiceAccount)
	if revokes && !goal.Undo && !goal.KeepOld {
		a.ui.Printf("Every bootstrap token is deleted. `slipway token create --print-join-command` makes another.\n")
	}
	if result.Kubeconfig != "" {
		a.ui.Printf("Its administrator's kubeconfig is %s.\n", result.Kubeconfig)
	}
	return nil
}

// secure follows an apply on a control plane with the stages that its Settings need.
func (a *app) secure(ctx context.Context, f *changeFlags) error {
	display := a.ui.Hosts()
	defer display.Clear()
	_, err := fleetapply.Secure(ctx, a.planning(display, f))
	return err
}
