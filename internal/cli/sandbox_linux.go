package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/sandbox"
	"slipway/internal/shell"
)

func (a *app) sandboxCommand() *cobra.Command {
	return group("sandbox", "Try slipway on hosts inside this machine",
		a.sandboxUp(), a.sandboxExec(), a.sandboxList(), a.sandboxKubeconfig(), a.sandboxStop(), a.sandboxStart(), a.sandboxDown())
}

// onSandbox completes a command that works on the sandbox that --name picks.
func (a *app) onSandbox(cmd *cobra.Command, run func(context.Context, *sandbox.Sandbox, []string) error) *cobra.Command {
	name := cmd.Flags().String("name", "default", "Name of the sandbox")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := sandbox.Named(bundle.DefaultCacheDir(), *name)
		if err != nil {
			return err
		}
		box.Progress = func(message string) { a.ui.Progress("sandbox", message) }
		defer box.Unlock()
		return run(cmd.Context(), box, args)
	}
	return cmd
}

func (a *app) sandboxUp() *cobra.Command {
	var shape sandbox.Shape
	cmd := &cobra.Command{Use: "up", Short: "Boot new hosts and make a cluster of them", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.IntVar(&shape.ControlPlanes, "control-planes", 1, "Number of control planes, named cp1, cp2 and so on")
	flags.IntVar(&shape.Workers, "workers", 1, "Number of workers, named w1, w2 and so on")
	flags.StringVar(&shape.Bundle.Version, "kubernetes-version", "", "Version of Kubernetes (default "+bundle.DefaultVersion+")")
	flags.StringVar(&shape.Bundle.Source, "source", "",
		"Where binaries and images come from: packages, upstream or an exported FILE.tar (default packages when micromamba is on PATH)")
	flags.StringVar((*string)(&shape.Bundle.PodNetwork), "pod-network", string(config.NoPodNetwork), "flannel, or none for the sandbox's own bridges and routes")
	flags.BoolVar(&shape.Bare, "bare", false, "Boot the hosts, and leave init and join to you")
	flags.BoolVar(&shape.Internet, "internet", false, "Let hosts and pods reach what this machine reaches (needs slirp4netns)")
	return a.onSandbox(cmd, func(ctx context.Context, box *sandbox.Sandbox, _ []string) error {
		shape.Bundle.Source = cmp.Or(shape.Bundle.Source, bundle.SandboxSource())
		if err := box.Up(ctx, shape); err != nil {
			return err
		}
		hosts, err := box.Hosts()
		if err != nil {
			return err
		}
		first := hosts[0]
		command := func(verb string) string {
			if !flags.Changed("name") {
				return shell.Quote(os.Args[0]) + " sandbox " + verb
			}
			return shell.Quote(os.Args[0]) + " sandbox " + verb + " --name " + box.Name
		}
		if shape.Bare {
			a.ui.Printf("\nStart a cluster:\n  %s %s slipway init --config cluster.yaml\n", command("exec"), first.Name)
		} else {
			nodes, err := first.Output(ctx, nil, sandbox.Kubectl("get", "nodes")...)
			if err != nil {
				return err
			}
			a.ui.Printf("\n%s\nUse the cluster, with this kubectl or your own:\n  export KUBECONFIG=%s\n  %s get pods -A\n",
				nodes, shell.Quote(box.KubeconfigFile()), shell.Quote(first.MachineKubectl()))
		}
		a.ui.Printf("Open a shell on a host:\n  %s %s\nRemove it all:\n  %s\n", command("exec"), first.Name, command("down"))
		return nil
	})
}

func (a *app) sandboxExec() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec HOST [COMMAND...]",
		Short: "Run a command on a host, or a shell when none is given",
		Args:  cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	return a.onSandbox(cmd, func(ctx context.Context, box *sandbox.Sandbox, args []string) error {
		host, err := box.Host(args[0])
		if err != nil {
			return err
		}
		if args = args[1:]; len(args) > 0 && args[0] == "--" {
			args = args[1:]
		}
		if len(args) == 0 {
			args = []string{"bash", "--login"}
		}
		program := sandbox.Command(context.WithoutCancel(ctx), args...)
		program.Stdin, program.Stdout, program.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		program.Env = append(program.Env, "TERM="+os.Getenv("TERM"))
		err = runPassingSignals(host, program)
		exit, failed := errors.AsType[*exec.ExitError](err)
		if !failed {
			return err
		}
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return exitStatus(128 + int(status.Signal()))
		}
		return exitStatus(exit.ExitCode())
	})
}

