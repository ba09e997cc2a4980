package etcd

import (
	"testing"

	"slipway/internal/finding"
)

func TestARestartIsRefusedOnlyWhereDeadMembersMakeItCostTheQuorum(t *testing.T) {
	for size := 1; size <= 7; size++ {
		for dead := range 1 << size {
			health, working := Health{{Member: Member{ID: 99, Learner: true}}}, 0
			for i := range size {
				member := MemberHealth{Member: Member{ID: ID(i + 1)}, Problem: "down"}
				if dead&(1<<i) == 0 {
					member.Problem = ""
					working++
				}
				health = append(health, member)
			}
			for _, member := range health {
				want := !member.Learner && member.Problem == "" && working == size/2+1 && working < size
				pauses := !member.Learner && size == 2 && working == 2
				found := health.CanStop(member.ID, "slipway")
				if (found.Err() != nil) != want || want && len(found[0].Evidence) != size-working || (len(found.With(finding.Warning)) > 0) != pauses {
					t.Errorf("member %d of %d, with %b dead: %v", member.ID, size, dead, found)
				}
			}
		}
	}
}

func TestAMemberMayEndUnlessTheOthersLoseTheirQuorum(t *testing.T) {
	for name, c := range map[string]struct {
		// members has a w for each that works, and a d for each that is down. The first is to end.
		members                  string
		mayLeave, mayStayAMember bool
	}{
		"the only one":          {"w", true, true},
		"one of two":            {"ww", true, false},
		"one of three":          {"www", true, true},
		"with another down":     {"wwd", false, false},
		"the one that is down":  {"dww", true, true},
		"no quorum to lose":     {"wdd", true, true},
		"one of four, one down": {"wwwd", true, false},
		"one of five, two down": {"wwwdd", false, false},
		"one of five, one down": {"wwwwd", true, true},
	} {
		var health Health
		for i, state := range c.members {
			member := MemberHealth{Member: Member{ID: ID(i + 1)}}
			if state == 'd' {
				member.Problem = "down"
			}
			health = append(health, member)
		}
		for removed, may := range map[bool]bool{true: c.mayLeave, false: c.mayStayAMember} {
			if found := health.CanLose(1, removed, "slipway"); (found == nil) != may {
				t.Errorf("%s, removed first %t: %v", name, removed, found)
			}
		}
	}
}

func TestAWriteMustFitEveryQuota(t *testing.T) {
	health := Health{{DBBytes: 90, UsedBytes: 10, QuotaBytes: 100}, {DBBytes: 60, UsedBytes: 60, QuotaBytes: 100}, {DBBytes: 500, UsedBytes: 500}}
	for bytes, fits := range map[int64]bool{0: true, 20: true, 21: false} {
		if err := health.CanTake(bytes, "slipway", "delete objects"); (err == nil) != fits {
			t.Errorf("%d bytes: %v", bytes, err)
		}
	}
}
