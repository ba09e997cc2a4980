package node

import (
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// Unfinished reports whether an operation such as "init" stopped half way on this host, so that running it again would carry on.
func Unfinished(l layout.Layout, operation string) (bool, error) {
	journal, err := plan.OpenJournal(journalPath(l, operation), "")
	return err == nil && journal.Resumed(), err
}
