package history

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// register is the state of one key.
type register struct {
	value    string
	backedUp string
	// atRisk lists the values since the survivor was last seen to be up to date, with spaces between them.
	// It is a string so that registers can be compared.
	atRisk string
}

// after gives the states to which an event may lead. There are none if it cannot happen now.
func (r register) after(e event) []register {
	next := r
	switch e.kind {
	case read:
		if e.value != r.value {
			return nil
		}
	case write:
		if e.old != r.value {
			return nil
		}
		next.value = e.value
		if r.atRisk != "" {
			next.atRisk += " " + e.value
		}
	case backUp:
		next.backedUp = r.value
	case restore:
		next.value = r.backedUp
	case mayRestore:
		next.value = r.backedUp
		return []register{r, next}
	case committed:
		next.atRisk = r.value
	case loseQuorum:
		states := []register{{value: r.value, backedUp: r.backedUp}}
		for _, value := range strings.Fields(r.atRisk) {
			states = append(states, register{value: value, backedUp: r.backedUp})
		}
		return states
	}
	return []register{next}
}

func model() porcupine.Model {
	registers := porcupine.NondeterministicModel{
		Init: func() []any { return []any{register{value: Initial}} },
		Step: func(state, input, _ any) []any {
			var states []any
			for _, next := range state.(register).after(input.(event)) {
				states = append(states, next)
			}
			return states
		},
	}
	return registers.ToModel()
}

const checkTimeout = 2 * time.Minute

// Check fails if the events so far have no order that explains them, or if it cannot tell.
func (h *History) Check() error {
	events := h.copyOfEvents()
	keys := map[string]bool{}
	for _, e := range events {
		if e.key != "" {
			keys[e.key] = true
		}
	}
	if len(keys) == 0 {
		return errors.New("nothing was read or written")
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if err := checkKey(eventsOf(key, events)); err != nil {
			return fmt.Errorf("the history of %s %w", key, err)
		}
	}
	return nil
}

// eventsOf leaves out the writes that were neither acknowledged nor read, since they may never have happened.
func eventsOf(key string, all []event) []event {
	seen := map[string]bool{}
	for _, e := range all {
		if e.kind == read && e.key == key {
			seen[e.value] = true
		}
	}
	var events []event
	for _, e := range all {
		concerned := e.key == key || e.key == ""
		unknown := e.Ended.IsZero() && !seen[e.value]
		if concerned && !unknown {
			events = append(events, e)
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.Began.Compare(b.Began) })
	return events
}

func checkKey(events []event) error {
	operations := make([]porcupine.Operation, len(events))
	for i, e := range events {
		origin := events[0].Began
		operations[i] = porcupine.Operation{Input: e, Call: int64(e.Began.Sub(origin)), Return: math.MaxInt64}
		if !e.Ended.IsZero() {
			operations[i].Return = int64(e.Ended.Sub(origin))
		}
	}
	result, info := porcupine.CheckOperationsVerbose(model(), operations, checkTimeout)
	switch result {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return fmt.Errorf("is not linearizable; nothing explains the marked events:\n%s", excerpt(events, info))
	}
	return fmt.Errorf("could not be checked within %s", checkTimeout)
}

// excerpt shows the events around the end of the longest order that Porcupine found.
func excerpt(events []event, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	const around = 6
	var text strings.Builder
	for i := max(0, len(longest)-around); i < min(len(events), len(longest)+around); i++ {
		mark := "!"
		if slices.Contains(longest, i) {
			mark = " "
		}
		fmt.Fprintf(&text, "%s %s\n", mark, events[i])
	}
	return text.String()
}

func (e event) String() string {
	const clock = "15:04:05.000"
	ended := "no answer"
	if !e.Ended.IsZero() {
		ended = e.Ended.Format(clock)
	}
	text := fmt.Sprintf("%s to %s: %s %s", e.Began.Format(clock), ended, e.kind, e.value)
	if e.kind == write {
		text += " over " + e.old
	}
	return text
}
