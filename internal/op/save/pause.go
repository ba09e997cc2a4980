package save

import (
	"context"
	"fmt"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/shelf"
)

// findPause gives nil only for a node whose own data is known not to be a restored cluster's.
// A drill's kubeconfigs may lead to the real cluster, so no other API server is believed.
func (s Scheduled) findPause(ctx context.Context, local node.Local, found node.Found) (pause *shelf.Pause, err error) {
	if err := refuseDuringRestore(s.spec.Layout); err != nil {
		return nil, err
	}
	if found.API != nil && found.API.Server() != s.spec.LocalAPIURL() {
		found, err = local.FindConfig(ctx, s.v, node.Search{Fallbacks: []node.Source{node.FromEtcd}})
	}
	if err == nil {
		pause, err = shelf.PauseRecord.Read(ctx, found.Reader)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether backups are paused: %w", err)
	}
	return pause, nil
}

// refuseDuringRestore covers the time in which a restored etcd runs, and the restore has yet to record the pause.
func refuseDuringRestore(l layout.Layout) error {
	unfinished, err := node.Unfinished(l, node.Restore)
	if err != nil || !unfinished {
		return err
	}
	return finding.Errorf(shelf.PausedFinding, "scheduled backups wait, since a restore is unfinished on this host").
		Next("finish it with the same `slipway restore` or `slipway etcd recover`, or give it up with `slipway abandon`")
}
