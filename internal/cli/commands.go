package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/ui"
)

// Commands returns the tree of commands, for describing it. To execute one, use Run.
func Commands() *cobra.Command {
	a := &app{name: "slipway", ui: ui.New(strings.NewReader(""), io.Discard, io.Discard)}
	root := a.rootCommand()
	root.InitDefaultCompletionCmd()
	return root
}
