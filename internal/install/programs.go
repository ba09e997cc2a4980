package install

import (
	"context"
	"io"
	"os"
	"path"

	"slipway/internal/atomicfile"
	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
)

const localPrograms = "/usr/local/bin/"

// writable is the usual folder for a program, unless the host keeps /usr read-only.
func (i *installer) writable(usual string) string {
	if host.ReadOnly(i.root + usual) {
		return host.SparePrograms + "/"
	}
	return usual
}

// planProgram puts one of the bundle's programs at a path, unless it is there.
func (i *installer) planProgram(name, to string, owes ...string) ([]plan.Change, error) {
	file, held := i.bundle.Program(name)
	if !held {
		return nil, finding.Errorf(installFinding, "the bundle has no %s", name).Next("create it again with this slipway")
	}
	if info, err := os.Stat(i.root + to); err == nil && info.Mode()&0o100 != 0 && file.IsAt(i.root+to) {
		return nil, nil
	}
	if folder := path.Dir(to); host.ReadOnly(i.root + folder) {
		return nil, finding.Errorf(installFinding, "the bundle's %s cannot be put at %s, since %s is read-only", name, to, folder).
			Next("make that folder writable; or take the %s that is there out of the system's image, and slipway uses %s", name, host.SparePrograms)
	}
	return []plan.Change{i.copy(file, to, owes...)}, nil
}

// copy is an action, since a File's content would pass through memory and the journal.
func (i *installer) copy(file bundle.File, to string, owes ...string) plan.Action {
	i.record(&i.result.Uses, file.Path)
	return plan.Action{Name: "install " + to, Owes: owes, Do: func(ctx context.Context) error {
		atomicfile.Sweep(i.root + to)
		return atomicfile.Stream(i.root+to, 0o755, func(w io.Writer) error { return i.bundle.Copy(ctx, w, file) })
	}}
}

// find looks where programs usually are, whatever PATH sudo has left. It is "" when there is none.
func (i *installer) find(program string) string {
	for _, dir := range host.ProgramDirs() {
		if _, err := os.Stat(i.root + dir + "/" + program); err == nil {
			return dir + "/" + program
		}
	}
	return ""
}
