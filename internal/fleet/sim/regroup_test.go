package sim

import (
	"strings"
	"testing"
)

// wantRegrouping plays a script that must end in a healthy cluster, and whose story must have some parts.
func wantRegrouping(t *testing.T, start string, script func(*operator), parts ...string) {
	outcome := newTally(t).from(t, start, func(o *operator) {
		script(o)
		o.seeThrough()
	})
	for _, part := range parts {
		if outcome.Broken != "" || !strings.Contains(outcome.Story, part) {
			t.Fatalf("want %q, and nothing broken:\n%s", part, outcome.Story)
		}
	}
}

// applyKeepingCluster must succeed at once, and end with the cluster that there was.
func (o *operator) applyKeepingCluster() {
	before := o.w.newest().data
	if err := o.run(command{verb: applyVerb}); err != nil {
		o.w.fail("apply fails: %v", err)
	} else if now := o.w.leader().data; now.cluster != before.cluster || now.index < before.index {
		o.w.fail("it was cluster %d at %d, and is cluster %d at %d", before.cluster, before.index, now.cluster, now.index)
	}
}

func TestMembersThatComeUpElsewhereKeepTheirCluster(t *testing.T) {
	for start, regrouped := range map[string]string{"healthy": "c3", "firewalled": "c3", "five": "c5", "hosted-firewalled": "e3"} {
		t.Run(start, func(t *testing.T) {
			wantRegrouping(t, start, func(o *operator) {
				o.comeUpElsewhere()
				if err := o.run(command{verb: recoverVerb}); err == nil || !strings.Contains(err.Error(), "the data of a majority") {
					o.w.fail("recover gives: %v", err)
				}
				o.applyKeepingCluster()
			}, regrouped+": Regroup")
		})
	}
}

func TestAMemberThatHasNotMovedTakesPart(t *testing.T) {
	wantRegrouping(t, "healthy", func(o *operator) {
		o.w.renumber(o.w.named("c1"), false)
		o.w.renumber(o.w.named("c2"), false)
		o.w.settle()
		o.applyKeepingCluster()
	}, "c3: Regroup")
}

func TestAMemberComesBackAfterTheOthersHaveMoved(t *testing.T) {
	wantRegrouping(t, "healthy", func(o *operator) {
		late, whole := o.w.named("c3"), o.file
		o.w.powerOff(late)
		o.file.hosts = without(o.file.hosts, func(name string) bool { return name == late.name })
		o.comeUpElsewhere()
		o.w.listAt(o.w.named("c2"), late.address, false)
		o.w.renumber(late, false)
		o.pursue(command{verb: applyVerb}, 0)

		o.w.powerOn(late, 0)
		o.file = whole
		o.applyKeepingCluster()
	}, "c2: Regroup", "c3: Move")
}

func TestTooFewAtNewAddressesAreRecovered(t *testing.T) {
	for _, start := range []string{"two-lost", "three-of-five-lost", "damaged", "hosted-two-lost", "hosted-damaged"} {
		t.Run(start, func(t *testing.T) {
			wantRegrouping(t, start, func(o *operator) {
				o.markLost()
				o.pursue(o.comeUpElsewhere(), 0)
			}, "members is at hand", ": Recover")
		})
	}
}