// runPassingSignals lets each signal reach the program exactly once, since a second one cuts slipway short.
func runPassingSignals(host *sandbox.Host, program *exec.Cmd) error {
	// A program that reads the terminal must share this process group, and so hears Ctrl-C by itself.
	input, isFile := program.Stdin.(*os.File)
	interactive := isFile && term.IsTerminal(int(input.Fd()))
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: !interactive}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	if err := host.Do(program.Start); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- program.Wait() }()
	for {
		select {
		case err := <-ended:
			return err
		case received := <-signals:
			if received != os.Interrupt || !interactive {
				_ = program.Process.Signal(received)
			}
		}
	}
}

func (a *app) sandboxList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show the hosts of every sandbox",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			boxes, err := sandbox.List(bundle.DefaultCacheDir())
			if err != nil {
				return err
			}
			rows := []string{"SANDBOX\tHOST\tSTATE\tIPV4\tIPV6"}
			for _, box := range boxes {
				hosts, err := box.Hosts()
				if err != nil {
					a.ui.Findings(finding.Warnf("", "%v", err))
				}
				if len(hosts) == 0 {
					rows = append(rows, box.Name+"\t-\t-\t-\t-")
				}
				for _, host := range hosts {
					state := "stopped"
					if host.Running() {
						state = "running"
					}
					rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s", box.Name, host.Name, state, host.IP(), host.IPv6()))
				}
			}
			a.ui.Printf("%s", alignColumns(rows))
			return nil
		},
	}
}

func (a *app) sandboxKubeconfig() *cobra.Command {
	cmd := &cobra.Command{Use: "kubeconfig", Short: "Print an administrator's kubeconfig that works from this machine", Args: cobra.NoArgs}
	return a.onSandbox(cmd, func(_ context.Context, box *sandbox.Sandbox, _ []string) error {
		content, err := box.WriteKubeconfig()
		if err == nil {
			a.ui.Printf("%s", content)
		}
		return err
	})
}

// lockHosts locks the sandbox and returns the hosts named, or all of them when none is.
func lockHosts(box *sandbox.Sandbox, names []string) (hosts []*sandbox.Host, err error) {
	if err := box.Lock(); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return box.Hosts()
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		host, err := box.Host(name)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func (a *app) sandboxStop() *cobra.Command {
	cmd := &cobra.Command{Use: "stop [HOST...]", Short: "Cut the power of some hosts, or of all; their disks stay"}
	return a.onSandbox(cmd, func(_ context.Context, box *sandbox.Sandbox, names []string) error {
		hosts, err := lockHosts(box, names)
		if err != nil {
			return err
		}
		for _, host := range hosts {
			if err := host.Stop(); err != nil {
				return err
			}
			box.Progress("Stopped " + host.Name)
		}
		if len(names) == 0 {
			return box.Stop()
		}
		return nil
	})
}

func (a *app) sandboxStart() *cobra.Command {
	cmd := &cobra.Command{Use: "start [HOST...]", Short: "Restore the power of some hosts, or of all"}
	return a.onSandbox(cmd, func(ctx context.Context, box *sandbox.Sandbox, names []string) error {
		hosts, err := lockHosts(box, names)
		if err != nil {
			return err
		}
		return box.Boot(ctx, hosts)
	})
}

func (a *app) sandboxDown() *cobra.Command {
	cmd := &cobra.Command{Use: "down", Short: "Remove a sandbox: its processes, cgroups, network and disks", Args: cobra.NoArgs}
	return a.onSandbox(cmd, func(_ context.Context, box *sandbox.Sandbox, _ []string) error {
		if !box.Exists() {
			box.Progress(fmt.Sprintf("There is no sandbox %q", box.Name))
			return nil
		}
		if err := box.Down(); err != nil {
			return err
		}
		box.Progress(fmt.Sprintf("Removed sandbox %q", box.Name))
		return nil
	})
}
