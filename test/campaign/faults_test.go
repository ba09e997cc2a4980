//go:build campaign && linux

package campaign

import (
	"slices"
	"testing"
	"time"

	"slipway/test/harness"
)

type faultKind string

const (
	noFault   faultKind = "none"
	kill      faultKind = "kill"
	powerCut  faultKind = "power"
	partition faultKind = "partition"
	fullDisk  faultKind = "disk"
)

func parseFaults(t *testing.T, list string) []faultKind {
	known := []faultKind{noFault, kill, powerCut, partition, fullDisk}
	if list == "" {
		return known
	}
	var chosen []faultKind
	for _, name := range commaSeparated(list) {
		if !slices.Contains(known, faultKind(name)) {
			t.Fatalf("%q is none of the faults: %v", name, known)
		}
		chosen = append(chosen, faultKind(name))
	}
	return chosen
}

type faultState int

const (
	unarmed faultState = iota
	armed
	inForce
	over
)

// fault strikes once in an operation, a moment after its commands have printed some lines of progress.
// It ends after its time, or with the command that it struck.
type fault struct {
	kind  faultKind
	state faultState
	host  *host
	// operatorToo makes a partition cut the operator off as well as the other hosts.
	operatorToo bool
	disk        *harness.SmallDisk

	linesLeft    int
	delay, lasts time.Duration
	// next is when it is to strike, and after that when it is to end.
	next time.Time
}

func (c *campaign) drawFault(o operation, kinds []faultKind) *fault {
	kind := pick(c.random, kinds...)
	if kind == fullDisk && o.reboots {
		kind = kill
	}
	return &fault{
		kind:        kind,
		operatorToo: pick(c.random, true, false),
		delay:       time.Duration(c.random.IntN(1000)) * time.Millisecond,
		lasts:       time.Duration(5+c.random.IntN(55)) * time.Second,
	}
}

// arm aims the fault at one of the first lines of progress. Half of the time its host is one of the subjects, if there are any.
func (c *campaign) arm(lines int, subjects ...*host) {
	f := c.fault
	hosts := c.fleet.running(controlPlane, worker, etcdHost)
	if pick(c.random, true, false) && len(subjects) > 0 {
		hosts = subjects
	}
	f.host = pick(c.random, hosts...)
	f.linesLeft = c.random.IntN(lines)
	if f.kind == fullDisk {
		f.disk = f.host.MoveToSmallDisk("/var/lib/slipway", "/var/backups")
	}
	if f.kind != noFault {
		f.state = armed
	}
}

// advanceFault is called many times a second while a command runs, with the number of its new lines of progress.
func (c *campaign) advanceFault(process *harness.Process, newLines int) {
	f := c.fault
	if f == nil || f.state == unarmed || f.state == over {
		return
	}
	f.linesLeft -= newLines
	switch {
	case f.linesLeft > 0:
	case f.next.IsZero():
		f.next = time.Now().Add(f.delay)
	case time.Now().Before(f.next):
	case f.state == inForce:
		c.liftFault()
	case c.strike(process) == nil: // it is tried again on a host that is rebooting
		f.state = inForce
		f.next = time.Now().Add(f.lasts)
		c.story.tell("  FAULT: %s, after %q", f, lastProgress(process.Output()))
	}
}

func (c *campaign) strike(process *harness.Process) error {
	f := c.fault
	switch {
	case f.kind == kill:
		process.Kill()
	case f.kind == powerCut:
		c.keepPowered(f.host)
		f.host.Stop()
	case f.kind == fullDisk:
		return f.disk.Fill()
	case f.operatorToo:
		return f.host.Isolate()
	default:
		return f.host.IsolateFromHosts()
	}
	return nil
}

func (f *fault) String() string {
	switch {
	case f.kind == kill:
		return "slipway is killed"
	case f.kind == powerCut:
		return f.host.Name + " loses its power"
	case f.kind == fullDisk:
		return f.host.Name + "'s disk is full"
	case f.operatorToo:
		return f.host.Name + " is cut off from everyone"
	}
	return f.host.Name + " is cut off from the other hosts"
}

func (c *campaign) liftFault() {
	f := c.fault
	if f == nil || f.state != inForce {
		return
	}
	f.state = over
	switch f.kind {
	case powerCut:
		c.story.tell("  %s has its power again", f.host.Name)
		c.keepPowered(nil)
	case partition:
		c.story.tell("  %s is connected again", f.host.Name)
		c.await("the partition's end", f.host.Reconnect)
	case fullDisk:
		c.story.tell("  %s has room again", f.host.Name)
		c.await("room on the disk", f.disk.Free)
	}
}

func (c *campaign) endFault() {
	f := c.fault
	c.fault = nil
	if f.state == armed {
		c.story.tell("  the operation ended before its fault (%s)", f.kind)
	}
	if f.disk != nil {
		c.await("the small disk's removal", f.disk.Remove)
	}
}

// keepPowered boots each host again when it has shut down, except the one given.
func (c *campaign) keepPowered(except *host) {
	if c.stopFirmware != nil {
		c.stopFirmware()
	}
	machines := c.fleet.machines(controlPlane, worker, etcdHost)
	if except != nil {
		machines = slices.DeleteFunc(machines, func(h *harness.Host) bool { return h == except.Host })
	}
	c.stopFirmware = c.lab.KeepPowered(machines...)
}

// awaitHosts waits until the operator could log in everywhere.
func (c *campaign) awaitHosts() {
	for _, h := range c.fleet.running(controlPlane, worker, etcdHost) {
		c.await(h.Name+"'s sshd", func() error {
			_, err := h.Output("systemctl", "is-active", "ssh")
			return err
		})
	}
}
