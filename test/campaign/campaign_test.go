//go:build campaign && linux

package campaign

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/campaign/history"
	"slipway/test/campaign/leaks"
	"slipway/test/harness"
	"slipway/test/kubespray"
)

var (
	seed             = flag.Uint64("seed", 1, "decides the operations, the faults and their moments")
	minutes          = flag.Int("minutes", 30, "begin no operation after this many minutes")
	chosenOperations = flag.String("operations", "", "run these, in this order, in place of random ones: NAME,NAME")
	chosenFaults     = flag.String("faults", "", "draw the faults from these: kill,power,partition,disk,none")
)

// campaign belongs to the test's goroutine. Only the clients run beside it.
type campaign struct {
	t       *testing.T
	lab     *harness.Lab
	story   *story
	fleet   *fleet
	clients *clients
	history *history.History
	secrets *leaks.Secrets
	// backup is the newest one, or nil.
	backup *backup
	// stopFirmware ends the booting of hosts that have shut down.
	stopFirmware func() map[string]int

	// These are the present operation's.
	random   *rand.Rand
	fault    *fault
	failures int
}

func TestCampaign(t *testing.T) {
	script := parseOperations(t, *chosenOperations)
	faults := parseFaults(t, *chosenFaults)
	c := &campaign{t: t, story: newStory(t), history: new(history.History), secrets: new(leaks.Secrets)}
	harness.PutHelmOnPath(t, "helm")
	var unconverted *kubespray.Cluster
	if len(script) > 0 && script[0].name == convertOperation {
		unconverted = kubespray.New(t, kubespray.Shape{ControlPlanes: 3, Workers: 1})
		c.lab = unconverted.Lab
	} else {
		c.lab = harness.New(t)
	}
	c.story.begin()
	deadline := time.Now().Add(time.Duration(*minutes) * time.Minute)
	c.fleet = newFleet(t, c.lab, c.secrets)
	defer c.finish()
	if unconverted != nil {
		c.adopt(unconverted)
	} else {
		c.build()
	}

	var deck []operation
	for number := 1; number <= len(script) || script == nil && time.Now().Before(deadline); number++ {
		// Each operation has a generator of its own, so that its choices do not depend on how the earlier ones went.
		c.random = rand.New(rand.NewPCG(*seed, uint64(number)))
		if script != nil {
			c.perform(number, script[number-1], faults)
		} else {
			c.perform(number, c.draw(&deck), faults)
		}
	}
}

func (c *campaign) build() {
	c.story.tell("build three control planes and a worker at %s", c.fleet.version())
	c.fleet.add(controlPlane, 3)
	c.fleet.add(worker, 1)
	c.keepPowered(nil)
	c.apply()
	c.clients = startClients(c.t, c.lab, c.fleet.machines(controlPlane), c.history, c.secrets)
	c.check()
}

// draw takes the next possible operation from a shuffled deck, so that even a short campaign has many kinds.
func (c *campaign) draw(deck *[]operation) operation {
	for {
		next := slices.IndexFunc(*deck, func(o operation) bool { return o.possible(c.fleet) })
		if next >= 0 {
			drawn := (*deck)[next]
			*deck = slices.Delete(*deck, next, next+1)
			return drawn
		}
		*deck = operations()
		c.random.Shuffle(len(*deck), func(i, j int) { (*deck)[i], (*deck)[j] = (*deck)[j], (*deck)[i] })
	}
}

func (c *campaign) perform(number int, o operation, faults []faultKind) {
	if !o.possible(c.fleet) || c.fleet.adopted != "" && !slices.Contains(onAdoptedFile, o.name) {
		c.t.Fatalf("%s is not possible now", o.name)
	}
	c.story.heading(number, o.name)
	c.failures = 0
	c.fault = c.drawFault(o, faults)
	o.run(c)
	c.endFault()
	c.check()
}

func (c *campaign) finish() {
	if c.clients != nil {
		c.clients.stop()
	}
	c.checkSecrets()
	reads, writes := c.history.Counts()
	c.story.tell("the clients had %d reads answered and %d writes acknowledged", reads, writes)
	if c.t.Failed() {
		c.story.keepLogsOf(c.fleet.machines(controlPlane, worker, etcdHost))
	}
}

func pick[T any](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func commaSeparated(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}
