package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// FaultKind is a way in which a call goes wrong.
type FaultKind string

// The kinds. A host that is down comes back, and a partition ends. A host that is lost stays so.
const (
	KilledBefore FaultKind = "killed-before"
	KilledAfter  FaultKind = "killed-after"
	AnswerLost   FaultKind = "answer-lost"
	HostDown     FaultKind = "host-down"
	HostLost     FaultKind = "host-lost"
	MemberDown   FaultKind = "member-down"
	MemberLost   FaultKind = "member-lost"
	Partition    FaultKind = "partition"
	// QuorumLost takes most members for good.
	QuorumLost FaultKind = "quorum-lost"
	// EtcdDown crashes another member for a while. Its host stays up, so the fleet's lock does not tell.
	EtcdDown FaultKind = "etcd-down"
	// ServersDown crashes the API servers of all other hosts, for a while.
	ServersDown FaultKind = "servers-down"
	// NodeJoins is a worker that somebody joins by token while the command runs.
	NodeJoins FaultKind = "node-joins"
)

// FaultKinds lists them all.
func FaultKinds() []FaultKind {
	return []FaultKind{
		KilledBefore, KilledAfter, AnswerLost, HostDown, HostLost, MemberDown, MemberLost, Partition,
		QuorumLost, EtcdDown, ServersDown, NodeJoins,
	}
}

// Fault strikes at one call of a command.
type Fault struct {
	Kind FaultKind
	// Call counts from zero.
	Call int
	// Variant is the number of steps that a dying host still takes, or which of the other members die.
	Variant int
}

func (f Fault) String() string {
	if f.Kind == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d:%d", f.Kind, f.Call, f.Variant)
}

func parseFault(text string) (Fault, error) {
	var f Fault
	if text == "" {
		return f, nil
	}
	_, err := fmt.Sscanf(strings.ReplaceAll(text, ":", " "), "%s %d %d", &f.Kind, &f.Call, &f.Variant)
	if err != nil || !slices.Contains(FaultKinds(), f.Kind) {
		return f, fmt.Errorf("%q is not KIND:CALL:VARIANT, with one of the kinds %s", text, FaultKinds())
	}
	return f, nil
}

func (f Fault) killsHost() bool { return f.Kind == HostDown || f.Kind == HostLost }

// variants is how many there are of a kind at a call.
func (k FaultKind) variants(at call) int {
	switch k {
	case HostDown, HostLost:
		return at.steps + 1
	case MemberDown, MemberLost, EtcdDown:
		return 2
	case QuorumLost:
		return 3
	}
	return 1
}

func (f Fault) strikeBefore(t *task) {
	w := t.w
	w.session.struckAt = time.Now()
	at := fmt.Sprintf("at call %d (%s: %s)", f.Call, t.m.name, t.what)
	switch f.Kind {
	case KilledBefore:
		w.tell("    FAULT %s: slipway is killed before it", at)
		w.session.kill()
	case KilledAfter:
		w.tell("    FAULT %s: slipway is killed before the answer comes", at)
	case AnswerLost:
		w.tell("    FAULT %s: the answer is lost", at)
	case HostDown, HostLost:
		w.tell("    FAULT %s: %s dies after %d step(s) of it", at, t.m.name, f.Variant)
		t.dieIfDue()
	case MemberDown, MemberLost, EtcdDown:
		others := without(w.machines, func(m *machine) bool { return m == t.m || !m.runsEtcd() })
		if len(others) == 0 {
			return
		}
		slices.Reverse(others) // the last is the one that a fleet comes to last
		victim := others[f.Variant%len(others)]
		if f.Kind == EtcdDown {
			w.tell("    FAULT %s: the etcd of %s crashes just before it", at, victim.name)
			victim.etcdCrashes = true
			w.settle()
			return
		}
		w.tell("    FAULT %s: %s dies just before it", at, victim.name)
		w.kill(victim, f.Kind == MemberLost)
	case QuorumLost:
		members := without(w.machines, func(m *machine) bool { return !m.runsEtcd() })
		w.tell("    FAULT %s: most members die just before it", at)
		for i := range len(members) - len(members)/2 {
			w.kill(members[(f.Variant+i)%len(members)], true)
		}
	case Partition:
		w.tell("    FAULT %s: %s is cut off from the other hosts", at, t.m.name)
		t.m.isolated = true
		w.settle()
	case ServersDown:
		w.tell("    FAULT %s: the API servers of all other hosts crash", at)
		for _, m := range w.machines {
			m.serverCrashes = m != t.m && m.hasServer
		}
	case NodeJoins:
		w.tell("    FAULT %s: somebody joins a worker just before it", at)
		w.joinByToken()
	}
}

// strikeAfter reports whether the answer gets through.
func (f Fault) strikeAfter(t *task) bool {
	switch {
	case f.Kind == KilledAfter:
		t.w.session.kill()
	case f.killsHost() && !t.m.off:
		t.w.kill(t.m, f.Kind == HostLost)
	}
	return f.Kind != AnswerLost
}

// kill never takes the last readable data for good: no advice could bring that back.
func (w *world) kill(m *machine, forGood bool) {
	othersHaveData := slices.ContainsFunc(w.machines, func(other *machine) bool {
		hasData := other.data != nil && !other.damaged && !other.expelled && !w.isReplaced(other)
		return other != m && !other.lost && (other.joined() || other.etcdHost) && other.hasEtcd && (hasData || other.survivorBackup() != nil)
	})
	m.lost = forGood && othersHaveData && !w.hasOnlyKeys(m)
	if m.lost {
		w.tell("    %s is gone for good", m.name)
	}
	w.powerOff(m)
}

// heal ends the faults that end by themselves.
func (w *world) heal() {
	for _, m := range w.machines {
		if m.isolated {
			m.isolated = false
			w.tell("the partition of %s ends", m.name)
		}
		if m.serverCrashes || m.etcdCrashes {
			m.serverCrashes, m.etcdCrashes = false, false
			w.tell("what crashed on %s runs again", m.name)
		}
		if m.off && !m.lost {
			w.powerOn(m, 0)
			w.tell("%s is back", m.name)
			w.settle()
			if w.vitals().clusters > 1 {
				w.tell("but a recovery has given %s up, and with the others it would be a second cluster", m.name)
				w.kill(m, true)
			}
		}
	}
	w.settle()
}
