package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"slipway/internal/finding"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// firstVersion finds it in "runc version 1.1.5+ds1" or "containerd github.com/containerd/containerd/v2 v2.3.7 a1b2".
var firstVersion = regexp.MustCompile(`\A[^\n]*? v?(\d+\.\d+\.\d+)`)

// versionOf is "" for a program that does not tell.
func versionOf(ctx context.Context, path string) string {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	if found := firstVersion.FindSubmatch(output); err == nil && found != nil {
		return string(found[1])
	}
	return ""
}

// planRelease installs one project's programs, of which main tells the version. after is the version that the host then has.
func (i *installer) planRelease(ctx context.Context, v plan.View, main, bundled string, programs []string) (changes []plan.Change, after string, err error) {
	folder := i.writable(localPrograms)
	path := folder + main
	var installed string
	if _, err := os.Lstat(i.root + path); err == nil {
		file, _ := i.bundle.Program(main)
		if installed = bundled; !file.IsAt(i.root + path) {
			if installed = versionOf(ctx, i.root+path); i.keeps(v, main, path, installed, bundled) {
				return nil, installed, nil
			}
		}
	}
	// main goes last, so that after a kill it never vouches for programs that are older.
	for _, program := range append(slices.DeleteFunc(programs, func(name string) bool { return name == main }), main) {
		copied, err := i.planProgram(program, folder+program, containerd)
		if err != nil {
			return nil, "", err
		}
		changes = append(changes, copied...)
	}
	if len(changes) > 0 {
		i.moves(main, installed, bundled)
	}
	return changes, bundled, nil
}

// keeps reports, with a warning, that the bundle's version is not known to be at least the installed one.
func (i *installer) keeps(v plan.View, what, path, installed, bundled string) bool {
	var kept finding.Finding
	switch {
	case !release.Same(installed, bundled) && !release.Differ(installed, bundled):
		kept = finding.Warnf("RuntimeKept", "the host's %s cannot be compared with the bundle's, so it stays", what).
			Next("to have the bundle's anyway, delete %s and run the same command again", path)
	case release.Older(bundled, installed):
		kept = finding.Warnf("RuntimeKept", "the bundle has %s %s, so the newer %s stays", what, bundled, installed).
			Next("use a bundle with %s or later; to go back on purpose, delete %s and run the same command again", installed, path)
	default:
		return false
	}
	v.Warn(kept)
	i.result.Runtime.Kept = append(i.result.Runtime.Kept, kept)
	return true
}

func (i *installer) moves(what, from, to string) {
	move := fmt.Sprintf("%s from %s to %s", what, from, to)
	if from == "" || from == to {
		move = fmt.Sprintf("%s to the bundle's %s", what, to)
	}
	i.record(&i.result.Runtime.Moves, move)
}
