package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/host"
	"slipway/internal/node"
)

func (a *app) abandonCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "abandon",
		Short: "Give up an operation that stopped half way on this node",
		Long: "Give up an unfinished init, join, apply, upgrade, restore or renewal, so that another may start. The node stays as it is.\n" +
			"The operation can then no longer be carried on or rolled back; its journal, with the old contents, is kept under another name.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(a.useOutput(output), host.Privileged().Err()); err != nil {
				return err
			}
			all, err := node.Abandon(cmd.Context(), host.Layout())
			switch {
			case err != nil:
				return err
			case a.ui.JSON:
				return a.ui.Result(all)
			case len(all) == 0:
				a.ui.Printf("Nothing is unfinished on this node.\n")
			}
			for _, one := range all {
				a.ui.Printf("The %s is given up, and its journal is now %s.\n", one.Operation, one.Journal)
				if len(one.Changed) > 0 {
					a.ui.Printf("These stay as it left them, and `%s diff` shows how they differ from the stored config:\n  %s\n", a.name, strings.Join(one.Changed, "\n  "))
				}
			}
			return nil
		},
	}
	declareEventOutput(cmd.Flags(), &output)
	return cmd
}
