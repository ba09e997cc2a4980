package node

import (
	"slipway/internal/host"
	"slipway/internal/layout"
)

// Rejoin replaces a control plane's etcd member after a recovery. It cannot be abandoned, since the member's data is gone.
// Like every journal, its own is removed by slipway's reset and by a restore.
const Rejoin Operation = "rejoin"

// RejoinMarker is the anchor of Rejoin's journal. It lies in the kubelet's folder, which kubeadm's reset empties too.
func RejoinMarker(l layout.Layout) string { return l.KubeletDir() + "/.slipway-rejoin" }

// Rejoining reports a control plane that has begun to leave a lost etcd, and has not finished joining the recovered one.
func Rejoining(l layout.Layout) bool {
	return host.Exists(RejoinMarker(l)) && host.Exists(Rejoin.JournalPath(l))
}
