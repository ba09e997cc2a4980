package node

import (
	"slipway/internal/host"
	"slipway/internal/layout"
)

// Regroup takes a member of an etcd that has no quorum to a new address. Like Rejoin, it goes on beside any unfinished operation,
// since that needs the quorum too.
const Regroup Operation = "regroup"

// Regrouping reports a member that was left half way to its new address.
func Regrouping(l layout.Layout) bool {
	unfinished, err := Unfinished(l, Regroup)
	return unfinished || err != nil && host.Exists(Regroup.JournalPath(l)) // the operation itself reports a damaged journal
}
