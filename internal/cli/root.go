// Package cli turns flags into calls on the packages below it, and their results into output.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/finding"
	"slipway/internal/ui"
)

// app is what every command shares.
type app struct {
	// name is "kubeadm" when the binary was started under that name, else "slipway".
	name  string
	ui    *ui.Printer
	stdin io.Reader
	// commandLine has the arguments after the name.
	commandLine []string
	// command is the one that runs, such as "etcd defrag", and files are the values of its -f.
	command      string
	files        []string
	sudoPassword string
}

func (a *app) asKubeadm() bool { return a.name == "kubeadm" }

// exitStatus ends the process with a status that is the command's answer, and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

const failureStatusKey = "failureStatus"

// failsWith annotates a command to which status 1 is an answer. Any failure, even of its command line, gets this status.
func failsWith(status int) map[string]string {
	return map[string]string{failureStatusKey: strconv.Itoa(status)}
}

// Run executes one command line, args[0] included, and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{name: "slipway", ui: ui.New(stdin, stdout, stderr), stdin: stdin, commandLine: args[1:]}
	a.ui.Interrupted = ctx.Done()
	if strings.TrimSuffix(strings.ToLower(filepath.Base(args[0])), ".exe") == "kubeadm" {
		a.name = "kubeadm"
	}
	root := a.rootCommand()
	root.SetArgs(a.commandLine)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if lost := a.ui.Lost(); lost != nil && err == nil {
		err = finding.Errorf("", "the command did its work, but its output could not be written").Quoting(lost.Error())
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	a.ui.Findings(finding.From(err)...)
	if status, err := strconv.Atoi(cmd.Annotations[failureStatusKey]); err == nil {
		return status
	}
	return 1
}

func (a *app) rootCommand() *cobra.Command {
	root := group(a.name, "Turn machines into a Kubernetes cluster")
	root.SilenceErrors, root.SilenceUsage = true, true
	a.declareGlobalFlags(root)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return finding.Errorf("", "%v", err).Next("see `%s --help`", cmd.CommandPath())
	})

	root.AddCommand(
		a.initCommand(),
		a.tokenCommand(),
		a.certsCommand(),
		a.kubeconfigCommand(),
		a.joinCommand(),
		a.resetCommand(),
		a.upgradeCommand(),
		a.configCommand(),
		a.versionCommand(),
		a.applyCommand(),
		a.diffCommand(),
		a.abandonCommand(),
		a.adoptCommand(),
		a.statusCommand(),
		a.historyCommand(),
		a.rebootCommand(),
		a.stopCommand(),
		a.startCommand(),
		a.destroyCommand(),
		a.rotateCommand(),
		a.approverCommand(),
		a.virtualIPCommand(),
		a.scheduledBackupCommand(),
		a.metricsCommand(),
		a.backupCommand(),
		a.restoreCommand(),
		a.rehearseCommand(),
		a.doctorCommand(),
		a.verifyCommand(),
		a.fleetTaskCommand(),
		unpackCommand(),
		a.etcdCommand(),
		a.balancerCommand(),
		a.bundleCommand(),
		a.installCommand(),
		a.sandboxCommand(),
	)
	return root
}

// group is a command that only holds others. A misspelt subcommand is an error.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        use,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			unknown := finding.Errorf("", "%s has no command %q", cmd.CommandPath(), args[0])
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return unknown.Next("did you mean %q?", near[0])
			}
			return unknown.Next("see `%s --help`", cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// Commands returns the tree of commands, for describing it. To execute one, use Run.
func Commands() *cobra.Command {
	a := &app{name: "slipway", ui: ui.New(strings.NewReader(""), io.Discard, io.Discard)}
	root := a.rootCommand()
	root.InitDefaultCompletionCmd()
	return root
}
