// Package sim runs the real engine and verbs of a fleet against modelled hosts, with a fault at any call.
// It holds every run to three invariants:
//
//  1. No step costs etcd a quorum that it had, deletes the last copy of its data, or locks a node out.
//  2. A command that succeeds leaves nothing to plan, and what it reports is true of the model.
//  3. There is no dead end: an operator who follows the advice in each error reaches a healthy cluster.
package sim

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"slipway/internal/fleet/engine"
)

// Scenario is one run: an operation that a fault may strike, another operation, and then whatever the errors advise.
type Scenario struct {
	// Start names the state of the cluster, and First and Second name operations. Second may be empty.
	Start, First, Second string
	// Fault strikes the first operation, and SecondFault the second. One that has no kind is none.
	Fault, SecondFault Fault
	// HealsEarly ends a passing fault before the second operation, and otherwise it ends after that.
	HealsEarly bool
}

// String is the form that ParseScenario reads.
func (s Scenario) String() string {
	return fmt.Sprintf("%s,%s,%s,%s,%s,%t", s.Start, s.First, s.Fault, s.Second, s.SecondFault, s.HealsEarly)
}

// ParseScenario undoes Scenario.String.
func ParseScenario(text string) (Scenario, error) {
	parts := strings.Split(text, ",")
	if len(parts) != 6 {
		return Scenario{}, fmt.Errorf("%q is not START,OPERATION,FAULT,OPERATION,FAULT,HEALS-EARLY", text)
	}
	first, errFirst := parseFault(parts[2])
	second, errSecond := parseFault(parts[4])
	s := Scenario{Start: parts[0], First: parts[1], Fault: first, Second: parts[3], SecondFault: second, HealsEarly: parts[5] == "true"}
	return s, errors.Join(errFirst, errSecond)
}

// Outcome is what became of a scenario.
type Outcome struct {
	// Broken is the invariant that was broken, or "".
	Broken string
	Story  string
	// Commands counts the runs of slipway.
	Commands int
	// calls are those of the first operation.
	calls []call
}

// Faults lists every fault that can strike the first operation. With changing, only those at the calls that change something.
func (o Outcome) Faults(changing bool) []Fault {
	var faults []Fault
	for number, at := range o.calls {
		if changing && !at.changes {
			continue
		}
		for _, kind := range FaultKinds() {
			for variant := range kind.variants(at) {
				faults = append(faults, Fault{Kind: kind, Call: number, Variant: variant})
			}
		}
	}
	return faults
}

// Simulator runs scenarios, any number at once.
type Simulator struct {
	// dir has the bundles, and a folder for each run.
	dir    string
	starts map[string]func() situation
}

// situation is the hosts, and what their operator has.
type situation struct {
	model
	file file
	// archive is the operator's last backup.
	archive backup
}

// New builds each start when it is first needed.
func New(t *testing.T) *Simulator {
	s := &Simulator{dir: t.TempDir(), starts: map[string]func() situation{}}
	if err := writeBundles(s.dir); err != nil {
		t.Fatal(err)
	}
	for _, start := range starts {
		s.starts[start.name] = sync.OnceValue(func() situation {
			from := situation{model: newModel()}
			if start.from != "" {
				from = s.starts[start.from]()
			}
			o := s.play(t, from, func(o *operator) {
				start.prepare(o)
				o.w.sleep(2 * nodeGrace)
			})
			if o.w.broken != "" {
				panic(fmt.Sprintf("the start %q cannot be reached: %s\n%s", start.name, o.w.broken, strings.Join(o.w.story, "\n")))
			}
			return situation{model: o.w.model, file: o.file, archive: o.archive}
		})
	}
	return s
}

// play has an operator work on a copy of a situation, in a time of its own.
func (s *Simulator) play(t *testing.T, from situation, script func(*operator)) *operator {
	dir := must(os.MkdirTemp(s.dir, "run"))
	defer os.RemoveAll(dir)
	o := &operator{w: &world{model: from.clone()}, file: from.file, archive: from.archive, bundles: s.dir}
	o.path = filepath.Join(dir, "fleet.yaml")
	synctest.Test(t, func(*testing.T) {
		o.w.mu.Lock()
		defer o.w.mu.Unlock()
		o.w.sleep(max(0, time.Until(from.now)))
		script(o)
		o.w.now = time.Now()
		o.w.sleep(time.Minute) // for the timers that the commands have left
	})
	return o
}

// Run plays a scenario.
func (s *Simulator) Run(t *testing.T, scenario Scenario) Outcome {
	var calls []call
	outcome := s.from(t, scenario.Start, func(o *operator) {
		first := o.begin(scenario.First, scenario.Fault)
		calls = o.calls
		if o.w.broken != "" {
			return
		}
		if scenario.HealsEarly {
			o.heal()
		}
		var second attempt
		if scenario.Second != "" {
			second = o.begin(scenario.Second, scenario.SecondFault)
		}
		o.heal()
		o.seeThrough(second, first)
	})
	outcome.calls = calls
	return outcome
}

// RunVerb runs a test's own verb once, and holds it to the first invariant.
func (s *Simulator) RunVerb(t *testing.T, start string, verb engine.Verb) Outcome {
	return s.from(t, start, func(o *operator) { _ = o.run(command{verb: "with a verb of the test's", custom: verb}) })
}

func (s *Simulator) from(t *testing.T, start string, script func(*operator)) Outcome {
	build, known := s.starts[start]
	if !known {
		t.Fatalf("there is no start %q", start)
	}
	o := s.play(t, build(), func(o *operator) {
		o.w.tell("At the start, %s.", startNamed(start).description)
		script(o)
	})
	if o.w.broken != "" {
		o.w.tell("BROKEN: %s", o.w.broken)
	}
	story := strings.ReplaceAll(strings.Join(o.w.story, "\n"), o.path, filepath.Base(o.path))
	return Outcome{Broken: o.w.broken, Story: story, Commands: o.commands}
}
