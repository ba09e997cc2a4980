package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	fleetapply "slipway/internal/fleet/apply"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/history"
	"slipway/internal/fleet/provision"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/ui"
)

func (a *app) fleetOptions(display *ui.Hosts, ignored []string, acceptKeys bool) engine.Options {
	options := engine.Options{Ignored: ignored, Report: display.Show, Dial: engine.OverSSH(a.dialer(acceptKeys)), Build: version}
	options.Operator, options.CommandName = operatorName(), a.command
	if len(a.files) > 0 {
		options.Commit = history.CommitOf(a.files[len(a.files)-1])
	}
	kube.SetOperator(options.Operator)
	return options
}

// planning are the options of a command that shows a plan and, unless it is a dry run, carries it out.
func (a *app) planning(display *ui.Hosts, f *changeFlags) engine.Options {
	options := a.fleetOptions(display, f.ignored, f.acceptKeys)
	options.DryRun, options.Edits, options.Hosts, options.Pools = f.dryRun, f.edits, f.hosts, f.pools
	options.Review = func(plan engine.Plan) error {
		display.Clear()
		if f.output == markdownFormat {
			_, err := io.WriteString(f.document, markdownPlan(plan))
			return err
		}
		a.printPlan(display, plan)
		if !f.dryRun && !f.yes && !plan.Agreed && !a.ui.Confirm("Make these changes?") {
			return finding.Errorf("", "the plan was not carried out").Next("answer yes, or pass --yes")
		}
		return nil
	}
	return options
}

func (a *app) changeFleet(ctx context.Context, f *changeFlags, file *config.File) (engine.Result, error) {
	if f.output == markdownFormat { // standard output is for the document alone
		f.document = a.ui.Yield()
	}
	display := a.ui.Hosts()
	verb := fleetapply.Apply{Rehearse: f.rehearse}
	options := a.planning(display, f)
	a.vetPlans(f, &verb, &options)
	result, err := verb.Run(ctx, file, options)
	display.Clear()
	if err == nil && f.out != "" {
		err = f.plan.Write(f.out)
	}
	subject := "the fleet"
	if len(f.hosts)+len(f.pools) > 0 {
		subject = "the chosen hosts"
	}
	switch {
	case err != nil:
		return result, err
	case a.ui.JSON:
		return result, a.ui.Result(result)
	case len(result.Steps) == 0 && f.output == markdownFormat:
		_, err = io.WriteString(f.document, "Nothing differs in "+subject+".\n")
	case len(result.Steps) == 0:
		a.ui.Printf("Nothing differs in %s.\n", subject)
	case result.Applied && result.Left == 0 && result.Trial != "":
		a.ui.Printf("\nThe control planes now run %s on trial, emulating %s.\n%s"+
			"To finish, remove rollout.reversible and apply. To go back, name the old version or bundle and apply.\n", result.Trial, result.KubernetesVersion, trialProves)
	case result.Applied && result.Left == 0:
		a.ui.Printf("\nThe fleet now runs this config, with Kubernetes %s.\n", result.KubernetesVersion)
	}
	if result.Left > 0 {
		a.ui.Printf("%d step(s) are left for a run without --hosts and --pool.\n", result.Left)
	}
	if result.Kubeconfig != "" {
		a.ui.Printf("Its administrator's kubeconfig is %s.\n", result.Kubeconfig)
	}
	return result, err
}

func (a *app) fleetTaskCommand() *cobra.Command {
	return &cobra.Command{
		Use:    agent.Command,
		Short:  "Carry out a fleet's request from standard input",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.ui.JSON = true
			result, err := agent.Serve(cmd.Context(), version, cmd.InOrStdin(), a.ui.Data(), withCrashPoint(node.Options{Program: a.name, Report: a.reporter(false)}))
			if err != nil {
				return err
			}
			return a.ui.Result(result)
		},
	}
}

func unpackCommand() *cobra.Command {
	return &cobra.Command{
		Use: provision.UnpackCommand, Short: "Decompress what a fleet's operator sends", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return provision.Unpack(cmd.OutOrStdout(), cmd.InOrStdin())
		},
	}
}
