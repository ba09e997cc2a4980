package condition

import (
	"testing"

	"slipway/internal/finding"
)

func TestEveryCellIsDecided(t *testing.T) {
	for command := range table {
		for _, condition := range All() {
			if _, decided := cellOf(command, condition); !decided {
				t.Errorf("nothing says what %s does under %s", command, condition)
			}
		}
	}
}

func TestAMissingCellRefuses(t *testing.T) {
	if Check("something new", OnTrial("v1.37.2")).Err() == nil {
		t.Error("a command with no row may run")
	}
	if found := Check("something new"); found != nil {
		t.Errorf("with no condition it got %v", found)
	}
}

func TestTheGravestConditionComesFirst(t *testing.T) {
	rotation := Announced(map[string]string{AnnotationRotation: "ca"})
	found := Check(Join, append(rotation, OnTrial("v1.37.2"), Recovering())...)
	const want = "a recovery of etcd is unfinished, so a join has to wait; a rotation of ca is under way, so a join has to wait"
	if found.Error() != want {
		t.Errorf("got %s", found)
	}
	if found := Check(ApplyFleet, Present{Condition: RebootRound}); len(found.With(finding.Warning)) != 1 || found.Err() != nil {
		t.Errorf("got %v, want one warning", found)
	}
}
