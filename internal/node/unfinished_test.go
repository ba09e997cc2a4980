package node

import (
	"crypto/rand"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// halfWay is a node on which an operation has rewritten admin.conf, and was killed.
func halfWay(t *testing.T, operation Operation) layout.Layout {
	l := layout.Layout{Drive: t.TempDir()}
	rewrite(t, l.PKIDir()+"/ca.crt")
	journal, err := operation.journal(l, l.PKIDir()+"/ca.crt")
	if err == nil {
		change := plan.File{Path: l.Kubeconfig(layout.AdminConf), Content: []byte("ours"), Mode: 0o600, Secret: true}
		manifest := plan.File{Path: l.Manifest(layout.Scheduler), Content: []byte("ours"), Mode: 0o600}
		err = (&plan.Runner{Journal: journal}).Run(t.Context(), []plan.Step{{Name: "a", Plan: plan.Always(change, manifest)}})
	}
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func rewrite(t *testing.T, path string) {
	if err := atomicfile.Write(path, []byte(rand.Text()), 0o600); err != nil {
		t.Fatal(err)
	}
}

// verdict is "refused", "named" or "silent".
func verdict(l layout.Layout, options Options, operation Operation) string {
	said := "silent"
	options.Report = func(plan.Event) { said = "named" }
	if err := options.judgeUnfinished(l, operation); err != nil && strings.Contains(finding.From(err)[0].Remedy, "abandon") {
		return "refused"
	}
	return said
}

func TestANodeHasOneUnfinishedOperation(t *testing.T) {
	for _, c := range []struct {
		unfinished, next Operation
		options          Options
		want             string
	}{
		{Apply, Apply, Options{}, "silent"},
		{Apply, Upgrade, Options{}, "refused"},
		{Apply, Upgrade, Options{Phase: "control-plane"}, "refused"},
		{Apply, Upgrade, Options{DryRun: true}, "named"},
		{Upgrade, Apply, Options{}, "refused"},
		{Restore, Apply, Options{}, "refused"},
		{Join, Init, Options{}, "refused"},
		{Join, Init, Options{Phase: "upload-certs"}, "named"},
		{Apply, Renew, Options{}, "named"},
		{Renew, Upgrade, Options{}, "named"},
		{Apply, NoJournal, Options{}, "named"},
		{Apply, Restore, Options{}, "named"},
		{Apply, Reset, Options{}, "silent"},
	} {
		if got := verdict(halfWay(t, c.unfinished), c.options, c.next); got != c.want {
			t.Errorf("%q after an unfinished %s, with %+v: %s, want %s", c.next, c.unfinished, c.options, got, c.want)
		}
	}
}

func TestAJournalIsNeverDroppedInSilence(t *testing.T) {
	l := halfWay(t, Apply)
	rewrite(t, l.Kubeconfig(layout.AdminConf))
	if unfinished, err := Unfinished(l, Apply); !unfinished || err != nil {
		t.Errorf("a renewal has ended the journal: %v", err)
	}
	rewrite(t, l.PKIDir()+"/ca.crt")
	if first, second := verdict(l, Options{}, Apply), verdict(l, Options{}, Upgrade); first != "named" || second != "silent" || len(Journals(l)) != 1 {
		t.Errorf("with another CA it is %s and then %s, and %q are left", first, second, Journals(l))
	}
}

func TestAbandoningChangesNothingButTheJournal(t *testing.T) {
	l := halfWay(t, Apply)
	if found := UnfinishedWork(l, "slipway"); len(found) != 1 || !strings.Contains(found[0].Summary, l.Manifest(layout.Scheduler)) {
		t.Errorf("found %v", found)
	}
	all, err := Abandon(t.Context(), l)
	if err != nil || len(all) != 1 || len(all[0].Changed) != 2 || !host.Exists(all[0].Journal) || !host.Exists(l.Manifest(layout.Scheduler)) {
		t.Fatalf("got %+v, %v", all, err)
	}
	if got := verdict(l, Options{}, Upgrade); got != "silent" {
		t.Errorf("the next operation is %s", got)
	}
}
