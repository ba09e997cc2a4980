package sim

import (
	"flag"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the faults")
	samples    = flag.Int("samples", 1, "how many faults to try for each pair")
	exhaustive = flag.Bool("exhaustive", false, "try every fault at every call")
	scenario   = flag.String("scenario", "", "run only this scenario, and print its story")
)

// oneIn is the share of the pairs and starts that is tried.
var oneIn = 1

// tally runs scenarios, and counts them.
type tally struct {
	*Simulator
	runs, commands atomic.Int64
}

func newTally(t *testing.T) *tally {
	if *scenario != "" {
		t.Skip("only the named scenario runs")
	}
	counted := &tally{Simulator: New(t)}
	t.Cleanup(func() { t.Logf("%d simulated runs, with %d commands", counted.runs.Load(), counted.commands.Load()) })
	return counted
}

func (c *tally) check(t *testing.T, s Scenario) Outcome {
	outcome := c.Run(t, s)
	c.runs.Add(1)
	c.commands.Add(int64(outcome.Commands))
	if outcome.Broken != "" {
		t.Errorf("seed %d: %s\nrepeat it with: go test ./internal/fleet/sim -v -run Scenario -scenario %s\n%s",
			*seed, outcome.Broken, s, outcome.Story)
	}
	return outcome
}

