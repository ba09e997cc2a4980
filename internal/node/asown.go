package node

import (
	"context"
	"maps"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// OtherJournals are those of the operations that can be finished after this one.
func (o Operation) OtherJournals(l layout.Layout) []string {
	return slices.DeleteFunc(Journals(l), func(path string) bool {
		return path == o.JournalPath(l) || !strings.HasSuffix(path, ".journal")
	})
}

// PlanAsOwn is for an operation that edits a manifest and does not render it.
// The new content counts as slipway's own work wherever the old content did.
func (n *Node) PlanAsOwn(spec *config.Spec, editor Operation, path string, before, now []byte) ([]plan.Change, error) {
	l, state := spec.Layout, &n.State
	changes := []plan.Change{plan.Action{Do: func(context.Context) error {
		for _, journal := range editor.OtherJournals(l) {
			if err := plan.CountAsWritten(journal, path, before, now); err != nil {
				return err
			}
		}
		return nil
	}}}
	if state.Rendered[path] != Hash(before) {
		return changes, nil
	}
	state.Rendered = maps.Clone(state.Rendered)
	state.Rendered[path] = Hash(now)
	// A view that has written nothing, or the other manifests would be recorded as rendered too.
	if record := n.EtcdHost; record != nil {
		files, err := PlanEtcdHost(plan.Disk(), spec, record.Cluster, *state)
		return append(changes, files...), err
	}
	files, err := state.Plan(plan.Disk(), l)
	return append(changes, files...), err
}
