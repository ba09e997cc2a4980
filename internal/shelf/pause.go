package shelf

import (
	"context"
	"time"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// PauseRecord exists from a restore until the operator says that the cluster is the real one.
// A drill's copy has the real cluster's identity and credentials, so nothing else tells the two apart.
const PauseRecord kube.Record[*Pause] = "slipway-backups-paused"

// PausedFinding names the notice of a Pause.
const PausedFinding = "BackupsPaused"

// Pause keeps a restored cluster from writing or deleting anything in the store.
type Pause struct {
	// RestoredFrom is when the backup was taken.
	RestoredFrom time.Time `json:"restoredFrom"`
}

// Notice says so, and how it ends.
func (p Pause) Notice() finding.Finding {
	return finding.Warnf(PausedFinding, "scheduled backups are paused, since this cluster was restored from a backup of %s", p.RestoredFrom.Format(time.RFC3339)).
		Next("if this is the real cluster and not a drill, run `slipway backup resume`")
}

// Report gives the last good backup of a cluster that has a schedule, and what is wrong with its backups.
func Report(ctx context.Context, api *kube.Client, now time.Time) (*Good, finding.List, error) {
	pause, err := PauseRecord.Read(ctx, api)
	if err != nil {
		return nil, nil, err
	}
	history, err := Record.Read(ctx, api)
	switch {
	case err != nil:
		return nil, nil, err
	case pause != nil:
		return history.Last, finding.List{pause.Notice()}, nil
	}
	return history.Last, history.Findings(now), nil
}
