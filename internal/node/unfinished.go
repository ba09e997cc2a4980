package node

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/plan"
)

// Operation names a command that keeps a journal.
type Operation string

// The operations.
const (
	NoJournal Operation = ""
	Init      Operation = "init"
	Join      Operation = "join"
	Restore   Operation = "restore"
	Apply     Operation = "apply"
	Convert   Operation = "convert"
	Upgrade   Operation = "upgrade"
	Renew     Operation = "renew"
	Rotate    Operation = "rotate"
	// TakeOver turns a host's etcd service into a static pod.
	TakeOver Operation = "takeover"
	// Reset ends all the others, and needs no journal of its own.
	Reset Operation = "reset"
)

const unfinishedCheck = "Unfinished"

func journaled() []Operation {
	return []Operation{Init, Join, Restore, Apply, Convert, TakeOver, Upgrade, Renew, Rotate}
}

func (o Operation) buildsNode() bool { return o == Init || o == Join || o == Restore }

// JournalPath is where the operation's journal lies.
func (o Operation) JournalPath(l layout.Layout) string {
	return l.StateDir() + "/" + string(o) + ".journal"
}

// Journals lists every journal on the host, those that were set aside included.
func Journals(l layout.Layout) []string {
	paths, _ := filepath.Glob(l.StateDir() + "/*.journal*") // the pattern is well formed
	return paths
}

func (o Operation) journal(l layout.Layout, caFile string) (*plan.Journal, error) {
	if o.buildsNode() {
		return plan.OpenJournal(o.JournalPath(l), caFile, plan.ToSecrets)
	}
	return plan.OpenJournal(o.JournalPath(l), caFile, plan.ToAnchor)
}

// Unfinished reports whether an operation stopped half way on this host, so that running it again would carry on.
func Unfinished(l layout.Layout, operation Operation) (bool, error) {
	journal, err := operation.journal(l, "")
	return err == nil && journal.Resumed(), err
}

// UnfinishedOperations lists those that stopped half way.
func UnfinishedOperations(l layout.Layout) (all []Operation, err error) {
	for _, operation := range journaled() {
		if unfinished, err := Unfinished(l, operation); err != nil {
			return nil, err
		} else if unfinished {
			all = append(all, operation)
		}
	}
	return all, nil
}

// halfDone is empty unless the journal has changes that still stand.
func (o Operation) halfDone(journal *plan.Journal, program string) finding.List {
	changed := journal.Standing()
	if len(changed) == 0 {
		return nil
	}
	const shown = 5
	if len(changed) > shown {
		changed = append(changed[:shown], fmt.Sprintf("and %d more", len(changed)-shown))
	}
	return finding.List{finding.Warnf(unfinishedCheck, "this node has an unfinished %s, which has changed: %s", o, strings.Join(changed, ", ")).
		Next("unless it is still running, finish it by running that command again, or give it up with `%s abandon`", program)}
}

// UnfinishedWork names each operation that has left the node half changed.
func UnfinishedWork(l layout.Layout, program string) (found finding.List) {
	for _, operation := range journaled() {
		if journal, err := operation.journal(l, ""); err != nil {
			found = append(found, finding.From(err)...)
		} else {
			found = append(found, operation.halfDone(journal, program)...)
		}
	}
	return found
}

// excludes keeps a node to one unfinished operation: an old journal would roll back over the work of a later one.
// A renewal has nothing to roll back and must never wait, and a restore replaces whatever it finds.
func (o Options) excludes(own, unfinished Operation) bool {
	partOfBuilding := own.buildsNode() && o.Phase != "" // callers of kubeadm finish a failed init by its phases
	return !o.DryRun && unfinished != Renew && !partOfBuilding && slices.Contains([]Operation{Init, Join, Apply, Convert, TakeOver, Upgrade, Rotate}, own)
}

// judgeUnfinished names the work of other operations, and sets aside the journals that no longer describe the node.
func (o Options) judgeUnfinished(l layout.Layout, own Operation) error {
	if own == Reset {
		return nil
	}
	var found finding.List
	for _, operation := range journaled() {
		journal, err := operation.journal(l, "")
		var of finding.List
		switch {
		case err != nil:
			of = finding.From(err).Ignoring([]string{"all"})
		case journal.EndedBy != "" && !o.DryRun:
			aside, err := operation.setAside(l)
			if err != nil {
				return err
			}
			found = append(found, finding.Warnf(unfinishedCheck, "an unfinished %s can no longer be finished or rolled back, since %s has changed", operation, journal.EndedBy).
				Next("unless the node was reset since, see what it left with `%s diff`; the old contents are in %s", o.Program, aside))
		default:
			of = operation.halfDone(journal, o.Program)
		}
		if len(of) > 0 && operation != own {
			if o.excludes(own, operation) {
				of[0].Severity = finding.Error
			}
			found = append(found, of...)
		}
	}
	return (&plan.Runner{Report: o.Report}).View(Preflight).Judge(found)
}

func (o Operation) setAside(l layout.Layout) (string, error) {
	aside := o.JournalPath(l) + ".abandoned"
	return aside, atomicfile.Rename(o.JournalPath(l), aside)
}

// Abandoned is an operation that was given up.
type Abandoned struct {
	Operation Operation `json:"operation"`
	// Changed lists the files and objects that stay as it left them.
	Changed []string `json:"changed"`
	// Journal has their old contents.
	Journal string `json:"journal"`
}

// Abandon gives up what is unfinished, and changes nothing else.
func Abandon(ctx context.Context, l layout.Layout) ([]Abandoned, error) {
	unlock, err := lock.Node(ctx, l.StateDir())
	if err != nil {
		return nil, err
	}
	defer unlock()
	all := []Abandoned{}
	for _, operation := range journaled() {
		if !host.Exists(operation.JournalPath(l)) {
			continue
		}
		abandoned := Abandoned{Operation: operation}
		if journal, err := operation.journal(l, ""); err == nil { // a damaged one can be given up too
			abandoned.Changed = journal.Standing()
		}
		if abandoned.Journal, err = operation.setAside(l); err != nil {
			return nil, err
		}
		all = append(all, abandoned)
	}
	return all, nil
}
