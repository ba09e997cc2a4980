//go:build !linux

package cli

import (
	"github.com/spf13/cobra"

	"slipway/internal/finding"
)

func (a *app) sandboxCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "sandbox",
		Short:              "Try slipway on hosts inside this machine (Linux only)",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return finding.Errorf("", "the sandbox works only on Linux, whose namespaces its hosts are made of").
				Next("run it in a Linux virtual machine")
		},
	}
}
