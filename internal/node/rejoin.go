package node

import (
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// Rejoin replaces a control plane's etcd member after a recovery. It cannot be abandoned, since the member's data is gone.
// Like every journal, its own is removed by slipway's reset and by a restore.
const Rejoin Operation = "rejoin"

// RejoinMarker is the anchor of Rejoin's journal. It lies in the kubelet's folder, which kubeadm's reset empties too.
func RejoinMarker(l layout.Layout) string { return l.KubeletDir() + "/.slipway-rejoin" }

// OwesFounding is owed in Rejoin's journal while a recovery makes this host's member the whole of etcd.
const OwesFounding = "found"

// founding reports a member that has left etcd to become the whole of it, from RecoveryFile.
func founding(l layout.Layout) bool {
	if !Rejoining(l) || !host.Exists(RecoveryFile) {
		return false
	}
	return RejoinJournal(l).Owed(OwesFounding)
}

// RejoinJournal is a look at it. A damaged one is empty, and the operation itself reports it.
func RejoinJournal(l layout.Layout) plan.View {
	journal, _ := Rejoin.journal(l, RejoinMarker(l))
	return (&plan.Runner{Journal: journal}).View("")
}

// Rejoining reports a control plane or an etcd host that has begun to leave a lost etcd, and has not finished joining the recovered one.
func Rejoining(l layout.Layout) bool {
	return host.Exists(RejoinMarker(l)) && host.Exists(Rejoin.JournalPath(l))
}
