package history

import (
	"strings"
	"testing"
	"time"
)

// replay records events that follow each other, such as "write a b" for b over a. "send" is a write with no answer.
func replay(t *testing.T, script string) *History {
	h, now := new(History), time.Now()
	for line := range strings.SplitSeq(strings.ReplaceAll(script, "0", Initial), ", ") {
		now = now.Add(time.Second)
		span := Span{Began: now, Ended: now.Add(time.Millisecond)}
		words := strings.Fields(line)
		switch words[0] {
		case "read":
			h.Read(span, "key", words[1])
		case "write":
			h.Write(span.Began, "key", words[1], words[2])(span.Ended)
		case "send":
			h.Write(span.Began, "key", words[1], words[2])
		case "backup":
			h.BackUp(span)
		case "restore":
			h.Restore(span)
		case "restore?":
			h.MayRestore(span)
		case "committed":
			h.Committed(span)
		case "lose":
			h.LoseQuorum(span)
		default:
			t.Fatalf("%q is no event", line)
		}
	}
	return h
}

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		name, script string
		legal        bool
	}{
		{"writes that last", "write 0 a, read a, write a b, read b", true},
		{"a lost write", "write 0 a, write a b, read a", false},
		{"two writes over one value", "write 0 a, write 0 b", false},
		{"a value that nobody wrote", "read a", false},
		{"no history", "backup", false},

		{"an unanswered write that never lands", "send 0 a, read 0, write 0 b, read b", true},
		{"an unanswered write that lands late", "send 0 a, read 0, read a", true},
		{"an unanswered write that lands and goes", "send 0 a, read a, read 0", false},

		{"a restore", "write 0 a, backup, write a b, restore, read a", true},
		{"a restore that does nothing", "write 0 a, backup, write a b, restore, read b", false},
		{"a stale backup", "write 0 a, backup, write a b, restore, read 0", false},
		{"a loss after a restore", "backup, restore, write 0 a, read 0", false},
		{"a restore cut off early", "backup, write 0 a, restore?, read a", true},
		{"a restore cut off late", "backup, write 0 a, restore?, read 0", true},

		{"a recovery that loses nothing", "committed, write 0 a, lose, read a", true},
		{"a recovery without the last writes", "write 0 a, committed, write a b, write b c, lose, read a", true},
		{"a recovery without a committed write", "write 0 a, committed, lose, read 0", false},
		{"a recovery that goes back twice", "committed, lose, write 0 a, read 0", false},
	} {
		if err := replay(t, c.script).Check(); (err == nil) != c.legal {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestABackupHoldsAnyMomentOfItsSpan(t *testing.T) {
	for value, legal := range map[string]bool{Initial: false, "a": true, "b": true, "c": false} {
		h, start := new(History), time.Now()
		at := func(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }
		h.Write(at(0), "key", Initial, "a")(at(1))
		h.Write(at(3), "key", "a", "b")(at(4))
		h.BackUp(Span{at(2), at(5)})
		h.Write(at(6), "key", "b", "c")(at(7))
		h.Restore(Span{at(8), at(9)})
		h.Read(Span{at(10), at(11)}, "key", value)
		if err := h.Check(); (err == nil) != legal {
			t.Errorf("reading %s: got %v", value, err)
		}
	}
}

func TestAFailureMarksTheEvent(t *testing.T) {
	err := replay(t, "write 0 a, write a b, read a").Check()
	if err == nil || strings.Count(err.Error(), "\n! ") != 1 || !strings.HasSuffix(err.Error(), ": read a\n") {
		t.Errorf("got %v", err)
	}
}
