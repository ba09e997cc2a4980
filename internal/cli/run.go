package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// runFlags are those of every command that changes a node through the runner.
type runFlags struct {
	config     string
	dryRun     bool
	skipPhases []string
	ignored    []string
	timings    bool

	finished []plan.Event
}

func (f *runFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.config, "config", "", "Read settings from this config file")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Print what would change, and change nothing")
	flags.StringSliceVar(&f.skipPhases, "skip-phases", nil, "Leave out these phases")
	flags.StringSliceVar(&f.ignored, "ignore-preflight-errors", nil, "Treat the errors of these checks, or of 'all', as warnings")
	flags.BoolVar(&f.timings, "timings", false, "Print where the time went")
}

// options describes a run. dryRun and skipPhases are the config file's values, over which the flags win.
func (a *app) options(cmd *cobra.Command, f *runFlags, declared phases, phase string, dryRun bool, skipPhases []string) (node.Options, error) {
	if cmd.Flags().Changed("dry-run") {
		dryRun = f.dryRun
	}
	skipped, err := declared.skipped(cmd, f.skipPhases, skipPhases)
	options := node.Options{Program: a.name, DryRun: dryRun, Phase: phase, SkipPhases: skipped}
	options.Report = func(event plan.Event) {
		if event.Kind == plan.Finished {
			f.finished = append(f.finished, event)
		}
		a.report(event, dryRun)
	}
	return withCrashPoint(options), err
}

// report shows one of the runner's events.
func (a *app) report(event plan.Event, dryRun bool) {
	switch event.Kind {
	case plan.Changed:
		a.ui.Change(event.Step, event.Text, event.Diff, dryRun)
	case plan.Noted:
		a.ui.Progress(event.Step, event.Text)
	case plan.Warned:
		a.ui.Findings(event.Finding)
	case plan.Finished:
		a.ui.StepDone(event.Step, event.Elapsed)
	}
}

// printTimings lists the steps that took a noticeable time, in the order in which they started.
func (a *app) printTimings(f *runFlags) {
	if !f.timings || len(f.finished) == 0 {
		return
	}
	slices.SortFunc(f.finished, func(x, y plan.Event) int { return x.Started.Compare(y.Started) })
	a.ui.Notef("%8s %8s  %s", "START", "TOOK", "STEP")
	for _, step := range f.finished {
		if step.Elapsed.Seconds() >= 0.01 {
			a.ui.Notef("%7.2fs %7.2fs  %s", step.Started.Sub(f.finished[0].Started).Seconds(), step.Elapsed.Seconds(), step.Step)
		}
	}
}

// nodeFlags are the flags that may override a config file's nodeRegistration.
type nodeFlags struct{ name, criSocket, output string }

func (f *nodeFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "node-name", "", "Register the node under this name, not its host name")
	flags.StringVar(&f.criSocket, "cri-socket", "", criSocketUsage)
	flags.StringVarP(&f.output, "output", "o", "text", "Print 'text', or 'json' events, one on each line")
}

const criSocketUsage = "The container runtime's socket; needed only when the host has several, or one in an unusual place"

func (f *nodeFlags) override(registration *config.NodeRegistrationOptions, ignored []string) {
	registration.Name = cmp.Or(f.name, registration.Name)
	registration.CRISocket = cmp.Or(f.criSocket, registration.CRISocket)
	registration.IgnorePreflightErrors = append(registration.IgnorePreflightErrors, ignored...)
}

// useOutput switches to JSON events when --output asks for them.
func (a *app) useOutput(format string) error {
	if format != "text" && format != "json" {
		return finding.Errorf("", "--output %q is not a format of this command", format).Next("use text or json")
	}
	a.ui.JSON = format == "json"
	return nil
}

// controlPlaneFlags are the settings that init and join share.
type controlPlaneFlags struct {
	endpoint                config.APIEndpoint
	certificateKey, patches string
}

func (f *controlPlaneFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.endpoint.AdvertiseAddress, "apiserver-advertise-address", "", "The address at which this node's API server is reached; by default that of the default route")
	flags.Int32Var(&f.endpoint.BindPort, "apiserver-bind-port", config.DefaultBindPort, "The port of this node's API server")
	flags.StringVar(&f.certificateKey, "certificate-key", "", "The key, 32 bytes in hex, that protects the uploaded certificates")
	flags.StringVar(&f.patches, "patches", "", "A folder of patches, each named target[suffix][+strategic|merge|json].yaml or .json")
}

func patchesIn(dir string) *config.Patches {
	if dir == "" {
		return nil
	}
	return &config.Patches{Directory: dir}
}
