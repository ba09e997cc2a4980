package containerd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/render"
)

// Daemon is a host's containerd.
type Daemon struct {
	// Program is "" on a host that has none yet.
	Program string
	// Config is the main config that it reads.
	Config string
}

// FindDaemon goes by the running process, since its service may name another program or config than the usual ones.
// If none runs, it goes by the unit.
func FindDaemon(ctx context.Context) Daemon {
	process, err := host.FindProcess(ctx, "containerd")
	if err != nil {
		program, _ := exec.LookPath("containerd") // it may be yet to be installed
		return Daemon{Program: program, Config: configIn(strings.Fields(unitCommand(ctx)))}
	}
	return Daemon{Program: process.Program, Config: configIn(process.Args)}
}

// unitCommand is the command of containerd.service, with the unit's own variables put in. It is "" if there is no such unit.
func unitCommand(ctx context.Context) string {
	start, _ := host.Systemctl(ctx, "show", "--value", "--property=ExecStart", "containerd") // the host may have no systemd
	environment, _ := host.Systemctl(ctx, "show", "--value", "--property=Environment", "containerd")
	return commandIn(start, environment)
}

// commandIn reads "{ path=PROGRAM ; argv[]=COMMAND ; ... }". A variable that the environment lacks stays as it is.
func commandIn(start, environment string) string {
	_, command, _ := strings.Cut(start, "argv[]=")
	command, _, _ = strings.Cut(command, " ; ")
	values := map[string]string{}
	for assignment := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(assignment, "=")
		values[name] = value
	}
	var words []string
	for word := range strings.FieldsSeq(command) {
		expanded := os.Expand(word, func(name string) string { return cmp.Or(values[name], "$") })
		if strings.Contains(expanded, "$") {
			expanded = word
		}
		words = append(words, expanded)
	}
	return strings.Join(words, " ")
}

func configIn(args []string) string {
	flags := render.ParseArgs(args)
	long, _ := config.ArgValue(flags, "config")
	short, _ := config.ArgValue(flags, "c")
	return path.Join("/", cmp.Or(long, short, ConfigFile))
}

// Dump is the config that containerd makes of a main config's text, with its defaults, its imports and its migrations.
// A host without containerd gives the text itself.
func (d Daemon) Dump(ctx context.Context, text []byte) ([]byte, error) {
	if d.Program == "" {
		return text, nil
	}
	// The text goes into a temporary file, from where relative imports would not be found.
	var tree map[string]any
	if err := toml.Unmarshal(orEmptyConfig(text), &tree); err != nil {
		return nil, err
	}
	if imports := d.imports(text); imports != nil {
		tree["imports"] = imports
	} else {
		delete(tree, "imports")
	}
	file, err := os.CreateTemp("", "slipway-containerd-*.toml")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(toml.NewEncoder(file).Encode(tree), file.Close()); err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, d.Program, "--config", file.Name(), "config", "dump")
	command.Stderr = &complaint
	dump, err := command.Output()
	if err != nil {
		said := bytes.TrimSpace(complaint.Bytes())
		return nil, fmt.Errorf("containerd config dump: %w: %s", err, said[bytes.LastIndexByte(said, '\n')+1:])
	}
	return dump, nil
}

// imports lists the files that a main config imports, in order.
func (d Daemon) imports(text []byte) (files []string) {
	settings, _ := parseConfig(text) // a damaged one imports nothing
	for _, pattern := range settings.Imports {
		if !path.IsAbs(pattern) {
			pattern = path.Join(path.Dir(d.Config), pattern)
		}
		matches, _ := filepath.Glob(pattern) // containerd reports a bad pattern
		if !strings.Contains(pattern, "*") {
			matches = []string{pattern}
		}
		files = append(files, matches...)
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == d.Config })
}

// effective is the registry section that containerd makes of a main config's text.
func (d Daemon) effective(ctx context.Context, text []byte) (mainConfig, error) {
	dump, err := d.Dump(ctx, text)
	if err != nil {
		return mainConfig{}, err
	}
	settings, err := parseConfig(dump)
	// The first releases of containerd 2 dump an older config's section where it was, and only defaults in its new place.
	written, _ := parseConfig(text) // Dump has parsed it
	if unmoved := settings.Plugins[written.plugin()]; !reflect.ValueOf(unmoved).IsZero() {
		settings.Plugins[settings.plugin()] = unmoved
	}
	return settings, err
}
