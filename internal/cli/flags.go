package cli

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/plan"
)

func declareDryRun(flags *pflag.FlagSet, dryRun *bool) {
	flags.BoolVar(dryRun, "dry-run", false, "Print what would change, and change nothing")
}

func declareIgnored(flags *pflag.FlagSet, names *[]string) {
	flags.StringSliceVar(names, "ignore-preflight-errors", nil, "Treat the errors of these checks, or of 'all', as warnings")
}

// declareEventOutput adds the flag whose value goes to useOutput.
func declareEventOutput(flags *pflag.FlagSet, format *string) {
	flags.StringVarP(format, "output", "o", "text", "Print 'text', or 'json' events, one on each line")
}

// runFlags are those of every command that has phases.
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
	declareDryRun(flags, &f.dryRun)
	flags.StringSliceVar(&f.skipPhases, "skip-phases", nil, "Leave out these phases")
	declareIgnored(flags, &f.ignored)
	flags.BoolVar(&f.timings, "timings", false, "Print where the time went")
}

// options describes a run. dryRun and skipPhases are the config file's values, over which the flags win.
func (a *app) options(cmd *cobra.Command, f *runFlags, declared phases, phase string, dryRun bool, skipPhases []string) (node.Options, error) {
	if cmd.Flags().Changed("dry-run") {
		dryRun = f.dryRun
	}
	skipped, err := declared.skipped(cmd, f.skipPhases, skipPhases)
	options := node.Options{Program: a.name, DryRun: dryRun, Phase: phase, SkipPhases: skipped}
	report := a.reporter(dryRun)
	options.Report = func(event plan.Event) {
		if event.Kind == plan.Finished {
			f.finished = append(f.finished, event)
		}
		report(event)
	}
	return withCrashPoint(options), err
}

// nodeFlags are the flags that may override a config file's nodeRegistration.
type nodeFlags struct{ name, criSocket, output string }

func (f *nodeFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "node-name", "", "Register the node under this name, not its host name")
	flags.StringVar(&f.criSocket, "cri-socket", "", criSocketUsage)
	declareEventOutput(flags, &f.output)
}

const criSocketUsage = "The container runtime's socket; needed only when the host has several, or one in an unusual place"

func (f *nodeFlags) override(registration *config.NodeRegistrationOptions, ignored []string) {
	registration.Name = cmp.Or(f.name, registration.Name)
	registration.CRISocket = cmp.Or(f.criSocket, registration.CRISocket)
	registration.IgnorePreflightErrors = append(registration.IgnorePreflightErrors, ignored...)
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

// parseGates reads the value of --feature-gates.
func parseGates(text string) (map[string]bool, error) {
	var gates map[string]bool
	for _, setting := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(setting, "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return nil, finding.Errorf(config.Invalid, "%q in --feature-gates is not NAME=true or NAME=false", setting)
		}
		if gates == nil {
			gates = map[string]bool{}
		}
		gates[strings.TrimSpace(name)] = on
	}
	return gates, nil
}

// refuseMixed rejects the flags whose setting belongs in the config file, when there is one.
func refuseMixed(cmd *cobra.Command, settings *pflag.FlagSet) error {
	var mixed []string
	settings.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			mixed = append(mixed, "--"+flag.Name)
		}
	})
	if file, _ := cmd.Flags().GetString("config"); file == "" || mixed == nil {
		return nil
	}
	return finding.Errorf("", "--config cannot be combined with %s", strings.Join(mixed, ", ")).
		Next("move those settings into the config file")
}
