package save

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/node"
	"slipway/internal/node/copies"
	"slipway/internal/node/rehearsal"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

const (
	// lateAfter allows for a backup that takes a while, or that waits for an operator.
	lateAfter = 15 * time.Minute
	// failureLifetime ends the warning about a node that no longer tries.
	failureLifetime = 24 * time.Hour
	// longestBackup ends one whose store has fallen silent.
	longestBackup = 2 * time.Hour
)

// Scheduled is one firing of a control plane's timer. The timers take turns, and each backs up if its store lacks this period's backup.
// So a shared store gets one, and a folder on each host's own disk gets one each.
type Scheduled struct {
	node.Options
	// Defragment follows a good backup, if the Settings ask for that.
	Defragment func(context.Context) error

	spec     *config.Spec
	settings config.Backups
	// api is nil when no API server answers.
	api *kube.Client
	// pause is set for a restored cluster.
	pause *shelf.Pause
	// periods are the schedule's.
	periods shelf.Periods
	v       plan.View
}

// Run does nothing when no backup is due.
func (s Scheduled) Run(ctx context.Context) error {
	s.v = view(s.Options)
	if err := s.describe(ctx); err != nil || !s.scheduled() {
		return err
	}
	for {
		err := s.runInTurn(ctx)
		if !errors.Is(err, lock.ErrOperator) {
			return err
		}
		s.v.Notef("giving way to an operator's run; the backup starts again after it")
	}
}

// Prove reads what a backup reads first: the stored config, and the list of the store's backups.
func (s Scheduled) Prove(ctx context.Context) error {
	s.v = view(s.Options)
	if err := s.describe(ctx); err != nil || !s.scheduled() {
		return err
	}
	store, err := shelf.Open(s.settings.To, s.settings.S3, os.ReadFile)
	if err != nil {
		return err
	}
	if folder, local := store.(shelf.Folder); local {
		if err := host.MayWrite(string(folder)); err != nil {
			return fmt.Errorf("cannot write in %s: %w", folder, err)
		}
		return nil
	}
	_, err = store.Sizes(ctx)
	return err
}

// runInTurn gives way to an operator's run at any point but a defragmentation, which etcd would go on with.
func (s Scheduled) runInTurn(ctx context.Context) error {
	turn, err := timer.TakeTurn(ctx, s.spec.Layout.Kubeconfig(layout.AdminConf), "backup", func(text string) { s.v.Notef("%s", text) })
	if err != nil {
		return err
	}
	defer turn.Release()
	var taken bool
	err = turn.UntilOperator(ctx, func(ctx context.Context) (err error) {
		taken, err = s.takeIfDue(ctx)
		return err
	})
	if err != nil || !taken || !s.settings.Defragment {
		return err
	}
	return s.Defragment(ctx)
}

// takeIfDue looks at the cluster again, since the turn may have been long in coming.
func (s *Scheduled) takeIfDue(ctx context.Context) (taken bool, err error) {
	if err := s.describe(ctx); err != nil || !s.scheduled() {
		return false, err
	}
	history := s.history(ctx)
	good, err := s.backUp(ctx, history)
	if s.api != nil && err == nil {
		copies.Secure(ctx, s.v, s.spec.Settings) // the Settings may have got their recipients since
	}
	if ctx.Err() != nil { // a backup that was interrupted has not failed, and is still due
		return false, ctx.Err()
	}
	if good != nil || err != nil {
		s.note(ctx, history, good, err)
	}
	return good != nil, err
}

func (s *Scheduled) describe(ctx context.Context) error {
	spec, local, found, err := findSpec(ctx, s.v, s.Program)
	if err != nil {
		return err
	}
	s.spec = spec
	s.api, s.settings = found.API, *cmp.Or(s.spec.Settings.Backups, new(config.Backups))
	s.periods = func(at time.Time) (time.Time, error) { return host.NextElapse(ctx, s.settings.Schedule, at) }
	s.pause, err = s.findPause(ctx, local, found)
	return err
}

// findSpec needs no API server.
func findSpec(ctx context.Context, v plan.View, program string) (spec *config.Spec, local node.Local, found node.Found, err error) {
	if local, err = node.ReadLocal(ctx, program); err != nil {
		return nil, local, found, err
	}
	if found, err = local.FindConfig(ctx, v, node.Search{Everywhere: true, Fallbacks: []node.Source{node.FromEtcd}}); err != nil {
		return nil, local, found, err
	}
	spec, err = local.Spec(found.Stored)
	return spec, local, found, err
}

