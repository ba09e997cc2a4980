package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	fleetapply "slipway/internal/fleet/apply"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/provision"
	"slipway/internal/node"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

func (a *app) fleetOptions(display *ui.Hosts, ignored []string, acceptKeys bool) engine.Options {
	operator, _ := os.Hostname() // it only helps to find the other operator
	if current, err := user.Current(); err == nil {
		operator = current.Username + "@" + operator
	}
	dialer := &remote.Dialer{
		Accept: func(key remote.HostKey) bool {
			described := fmt.Sprintf("%s has the %s key %s, which %s lacks.", key.Host, key.Type, key.Fingerprint, key.File)
			if acceptKeys {
				a.ui.Notef("%s It is added.", described)
			}
			return acceptKeys || a.ui.Confirm(described+" Trust it?")
		},
		Passphrase: func(path string) ([]byte, error) { return a.ui.Secret("The passphrase of " + path) },
	}
	return engine.Options{Ignored: ignored, Operator: operator, Report: display.Show, Dial: engine.OverSSH(dialer), Build: version}
}

// planning are the options of a command that shows a plan and, unless it is a dry run, carries it out.
func (a *app) planning(display *ui.Hosts, f *changeFlags) engine.Options {
	options := a.fleetOptions(display, f.ignored, f.acceptKeys)
	options.DryRun, options.Edits, options.Hosts, options.Pools = f.dryRun, f.edits, f.hosts, f.pools
	options.Review = func(plan engine.Plan) error {
		display.Clear()
		a.printPlan(display, plan)
		if !f.dryRun && !f.yes && !plan.Agreed && !a.ui.Confirm("Make these changes?") {
			return finding.Errorf("", "the plan was not carried out").Next("answer yes, or pass --yes")
		}
		return nil
	}
	return options
}

func (a *app) changeFleet(ctx context.Context, f *changeFlags, file *config.File) (engine.Result, error) {
	display := a.ui.Hosts()
	verb := fleetapply.Apply{Rehearse: f.rehearse}
	result, err := verb.Run(ctx, file, a.planning(display, f))
	display.Clear()
	subject := "the fleet"
	if len(f.hosts)+len(f.pools) > 0 {
		subject = "the chosen hosts"
	}
	switch {
	case err != nil:
		return result, err
	case a.ui.JSON:
		return result, a.ui.Result(result)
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
	return result, nil
}

// printPlan shows a diff that many hosts share only once.
func (a *app) printPlan(display *ui.Hosts, plan engine.Plan) {
	steps := plan.Steps()
	if a.ui.JSON {
		for _, hop := range plan.Path {
			display.Show(ui.Event{Type: "change", Step: "path", Message: hop, DryRun: true})
		}
		for _, step := range steps {
			display.Show(ui.Event{Type: "change", Host: step.Host, Step: string(step.Action), Message: step.Summary, DryRun: true})
			for _, change := range step.Changes {
				display.Show(ui.Event{Type: "change", Host: step.Host, Step: string(step.Action) + "/detail", Message: change.Text, Diff: change.Diff, DryRun: true})
			}
		}
		return
	}
	width, shown := len(wholeCluster), map[string]bool{}
	groups := alike(steps)
	for _, group := range groups {
		width = max(width, len(labelOf(group)))
	}
	if len(plan.Path) > 0 {
		a.ui.Printf("The whole path:\n  %s\n\n", strings.Join(plan.Path, "\n  "))
	}
	a.ui.Printf("The plan:\n")
	for _, group := range groups {
		a.ui.Printf("  %-*s  %s\n", width, labelOf(group), group[0].Summary)
		for _, change := range group[0].Changes {
			a.ui.Printf("  %*s    %s\n", width, "", change.Text)
			if !shown[change.Diff] {
				a.ui.Printf("%s", change.Diff)
			}
			shown[change.Diff] = true
		}
	}
	if plan.Partial {
		a.ui.Printf("Anything else that differs gets a plan of its own, once this is done.\n")
	}
	a.ui.Printf("\n")
}

const wholeCluster = "cluster"

// alike puts together the steps of one stage that differ only in their host and its name, where there are many. A group takes the place of its first step.
func alike(steps []engine.Step) (groups [][]engine.Step) {
	const few = 5
	keys, members := make([]string, len(steps)), map[string][]engine.Step{}
	run := 0
	for i, step := range steps {
		if i > 0 && step.Action != steps[i-1].Action {
			run++
		}
		step.Summary = step.General()
		keys[i] = fmt.Sprint(run, step.Summary, step.Changes)
		members[keys[i]] = append(members[keys[i]], step)
	}
	for i, step := range steps {
		if group := members[keys[i]]; len(group) <= few {
			groups = append(groups, []engine.Step{step})
		} else if group[0].Host == step.Host {
			groups = append(groups, group)
		}
	}
	return groups
}

func labelOf(group []engine.Step) string {
	if len(group) > 1 {
		return fmt.Sprintf("%s and %d more", group[0].Host, len(group)-1)
	}
	return cmp.Or(group[0].Host, wholeCluster)
}

func (a *app) fleetTaskCommand() *cobra.Command {
	return &cobra.Command{
		Use:    agent.Command,
		Short:  "Carry out a fleet's request from standard input",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.ui.JSON = true
			result, err := agent.Serve(cmd.Context(), version, cmd.InOrStdin(), a.ui.Data(), node.Options{Program: a.name, Report: a.reporter(false)})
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
