package cli

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/finding"
	"slipway/internal/plan"
)

// phase declares a part of a command: its subcommand, its line of help and its name for --skip-phases.
type phase struct {
	// path names the steps that it runs, such as "certs/ca".
	path    string
	summary string
	// flags are the names, separated by spaces, of the command's flags that bear on it.
	// A phase that has phases below it has none: its "all" takes theirs.
	flags  string
	alias  string
	hidden bool
}

type phases []phase

// phased is a command that can also be run one phase at a time.
type phased struct {
	phases phases
	// flags has every flag, those of single phases included.
	flags *pflag.FlagSet
	// phaseOnly names the flags that the whole command does not take.
	phaseOnly []string
	// everywhere names the flags that each phase takes.
	everywhere string
	// run gets an empty phase for the whole command.
	run func(cmd *cobra.Command, phase string, args []string) error
}

// attach gives cmd its flags, its work and its `phase` subcommand.
func (p phased) attach(cmd *cobra.Command) *cobra.Command {
	p.flags.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(p.phaseOnly, flag.Name) {
			cmd.Flags().AddFlag(flag)
		}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return p.run(cmd, "", args) }
	cmd.Long += "\n\n" + p.phases.help()

	groups := map[string]*cobra.Command{".": group("phase", "Run one phase of "+cmd.Name())}
	for _, declared := range p.phases {
		var sub *cobra.Command
		if flags := p.phases.flagsBelow(declared.path); flags != "" {
			sub = group(path.Base(declared.path), declared.summary, p.command("all", phase{path: declared.path, summary: declared.summary, flags: flags}, cmd.Args))
			groups[declared.path] = sub
		} else {
			sub = p.command(path.Base(declared.path), declared, cmd.Args)
		}
		sub.Aliases, sub.Hidden = strings.Fields(declared.alias), declared.hidden
		groups[path.Dir(declared.path)].AddCommand(sub)
	}
	cmd.AddCommand(groups["."])
	return cmd
}

func (p phased) command(use string, declared phase, args cobra.PositionalArgs) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: declared.summary,
		Args:  args,
		RunE:  func(cmd *cobra.Command, args []string) error { return p.run(cmd, declared.path, args) },
	}
	for name := range strings.FieldsSeq(declared.flags + " " + p.everywhere) {
		if cmd.Flags().Lookup(name) == nil {
			cmd.Flags().AddFlag(p.flags.Lookup(name))
		}
	}
	return cmd
}

// flagsBelow joins the flags of the phases below one. It is empty when there are no such phases.
func (p phases) flagsBelow(parent string) string {
	var flags string
	for _, child := range p {
		if child.path != parent && plan.Under(child.path, parent) {
			flags += " " + child.flags
		}
	}
	return flags
}

func (p phases) help() string {
	text := "Its phases, which `phase` runs one at a time and --skip-phases leaves out:\n"
	for _, declared := range p {
		name := declared.path
		if path.Dir(name) != "." {
			name = "  /" + path.Base(name)
		}
		if !declared.hidden {
			text += fmt.Sprintf("\n  %-32s %s", name, declared.summary)
		}
	}
	return text
}

// skipped returns the phases to leave out: those of --skip-phases when it is given, else the config file's.
func (p phases) skipped(cmd *cobra.Command, fromFlag, fromFile []string) ([]string, error) {
	names := fromFile
	if cmd.Flags().Changed("skip-phases") {
		names = fromFlag
	}
	var paths []string
	for _, name := range names {
		name = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(name)), "/all")
		if name == "" {
			continue
		}
		at := slices.IndexFunc(p, func(declared phase) bool {
			return declared.path == name || declared.alias != "" && path.Join(path.Dir(declared.path), declared.alias) == name
		})
		if at < 0 {
			return nil, finding.Errorf("", "there is no phase %q to skip", name).Next("`%s --help` lists the phases", cmd.CommandPath())
		}
		paths = append(paths, p[at].path)
	}
	return paths, nil
}
