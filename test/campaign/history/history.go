// Package history records what clients read and wrote, and checks that it is linearizable.
//
// Each key is a register. A write names the value that it replaces, and no value is written twice, so a lost write
// shows in the next read. Only two losses are allowed, as docs/backup.md and docs/etcd.md state them:
// a restore goes back to its backup, and a lost quorum costs the writes that the survivor had not committed.
package history

import (
	"sync"
	"time"
)

// Initial is the value with which each key begins.
const Initial = "initial"

type kind string

const (
	read       kind = "read"
	write      kind = "write"
	backUp     kind = "back up"
	restore    kind = "restore"
	mayRestore kind = "perhaps restore"
	committed  kind = "the survivor is up to date"
	loseQuorum kind = "lose the quorum"
)

// Span is the time within which something took effect.
type Span struct{ Began, Ended time.Time }

// Since is the span that ends now.
func Since(began time.Time) Span { return Span{Began: began, Ended: time.Now()} }

type event struct {
	// Span has no end for a write that was never acknowledged.
	Span
	kind kind
	// key is empty for an event that concerns all keys.
	key        string
	old, value string
}

// History is safe for concurrent use.
type History struct {
	mu     sync.Mutex
	events []*event
}

func (h *History) add(e event) *event {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, &e)
	return &e
}

// Read records a read that was answered.
func (h *History) Read(span Span, key, value string) {
	h.add(event{Span: span, kind: read, key: key, value: value})
}

// Write records a write before it is sent. Until it is acknowledged, it may take effect at any time or never.
func (h *History) Write(began time.Time, key, old, value string) (acknowledge func(time.Time)) {
	e := h.add(event{Span: Span{Began: began}, kind: write, key: key, old: old, value: value})
	return func(ended time.Time) {
		h.mu.Lock()
		defer h.mu.Unlock()
		e.Ended = ended
	}
}

// BackUp records a backup, which takes the place of the one before.
func (h *History) BackUp(span Span) { h.add(event{Span: span, kind: backUp}) }

// Restore records that the cluster went back to the backup.
func (h *History) Restore(span Span) { h.add(event{Span: span, kind: restore}) }

// MayRestore records a restore that was cut off, or one that carried on after it.
func (h *History) MayRestore(span Span) { h.add(event{Span: span, kind: mayRestore}) }

// Committed records a read through the member that is to survive, which therefore holds every earlier write.
func (h *History) Committed(span Span) { h.add(event{Span: span, kind: committed}) }

// LoseQuorum records that the other members are gone. The latest writes since Committed may have gone with them.
func (h *History) LoseQuorum(span Span) { h.add(event{Span: span, kind: loseQuorum}) }

// Counts are the answered reads and the acknowledged writes.
func (h *History) Counts() (reads, writes int) {
	for _, e := range h.copyOfEvents() {
		switch {
		case e.kind == read:
			reads++
		case e.kind == write && !e.Ended.IsZero():
			writes++
		}
	}
	return reads, writes
}

func (h *History) copyOfEvents() []event {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := make([]event, len(h.events))
	for i, e := range h.events {
		events[i] = *e
	}
	return events
}
