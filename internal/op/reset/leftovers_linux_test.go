package reset

import (
	"os"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/layout"
	"slipway/internal/node/copies"
	"slipway/internal/plan"
)

func TestResetNamesWhatItLeaves(t *testing.T) {
	l := layout.Layout{Drive: t.TempDir()}
	r := new(run)
	r.facts.Layout, r.reset.CertificatesDir = l, l.KubernetesDir()+"/pki"
	placed, inPKI := l.Path("/etc/slipway/s3.ini"), r.reset.CertificatesDir+"/oidc.crt"
	for _, path := range []string{l.StateDir() + "/replaced/1/ca.key", l.KubernetesDir() + "/tmp/etcd/db", placed, inPKI} {
		if err := atomicfile.Write(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Mkdir(l.StateDir()+"/backups", 0o700); err != nil {
		t.Fatal(err)
	}
	var named []string
	runner := &plan.Runner{Report: func(event plan.Event) { named = append(named, event.Finding.Evidence...) }}
	folders := []copies.Folder{{Path: "/empty"}, {Path: "/own", Backups: []string{"a", "b"}}, {Path: "/nas", Mounted: true, Backups: []string{"a"}}}

	r.nameLeftovers(runner.View(""), folders, append(r.oldFileFolders(), placed, inPKI, l.Path("/gone")))
	want := []string{
		"/own: 2 file(s) of backups",
		"/nas: 1 file(s) of backups, on a mount that other hosts may share",
		l.StateDir() + "/replaced: old files", placed, l.KubernetesDir() + "/tmp: old files",
	}
	if got := strings.Join(named, "\n"); got != strings.Join(want, "\n") {
		t.Errorf("it names:\n%s", got)
	}
}
