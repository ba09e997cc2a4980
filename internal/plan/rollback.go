package plan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/jsonfield"
)

// RollbackStep is the step name on a rollback's events.
const RollbackStep = "rollback"

// RollbackFiles puts back, newest first, the files changed since the last irreversible action, and owes
// their restarts again. The caller pays those and waits for health, and then calls RollbackObjects:
// the API that holds the objects may be what is broken.
func (r *Runner) RollbackFiles() error {
	view := r.View(RollbackStep)
	if barrier := r.Journal.barrier(); barrier != "" {
		view.Notef("going back only as far as a step that cannot be undone: %s", barrier)
	}
	return r.putBack(view, func(entry undo) bool { return entry.Path != "" })
}

// takeBack follows an action's failure. It returns that failure, with any of its own.
func (r *Runner) takeBack(ctx context.Context, view View, action Action, failure error) error {
	if action.Tries == "" || ctx.Err() != nil || !r.WouldPutBack(action.Tries) {
		return failure
	}
	err := r.putBack(view, func(entry undo) bool { return entry.Path == action.Tries })
	if err == nil {
		err = action.Do(ctx)
	}
	if err == nil {
		view.Notef("it works again with the old %s", action.Tries)
		err = r.Journal.settle(action.Settles)
	}
	if err != nil {
		return errors.Join(failure, err)
	}
	return failure
}

func (r *Runner) putBack(view View, chosen func(undo) bool) error {
	return r.Journal.unwind(chosen, func(entry undo) error {
		// A file that was written several times goes straight to its first content: its reader must not act on the others.
		if r.Journal.undos(entry.Path) > 1 && r.Journal.wrote(entry.Path, entry.File) {
			return r.Journal.update(func(r *record) {
				first := &r.Undo[slices.IndexFunc(r.Undo, func(older undo) bool { return older.Path == entry.Path })]
				first.Owes = slices.Concat(first.Owes, entry.Owes)
			})
		}
		now, err := readFile(entry.Path)
		if err != nil || now.same(entry.File) {
			return err
		}
		if !r.Journal.wrote(entry.Path, now) && now.Exists {
			view.Warn(finding.Warnf("", "%s was changed by someone else in the meantime, and stays as it is", entry.Path))
			return nil
		}
		if err := r.Journal.update(func(r *record) { r.owe(entry.Owes) }); err != nil {
			return err
		}
		if err := putFile(File{Path: entry.Path}, entry.File); err != nil {
			return err
		}
		r.report(Event{Kind: Changed, Step: RollbackStep, Text: "put back " + entry.Path})
		return nil
	})
}

// RollbackObjects takes back, newest first, what was written to objects since the last irreversible action.
// Whatever others have written to them meanwhile stays.
func (r *Runner) RollbackObjects(ctx context.Context) error {
	return r.Journal.unwind(func(entry undo) bool { return entry.Key != "" }, func(entry undo) error {
		err := ErrStale
		for tries := 0; errors.Is(err, ErrStale) && tries < staleLimit; tries++ {
			err = r.revertObject(ctx, entry)
		}
		if err != nil {
			return fmt.Errorf("cannot put back %s: %w", entry.Label, err)
		}
		return nil
	})
}

func (r *Runner) revertObject(ctx context.Context, entry undo) error {
	view := r.View(RollbackStep)
	if entry.Wrote == nil {
		view.Warn(finding.Warnf("", "%s stays as it is: the earlier slipway that changed it did not record which fields", entry.Label).
			Next("see `slipway diff` for what differs"))
		return nil
	}
	now, err := view.Object(ctx, entry.Key)
	if err != nil {
		return err
	}
	reverted, whole, err := jsonfield.Revert(entry.Object, entry.Wrote.Object, now)
	if err != nil {
		return err
	}
	if !bytes.Equal(reverted, now) {
		if err := r.Store.Save(ctx, entry.Key, now, reverted); err != nil {
			return err
		}
		r.report(Event{Kind: Changed, Step: RollbackStep, Text: "put back " + entry.Label})
	}
	if !whole {
		view.Warn(finding.Warnf("", "%s was changed by someone else in the meantime, and keeps their change", entry.Label))
	}
	return nil
}

// unwind drops each entry once it is restored, so that a rollback that is cut short can go on.
func (j *Journal) unwind(chosen func(undo) bool, restore func(undo) error) error {
	j.mu.Lock()
	count := len(j.record.Undo)
	j.mu.Unlock()
	for i := count - 1; i >= 0; i-- {
		j.mu.Lock()
		entry := j.record.Undo[i]
		j.mu.Unlock()
		if !chosen(entry) {
			continue
		}
		if err := restore(entry); err != nil {
			return err
		}
		if err := j.update(func(r *record) { r.Undo = slices.Delete(r.Undo, i, i+1) }); err != nil {
			return err
		}
	}
	return nil
}

// CanRollBack reports whether there is a change to put back.
func (r *Runner) CanRollBack() bool {
	journal := r.journal()
	journal.mu.Lock()
	defer journal.mu.Unlock()
	return len(journal.record.Undo) > 0
}

// WouldPutBack reports whether a rollback would restore a file.
func (r *Runner) WouldPutBack(path string) bool {
	return r.journal().undos(path) > 0
}

func (j *Journal) undos(path string) (count int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, entry := range j.record.Undo {
		if entry.Path == path {
			count++
		}
	}
	return count
}

func (j *Journal) keep(paths []string) error {
	return j.update(func(r *record) {
		r.Undo = slices.DeleteFunc(r.Undo, func(entry undo) bool { return slices.Contains(paths, entry.Path) })
	})
}

func (j *Journal) barrier() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record.Barrier
}
