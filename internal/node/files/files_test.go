package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
)

func TestOnlyWhatSlipwayMadeIsRemoved(t *testing.T) {
	n, dir := nodetest.NewFiles(t), t.TempDir()
	made, found, changed := filepath.Join(dir, "made"), filepath.Join(dir, "found"), filepath.Join(dir, "changed")
	place := func(set Set) {
		n.Forget()
		n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return set.Plan(v, n.Spec) },
			func(v plan.View) ([]plan.Change, error) { return set.PlanRecord(v, n.Spec.Layout) }))
	}
	n.Must(os.WriteFile(found, []byte("theirs"), 0o600))
	place(Set{{Path: made, Content: []byte("a")}, {Path: found, Content: []byte("b")}, {Path: changed, Content: []byte("c")}})
	n.Must(os.WriteFile(changed, []byte("theirs now"), 0o600))
	place(Set{})
	if host.Exists(made) || !host.Exists(found) || !host.Exists(changed) {
		t.Errorf("made: %t, found: %t, changed: %t", host.Exists(made), host.Exists(found), host.Exists(changed))
	}
}

func TestSlipwaysOwnFilesAreRefused(t *testing.T) {
	n := nodetest.NewFiles(t)
	for _, own := range []string{n.Spec.Layout.Manifest(layout.Etcd), n.Path("ca.key"), n.Spec.Cluster.Etcd.Local.DataDir + "/member/snap/db"} {
		if _, err := (Set{{Path: own}}).Plan(plan.Disk(), n.Spec); err == nil || !strings.Contains(err.Error(), "keeps that file itself") {
			t.Errorf("%s: %v", own, err)
		}
	}
}

func TestADiffShowsNoPrivateText(t *testing.T) {
	for _, c := range []struct {
		content string
		mode    fs.FileMode
		shown   bool
	}{{"user:password", 0o600, false}, {"welcome", 0o644, true}, {"kind: Policy", 0o600, true}, {"kind: Secret", 0o644, false}, {"\xff", 0o644, false}} {
		if showable("/etc/file", []byte(c.content), c.mode) != c.shown {
			t.Errorf("%q with the mode %o", c.content, c.mode)
		}
	}
}