// scheduled reports whether the cluster is to be backed up. It says so if a pause is what stands in the way.
func (s Scheduled) scheduled() bool {
	if s.spec.Settings.Backups == nil {
		return false
	}
	if s.pause != nil {
		s.v.Warn(s.pause.Notice())
	}
	return s.pause == nil
}

// history is empty when it cannot be read: a backup too many does no harm.
func (s Scheduled) history(ctx context.Context) (history shelf.History) {
	if s.api != nil {
		history, _ = shelf.Record.Read(ctx, s.api)
	}
	return history
}

// backUp gives nothing when no backup is due.
func (s Scheduled) backUp(ctx context.Context, history shelf.History) (*shelf.Good, error) {
	ctx, cancel := context.WithTimeout(ctx, longestBackup)
	defer cancel()
	r, err := s.openRound(ctx)
	if err != nil {
		return nil, err
	}
	if !s.due(history, r.existing) {
		s.v.Notef("no backup is due")
		return nil, nil
	}
	inTheClear, rehearse, end := s.prepareRehearsal(ctx)
	defer end()
	item, err := r.write(ctx, inTheClear)
	if err != nil {
		return nil, err
	}
	return r.prove(ctx, item, rehearse)
}

// due goes by the record, which knows of failures and changed Settings, and by the cluster's backups in the store.
func (s Scheduled) due(history shelf.History, existing []shelf.Item) bool {
	now := time.Now()
	_, failed := history.Failures[s.spec.Node.Name]
	changed := history.Last == nil || history.Settings != node.Hash(s.settings)
	if s.api != nil && (failed || changed || !now.Before(history.Next)) {
		return true
	}
	for _, item := range slices.Backward(existing) {
		fromAWrongClock := item.Time.After(now.Add(time.Minute))
		if item.Good && !fromAWrongClock {
			next, err := s.periods(item.Time)
			return err != nil || !now.Before(next)
		}
	}
	return true
}

// prepareRehearsal takes the archive before it is encrypted, since the host has no key to open it with.
func (s Scheduled) prepareRehearsal(ctx context.Context) (inTheClear io.Writer, rehearse func() error, end func()) {
	if !s.settings.Rehearse {
		return io.Discard, func() error { return nil }, func() {}
	}
	place, err := rehearsal.Open(ctx, s.Report)
	if err != nil { // the backup is taken all the same
		return io.Discard, func() error { return err }, func() {}
	}
	spool := place.Spool()
	return spool, func() error {
		seen, err := rehearseSpool(ctx, place, spool, s.Program)
		if err == nil {
			seen.Tell(s.v)
		}
		return err
	}, func() { place.Close(ctx) }
}

// clusterID names the backups. The node keeps it for the day that no API server answers.
func (s Scheduled) clusterID(ctx context.Context) (string, error) {
	l := s.spec.Layout
	if s.api != nil {
		if uid, err := node.ReadUID(ctx, s.api); err == nil {
			_ = node.RememberUID(l, uid) // a full disk must not stop a backup that goes elsewhere
			return shelf.ClusterID(uid), nil
		}
	}
	if uid := node.Identity(l).UID; uid != "" {
		return shelf.ClusterID(uid), nil
	}
	id, err := os.ReadFile(timer.FormerDir(l) + "/cluster-id") // where the first releases kept it
	return string(id), err
}

func (s Scheduled) note(ctx context.Context, history shelf.History, good *shelf.Good, failure error) {
	failures := map[string]shelf.Failure{}
	for name, earlier := range history.Failures {
		// An object store that works for one control plane works again.
		if name != s.spec.Node.Name && time.Since(earlier.Time) < failureLifetime && (good == nil || !strings.HasPrefix(s.settings.To, config.S3Scheme)) {
			failures[name] = earlier
		}
	}
	if history.Failures = failures; failure != nil {
		failures[s.spec.Node.Name] = shelf.Failure{Time: time.Now().UTC().Truncate(time.Second), Cause: failure.Error()}
	}
	var err error
	if good != nil {
		history.Settings, history.Last = node.Hash(s.settings), good
		history.Next, err = s.periods(good.Time)
		history.Overdue = history.Next.Add(lateAfter)
	}
	if err == nil && s.api != nil {
		err = shelf.Record.Write(ctx, s.api, history)
	}
	if err != nil {
		s.v.Warn(finding.Warnf(shelf.Finding, "the outcome could not be noted in the cluster").Quoting(err.Error()))
	}
}
