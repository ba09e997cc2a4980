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