// randomFor gives each subtest its own numbers, so that -run does not change them.
func randomFor(t *testing.T) *rand.Rand {
	name := fnv.New64a()
	_, _ = io.WriteString(name, t.Name())
	return rand.New(rand.NewPCG(*seed, name.Sum64()))
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// choose favours the calls that change something. Most others only poll.
func choose(random *rand.Rand, clean Outcome) []Fault {
	all, changing := clean.Faults(false), clean.Faults(true)
	if len(all) == 0 {
		return []Fault{{}}
	}
	if *exhaustive {
		return all
	}
	chosen := make([]Fault, *samples)
	for i := range chosen {
		from := all
		if len(changing) > 0 && random.IntN(4) > 0 {
			from = changing
		}
		chosen[i] = pick(random, from)
	}
	return chosen
}

// forEachOperation runs a subtest for each, with its own random numbers.
func forEachOperation(t *testing.T, test func(*testing.T, Operation, *rand.Rand)) {
	for _, operation := range Operations() {
		t.Run(operation.Name, func(t *testing.T) {
			random := randomFor(t)
			if random.IntN(oneIn) == 0 {
				test(t, operation, random)
			}
		})
	}
}

func TestEveryOperationAfterEveryOther(t *testing.T) {
	c := newTally(t)
	for _, first := range Operations() {
		t.Run(first.Name, func(t *testing.T) {
			t.Parallel()
			s := Scenario{Start: first.Start, First: first.Name}
			clean := c.check(t, s)
			if t.Failed() {
				return
			}
			forEachOperation(t, func(t *testing.T, second Operation, random *rand.Rand) {
				s.Second = second.Name
				for _, fault := range choose(random, clean) {
					s.Fault, s.HealsEarly = fault, random.IntN(2) == 0
					c.check(t, s)
				}
			})
		})
	}
}

func TestEveryOperationFromEveryStart(t *testing.T) {
	c := newTally(t)
	for _, start := range Starts() {
		t.Run(start, func(t *testing.T) {
			t.Parallel()
			forEachOperation(t, func(t *testing.T, operation Operation, random *rand.Rand) {
				s := Scenario{Start: start, First: operation.Name}
				clean := c.check(t, s)
				if t.Failed() {
					return
				}
				for _, fault := range choose(random, clean) {
					s.Fault, s.HealsEarly = fault, random.IntN(2) == 0
					s.Second = pick(random, Operations()).Name
					// What the second operation will find to do is not known, so its fault may come too late to strike.
					s.SecondFault = Fault{Kind: pick(random, FaultKinds()), Call: random.IntN(80), Variant: random.IntN(4)}
					c.check(t, s)
				}
			})
		})
	}
}

func TestScenario(t *testing.T) {
	text := *scenario
	if text == "" {
		text = "healthy,reboot,etcd-down:24:0,rotate-ca,host-down:30:1,false"
	}
	s, err := ParseScenario(text)
	if err != nil || s.String() != text {
		t.Fatalf("%q reads as %q: %v", text, s, err)
	}
	simulator := New(t)
	outcome := simulator.Run(t, s)
	t.Log("\n" + outcome.Story)
	if outcome.Broken != "" {
		t.Fail()
	}
	if again := simulator.Run(t, s); again.Story != outcome.Story {
		t.Errorf("a second run tells another story:\n%s", again.Story)
	}
}

// These are too rare for one seed to find. Each names the call of its fault, so a change in the calls may need a new number here.
func TestRareCrossings(t *testing.T) {
	c := newTally(t)
	for name, text := range map[string]string{
		"every control plane is replaced":              "encrypted,restore,host-down:28:2,remove-control-plane,,true",
		"a key is rotated before encryption is on":     "healthy,encrypt,etcd-down:27:0,rotate-encryption-key,,true",
		"a join, a rotation and a change that stopped": "old-keys-kept,change-etcd,servers-down:33:0,add-control-plane,,false",
		"a join, a rotation and a reset that stopped":  "old-keys-kept,remove-control-plane,host-down:52:1,add-control-plane,,false",
		"a host dies as it takes over the backups":     "old-keys-kept,remove-control-plane,host-down:48:0,status,,false",
		"a removed host brings back an old rotation":   "encrypted,decrypt,host-down:88:0,remove-control-plane,,false",
		"a leaving host is between two versions":       "on-trial,revert,host-down:32:2,remove-control-plane,,true",
		"a worker knows only lost control planes":      "healthy,remove-control-plane,quorum-lost:34:1,rotate-all,,false",
		"a forgotten host is back as a trial ends":     "on-trial,finalize,host-down:54:3,remove-control-plane,,false",
		"a host is to leave as a trial ends":           "on-trial,finalize,host-down:54:3,remove-control-plane,,true",
		"the lead is cut off, and sees no quorum":      "on-trial,finalize,partition:141:0,status,,false",
		"the other API server has left etcd":           "three-of-five-lost,remove-control-plane,,reboot,killed-before:13:3,true",
		"a trial that is ending cannot go back":        "on-trial,finalize,host-lost:54:1,revert,,true",
		"adopt names a host that is gone":              "two-lost,remove-control-plane,,adopt,member-lost:41:1,true",
		"a backup asks a member that is cut off":       "healthy,backup,partition:3:0,status,,false",
		"a host dies as etcd takes its patch release":  "on-trial,finalize,host-down:45:3,remove-control-plane,,false",
		"a worker to reboot knows only lost servers":   "healthy,remove-control-plane,quorum-lost:43:1,reboot,,true",
		"a join stops before an upgrade":               "healthy,add-control-plane,host-down:46:7,upgrade,,true",
		"a worker knows only a server without etcd":    "firewalled,replace-behind-firewalls,quorum-lost:59:1,recover,,true",
	} {
		t.Run(name, func(t *testing.T) { c.check(t, must(ParseScenario(text))) })
	}
}

// Few calls lead to these ways out. Each case looks for one, and fails if there is none.
func TestRareWaysOut(t *testing.T) {
	c := newTally(t)
	for name, rare := range map[string]struct {
		Scenario
		kind FaultKind
		// story is a part of the run that takes the way out.
		story string
	}{
		"the chosen survivor is lost": {
			Scenario{Start: "three-of-five-lost", First: "recover"}, HostLost, "c2$ slipway restore",
		},
		"the chosen etcd host is lost": {
			Scenario{Start: "hosted-damaged", First: "recover"}, HostLost, "e2$ slipway restore",
		},
		"a move loses its quorum beside the etcd that a restore has replaced": {
			Scenario{Start: "hosted", First: "restore"}, MemberLost, "c1: Recover",
		},
		"a restore ends a rotation": {
			Scenario{Start: "healthy", First: "rotate-ca", Second: "restore"}, KilledAfter, "slipway-history\n    w1: Rotate",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := rare.Scenario
			for _, s.Fault = range c.check(t, Scenario{Start: s.Start, First: s.First}).Faults(true) {
				if s.Fault.Kind == rare.kind && strings.Contains(c.check(t, s).Story, rare.story) {
					t.Log(s)
					return
				}
			}
			t.Error("no fault leads there")
		})
	}
}

// A reboot that is locked out still ends well in the other tests, since their operator runs it again.
func TestRebootKeepsBelowTheLimitOnSSH(t *testing.T) {
	outcome := newTally(t).check(t, Scenario{Start: "firewalled", First: "reboot"})
	if strings.Contains(outcome.Story, "error:") {
		t.Error(outcome.Story)
	}
}

func TestApplyOpensFirewallsThatWereSwitchedOnLater(t *testing.T) {
	outcome := newTally(t).from(t, "healthy", func(o *operator) {
		o.w.switchFirewallsOn()
		if o.w.leader() != nil {
			o.w.fail("etcd has its quorum through closed firewalls")
		}
		if err := o.run(command{verb: applyVerb}); err != nil {
			o.w.fail("apply fails: %v", err)
		}
		o.seeThrough()
	})
	if outcome.Broken != "" {
		t.Error(outcome.Story)
	}
}
