package save

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/timer"
	"slipway/internal/shelf"
)

// Resume lets a restored cluster use its store again, and starts a backup.
func Resume(ctx context.Context, options node.Options) (err error) {
	if err := needControlPlane(options); err != nil {
		return err
	}
	options.Command = condition.ResumeBackups
	n, err := node.Open(ctx, options, node.NoJournal)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	if err := refuseDuringRestore(n.Facts.Layout); err != nil {
		return err
	}
	v := n.View("backup")
	found, err := n.FindConfig(ctx, v, node.Search{})
	if err != nil {
		return err
	}
	spec, err := n.Spec(found.Stored)
	if err != nil {
		return err
	}
	wasPaused, err := endPause(ctx, found.API)
	switch {
	case err != nil:
		return err
	case !wasPaused:
		v.Notef("backups are not paused")
		return nil
	case spec.Settings.Backups == nil:
		v.Notef("backups are no longer paused; the Settings have no schedule yet")
		return nil
	}
	v.Notef("backups to %s are no longer paused", spec.Settings.Backups.To)
	if _, err := host.Systemctl(ctx, "start", "--no-block", timer.BackupUnit); err != nil {
		v.Warn(finding.Warnf(shelf.Finding, "the first backup could not be started now").Quoting(err.Error()).
			Next("run `%s apply`, which sets up the timer", options.Program))
	}
	return nil
}

// endPause also drops the history, which is from before the backup that was restored. That makes a backup due at once.
func endPause(ctx context.Context, api *kube.Client) (wasPaused bool, err error) {
	pause, err := shelf.PauseRecord.Read(ctx, api)
	if err != nil || pause == nil {
		return false, err
	}
	if err := api.Discard(ctx, shelf.Record.Path()); err != nil {
		return true, err
	}
	return true, api.Discard(ctx, shelf.PauseRecord.Path())
}
