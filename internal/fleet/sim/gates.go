package sim

import (
	"context"
	"errors"
	"slices"

	"slipway/internal/fleet/gate"
)

// The commands of the file's gates.
const gateBefore, gateAfter = "before", "after"

// gates is what the operator's commands have seen.
type gates struct {
	// broken is the command that fails for brokenAt, until the operator mends it.
	broken, brokenAt string
	// cleared are the nodes that have passed the gate before, and not yet the one after.
	cleared []string
}

func (f file) gatesText() string {
	if !f.gated {
		return ""
	}
	return ", gateTimeout: 5s, before: [" + gateBefore + "], after: [" + gateAfter + "]"
}

// runGate is called without the world's lock.
func (s *session) runGate(ctx context.Context, call gate.Call) error {
	w := s.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.killed || ctx.Err() != nil {
		return context.Canceled
	}
	if call.Command == w.gates.broken && call.Node == w.gates.brokenAt {
		return errors.New("the database has not caught up")
	}
	w.tell("    the gate %s %s passes", call.Command, call.Node)
	w.gates.cleared = without(w.gates.cleared, func(name string) bool { return name == call.Node })
	if call.Command == gateBefore {
		w.gates.cleared = with(w.gates.cleared, call.Node)
	}
	return nil
}

// judgeCordon is told of each node that a command cordons.
func (w *world) judgeCordon(name string) {
	s := w.session
	switch {
	case s == nil || !s.gated:
	case !slices.Contains(w.gates.cleared, name):
		w.fail("%s is cordoned, and has not passed the gate before that", name)
	case w.owesBrokenGate() && w.gates.brokenAt != name:
		w.fail("%s is cordoned, while the gate after %s fails", name, w.gates.brokenAt)
	default:
		w.cordonedBefore = with(w.cordonedBefore, name)
	}
}

func breakingGate(which, node string, next func(*operator) command) func(*operator) command {
	return func(o *operator) command {
		o.file.gated = true
		o.w.gates.broken, o.w.gates.brokenAt, o.w.cordonedBefore = which, node, nil
		return next(o)
	}
}

func mendGate(r reading) bool {
	wasBroken := r.w.gates.broken != ""
	r.w.gates.broken = ""
	return wasBroken
}

// owesBrokenGate reports a node whose turn has begun, and whose gate after that fails. A restore or a recovery may have taken its note away.
func (w *world) owesBrokenGate() bool {
	return w.gates.broken == gateAfter && slices.Contains(w.cordonedBefore, w.gates.brokenAt) && w.newest().data.restoredFrom == 0
}

// untrueOfGates is for a rollout that has succeeded.
func (o *operator) untrueOfGates() string {
	if o.w.newest() == nil { // a cluster that is destroyed owes no gate, and nor does the next one
		o.w.cordonedBefore = nil
	}
	if o.file.gated && o.w.owesBrokenGate() {
		return "the gate after " + o.w.gates.brokenAt + " has never passed"
	}
	return ""
}
