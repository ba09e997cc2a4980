package etcd

import "testing"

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
				if down := health.NeededBecauseOf(member.ID); (down != nil) != want || want && len(down) != size-working {
					t.Errorf("member %d of %d, with %b dead: %q", member.ID, size, dead, down)
				}
			}
		}
	}
}
