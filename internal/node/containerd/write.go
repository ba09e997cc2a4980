package containerd

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/shell"
)

const (
	// configDropIn makes containerd read ConfigFile on a host whose system gives it a read-only config.
	configDropIn = "/etc/systemd/system/containerd.service.d/90-slipway-config.conf"
	copyMark     = "# Copied by slipway from "
)

// Edit is a change of the main config. It takes effect with its Restart.
type Edit struct {
	Files []plan.Change
	// Purposes are such as "enable CRI".
	Purposes []string
	// tries is the file to put back if containerd does not work with it.
	tries string
}

// Restart restarts containerd and waits until it answers at the socket. If it does not, the edit is taken back.
func (e Edit) Restart(socket string) plan.Action {
	action := restart(socket, e.tries)
	if len(e.Purposes) > 0 {
		action.Name += ", to " + strings.Join(e.Purposes, " and ")
	}
	return action
}

func (d Daemon) readOnly() bool { return host.ReadOnly(path.Dir(d.Config)) }

// planWrite gives containerd a new main config. One that is read-only, as Flatcar's is, gets a copy in the usual place.
func (d Daemon) planWrite(ctx context.Context, v plan.View, old, next []byte) (Edit, error) {
	if bytes.Equal(old, next) {
		return Edit{tries: d.Config}, nil
	}
	main := plan.File{Path: d.Config, Content: next, Mode: 0o644, Owes: []string{Owed}}
	if info, err := os.Stat(d.Config); err == nil {
		main.Mode = info.Mode().Perm()
	}
	if ownLogins.Match(next) {
		main.Mode = 0o600
	}
	main.Secret = bytes.Contains(old, []byte("auth")) || ownLogins.Match(next)
	if !d.readOnly() {
		return Edit{Files: []plan.Change{main}, tries: d.Config}, nil
	}

	dropIn, err := d.planDropIn(ctx)
	if err != nil {
		return Edit{}, err
	}
	if there, err := v.ReadFile(ConfigFile); err == nil && !bytes.HasPrefix(there, []byte(copyMark)) {
		return Edit{}, d.readOnlyRefusal(ConfigFile+", where its copy would go, is there already and is not read").
			Next("run `%s`, and then the same command again", shell.Quote("mv", ConfigFile, ConfigFile+".unused"))
	}
	if !slices.Equal(d.imports(next), Daemon{Config: ConfigFile}.imports(next)) {
		return Edit{}, d.readOnlyRefusal("a copy would not find its relative imports").Next(ownCopyRemedy)
	}
	main.Path = ConfigFile
	main.Content = fmt.Appendf(nil, "%s%s, which is read-only. Edits stay.\n%s", copyMark, d.Config, next)
	return Edit{Files: []plan.Change{main, dropIn}, tries: configDropIn}, nil
}

// planDropIn starts containerd as its unit does, but with ConfigFile.
func (d Daemon) planDropIn(ctx context.Context) (plan.File, error) {
	command := unitCommand(ctx)
	if d.Config == ConfigFile || !strings.Contains(command, d.Config) {
		return plan.File{}, d.readOnlyRefusal("slipway cannot give its service another").Next(ownCopyRemedy)
	}
	command = strings.NewReplacer(d.Config, ConfigFile, "%", "%%").Replace(command)
	content := "# Written by slipway, since the system's own config is read-only.\n[Service]\nExecStart=\nExecStart=" + command + "\n"
	return plan.File{Path: configDropIn, Content: []byte(content), Mode: 0o644, Owes: []string{Owed}}, nil
}

const ownCopyRemedy = "start containerd with --config naming a copy that can be written, and run the same command again"

func (d Daemon) readOnlyRefusal(cause string) finding.Finding {
	return finding.Errorf(configFinding, "containerd needs another config, but its own is read-only, and %s", cause).At(d.Config)
}
