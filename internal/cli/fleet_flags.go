package cli

import (
	"context"
	"errors"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
)

const (
	onAControlPlane    = "Do this through a control plane of this file's Fleet"
	onAllControlPlanes = "Do this on each control plane and etcd host of this file's Fleet; other flags' paths are then the hosts'"
)

// fleetFlags point a command at a fleet.
type fleetFlags struct {
	file       string
	acceptKeys bool
}

func (f *fleetFlags) declare(flags *pflag.FlagSet, usage string) {
	shorthand := "f"
	if flags.ShorthandLookup(shorthand) != nil {
		shorthand = ""
	}
	declareFile(flags, &f.file, shorthand, usage)
	declareLogin(flags, &f.acceptKeys)
}

// choiceFlags limit a run to some hosts.
type choiceFlags struct{ hosts, pools []string }

func (f *choiceFlags) declare(flags *pflag.FlagSet) {
	flags.Var(&names{&f.hosts}, "hosts", "For a Fleet: work only on these hosts, by address or name")
	flags.Var(&names{&f.pools}, "pool", "For a Fleet: work only on the hosts of these pools")
}

// names is a list that refuses to be empty: an unset shell variable must not turn a canary into the whole fleet.
type names struct{ list *[]string }

func (n *names) Type() string   { return "strings" }
func (n *names) String() string { return strings.Join(*n.list, ",") }

func (n *names) Set(text string) error {
	given := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(given) == 0 {
		return errors.New("it names nothing")
	}
	*n.list = append(*n.list, given...)
	return nil
}

func (a *app) loadFleet(path string) (*config.File, error) {
	if path == "" {
		return nil, finding.Errorf("", "no fleet is named").Next("pass its file with -f; `%s adopt` writes one for a running cluster", a.name)
	}
	file, err := a.loadConfig(path)
	if err == nil && file.Fleet == nil {
		err = finding.Errorf(config.Invalid, "%s has no %s", path, config.FleetKind).Next("name a file that has one; without it, a command works on this machine")
	}
	return file, err
}

// onFleet loads the file and shows the hosts' progress while do runs.
func onFleet[T any](ctx context.Context, a *app, f fleetFlags, do func(context.Context, *config.File, engine.Options) (T, error)) (none T, err error) {
	file, err := a.loadFleet(f.file)
	if err != nil {
		return none, err
	}
	display := a.ui.Hosts()
	defer display.Clear()
	return do(ctx, file, a.fleetOptions(display, nil, f.acceptKeys))
}

// onControlPlanes loads the file, and shows all that the hosts say while do runs.
func (a *app) onControlPlanes(f fleetFlags, do func(*config.File, engine.Options) error) error {
	file, err := a.loadFleet(f.file)
	if err != nil {
		return err
	}
	return do(file, a.fleetOptions(a.ui.HostLines(), nil, f.acceptKeys))
}

// fleetOrThisMachine sets the output format, and gives no file for this machine.
func (a *app) fleetOrThisMachine(f *changeFlags) (*config.File, error) {
	if err := a.useOutput(f.output); err != nil || f.file == "" {
		return nil, err
	}
	return a.loadFleet(f.file)
}
