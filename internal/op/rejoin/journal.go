package rejoin

import (
	"context"
	"encoding/json"
	"os"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

// Leave and Run share one journal, which holds these.
const (
	// leaving is owed from the first change of Leave until its last.
	leaving = "leave"
	// etcdManifestBefore is the content of etcd's manifest before it was first held.
	etcdManifestBefore = "etcd-manifest"
	// lineageBefore is that of the member's data when it first left.
	lineageBefore = "etcd-lineage"
)

// Waiting is true from the first change of Leave until Run has finished.
func Waiting(l layout.Layout) bool { return node.Rejoining(l) }

// removeMarker follows the end of the journal. A marker that stays behind means nothing.
func removeMarker(n *node.Node) error {
	if n.DryRun {
		return nil
	}
	return atomicfile.Remove(node.RejoinMarker(n.Facts.Layout))
}

// Left reports a member that Leave has stopped, or has begun to stop. One that has joined again runs, though its host may still be Waiting.
func Left(l layout.Layout) bool {
	return Waiting(l) && (node.RejoinJournal(l).Owed(leaving) || staticpod.Held(node.Manifest(plan.Disk(), l, layout.Etcd)))
}

// LineageBefore is that of the data which a waiting host had. It is zero if that was not known.
func LineageBefore(l layout.Layout) (lineage etcd.Lineage) {
	text, _ := node.RejoinJournal(l).Recall(lineageBefore)
	_ = json.Unmarshal([]byte(text), &lineage) // a journal from an earlier slipway has none
	return lineage
}

// planLineage notes it before the data goes. A later run can then tell the cluster that this host left from any older one.
func planLineage(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	local, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err != nil || local == nil {
		return nil, err
	}
	text, err := json.Marshal(local.ReadState(ctx).Lineage)
	return []plan.Change{plan.Action{Do: func(context.Context) error {
		_, err := v.Remember(lineageBefore, func() (string, error) { return string(text), nil })
		return err
	}}}, err
}

func hasMember(v plan.View, l layout.Layout) bool { return v.Exists(l.Manifest(layout.Etcd)) }

// open takes an etcd host, or a control plane with or without a member.
func open(ctx context.Context, options node.Options) (*node.Node, error) {
	if err := options.RequirePrivilege(nil); err != nil {
		return nil, err
	}
	l := host.Layout()
	needed := []string{l.Manifest(layout.APIServer), l.Kubeconfig(layout.KubeletConf)}
	if node.IsEtcdHost(l) {
		needed = []string{l.Manifest(layout.Etcd)}
	}
	for _, path := range needed {
		if _, err := os.Stat(path); err != nil {
			return nil, finding.Errorf("", "this machine is neither a control plane nor an etcd host with a member").Quoting(err.Error()).
				Next("run `%s reset` here, and join it again", options.Program)
		}
	}
	n, err := node.OpenHost(ctx, options, node.Rejoin, node.RejoinMarker(l))
	if err != nil {
		return nil, err
	}
	n.Local, err = node.ReadLocal(ctx, options.Program)
	if err != nil {
		n.Close(&err)
		return nil, err
	}
	return n, nil
}
