package rejoin

import (
	"context"
	"os"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
)

// Leave and Run share one journal, which holds these.
const (
	// leaving is owed from the first change of Leave until its last.
	leaving = "leave"
	// etcdManifestBefore is the content of etcd's manifest before it was first held.
	etcdManifestBefore = "etcd-manifest"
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

// otherJournals are those of the operations that can be finished afterwards.
func otherJournals(l layout.Layout) []string {
	return slices.DeleteFunc(node.Journals(l), func(path string) bool {
		return path == node.Rejoin.JournalPath(l) || !strings.HasSuffix(path, ".journal")
	})
}

// open takes a control plane that runs its own etcd.
func open(ctx context.Context, options node.Options) (*node.Node, error) {
	if err := options.RequirePrivilege(nil); err != nil {
		return nil, err
	}
	l := host.Layout()
	for _, path := range []string{l.Manifest(layout.APIServer), l.Manifest(layout.Etcd), l.Kubeconfig(layout.KubeletConf)} {
		if _, err := os.Stat(path); err != nil {
			return nil, finding.Errorf("", "this machine is not a control plane with an etcd member of its own").Quoting(err.Error()).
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
