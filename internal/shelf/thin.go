package shelf

import (
	"context"
	"slices"
	"time"
)

// Periods gives the end of the period that a time is in. For a schedule, that is its next firing.
type Periods func(time.Time) (time.Time, error)

// Surplus gives the indexes of the backups that may go, of those taken at these times, oldest first.
// The newest keep stay. So does the first in each of the newest keep periods that have one, which a burst therefore cannot push out.
func Surplus(taken []time.Time, keep int, periods Periods) (surplus []int, err error) {
	if len(taken) <= keep {
		return nil, nil
	}
	var firsts []int
	var end time.Time
	for n, at := range taken {
		if at.Before(end) {
			continue
		}
		firsts = append(firsts, n)
		if end, err = periods(at); err != nil {
			return nil, err
		}
	}
	firsts = firsts[max(0, len(firsts)-keep):]
	for n := range len(taken) - keep {
		if !slices.Contains(firsts, n) {
			surplus = append(surplus, n)
		}
	}
	return surplus, nil
}

// counts reports a backup that has a place in the history. One from an outage has none, so that no outage costs a backup from before it.
func (i Item) counts() bool { return i.Good && i.Outage == "" }

// Thin deletes what a cluster no longer needs now that it has the backup of this name. It does nothing unless that one counts.
func Thin(ctx context.Context, s Shelf, name string, keep int, periods Periods) (deleted []string, err error) {
	items, err := List(ctx, s)
	if err != nil {
		return nil, err
	}
	old, err := outdated(items, name, max(keep, 1), periods)
	if err != nil {
		return nil, err
	}
	for _, item := range old {
		// The record goes first. A run that is cut off then leaves an unproven backup, which the next one deletes.
		if item.Good && item.Taker != "" {
			if err := s.Delete(ctx, item.Name+goodSuffix); err != nil {
				return deleted, err
			}
		}
		if err := s.Delete(ctx, item.Name); err != nil {
			return deleted, err
		}
		deleted = append(deleted, item.Name)
	}
	return deleted, nil
}

func outdated(items []Item, name string, keep int, periods Periods) ([]Item, error) {
	at := slices.IndexFunc(items, func(item Item) bool { return item.Name == name })
	if at < 0 || !items[at].counts() {
		return nil, nil
	}
	var history, others []Item
	var taken []time.Time
	// Those with a later time stay, and do not count: one of the clocks is wrong.
	for _, item := range items[:at+1] {
		switch {
		case item.Cluster != items[at].Cluster:
		case item.counts():
			history = append(history, item)
			taken = append(taken, item.Time)
		default:
			others = append(others, item)
		}
	}
	surplus, err := Surplus(taken, keep, periods)
	if err != nil || len(history) < keep {
		return nil, err
	}
	// The others go once they are older than the whole history that stays.
	oldest := 0
	for slices.Contains(surplus, oldest) {
		oldest++
	}
	old := slices.DeleteFunc(others, func(item Item) bool { return !item.Time.Before(taken[oldest]) })
	for _, n := range surplus {
		old = append(old, history[n])
	}
	return old, nil
}
