//go:build campaign && linux

package campaign

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/test/campaign/advice"
)

// task is a step of advice, with the hosts that it is for.
type task struct {
	advice.Step
	hosts []*host
}

// follow does what a failed command advises, short of running it again.
// Advice that cannot be followed fails the campaign, which still goes on to see what else it finds.
func (c *campaign) follow(cmd command, o outcome) {
	var tasks []task
	for _, f := range o.errors() {
		own, err := c.tasksOf(f, cmd.host)
		if err != nil && f.Remedy != "" {
			c.story.fail("the advice cannot be followed: %v", err)
		}
		tasks = append(tasks, own...)
	}
	if len(tasks) == 0 {
		c.story.fail("the command failed, and gave no next step that applies; see %s", o.log)
	}
	if !c.carryOut(tasks) {
		// The fault is over, and all that is left to do is to give the hosts time.
		time.Sleep(time.Duration(min(c.failures, 6)) * 5 * time.Second)
	}
}

func (c *campaign) tasksOf(f finding.Finding, ranOn *host) ([]task, error) {
	steps, err := advice.Parse(f.Remedy)
	hosts := c.hostsIn(f.Summary)
	if len(hosts) == 0 && ranOn != nil {
		hosts = []*host{ranOn}
	}
	gone := slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return !h.gone })
	var tasks []task
	for _, step := range steps {
		switch {
		case !step.IfGone:
			tasks = append(tasks, task{step, hosts})
		case len(gone) > 0:
			tasks = append(tasks, task{step, gone})
		}
	}
	return tasks, err
}

var hostWord = regexp.MustCompile(`\d+(\.\d+){3}|\w+`)

// hostsIn finds the hosts that a summary starts with, or else all that it names.
func (c *campaign) hostsIn(summary string) []*host {
	start, _, _ := strings.Cut(summary, ": ")
	for _, text := range []string{start, summary} {
		words := hostWord.FindAllString(text, -1)
		named := slices.DeleteFunc(slices.Clone(c.fleet.hosts), func(h *host) bool {
			return !slices.Contains(words, h.Name) && !slices.Contains(words, h.IP)
		})
		if len(named) > 0 {
			return named
		}
	}
	return nil
}

// carryOut reports whether it changed anything.
func (c *campaign) carryOut(tasks []task) bool {
	tasks = c.withDoctorsAdvice(tasks)
	var rejoining []*host
	changed := false
	for _, t := range tasks {
		switch t.Action {
		case advice.Again, advice.Mend, advice.Doctor:
			continue
		case advice.Rejoin:
			rejoining = append(rejoining, t.hosts...)
		case advice.RunOnFleet:
			c.insist(onFleet(unasked(t.Args)...))
		case advice.RunOnServer:
			c.insist(command{host: c.serverOtherThan(t.hosts), args: unasked(t.Args)})
		default:
			c.carryOutOnHosts(t)
		}
		changed = true
	}
	if len(rejoining) > 0 {
		c.rejoin(rejoining)
	}
	return changed
}

func (c *campaign) carryOutOnHosts(t task) {
	if len(t.hosts) == 0 {
		c.story.fail("the advice is to %s, but it names no host", t.Action)
	}
	for _, h := range t.hosts {
		switch {
		case t.Action == advice.MarkAbsent:
			c.story.tell("  as advised, mark %s absent", h.Name)
			h.absent = true
		case h.gone:
			c.story.fail("the advice is to %s, but %s is gone", t.Action, h.Name)
		case t.Action == advice.RestartKubelet:
			c.story.tell("  as advised, restart the kubelet of %s", h.Name)
			h.Run("systemctl", "restart", "kubelet")
		default:
			c.insist(command{host: h, args: unasked(t.Args)})
		}
	}
}

// withDoctorsAdvice passes over doctor's findings that hold no step, since most are of a host that is still coming up.
func (c *campaign) withDoctorsAdvice(tasks []task) []task {
	if !slices.ContainsFunc(tasks, func(t task) bool { return t.Action == advice.Doctor }) {
		return tasks
	}
	o := c.attempt(doctor())
	c.story.tell("  as advised, see doctor: %d errors (%s)", len(o.errors()), o.log)
	for _, f := range o.errors() {
		own, _ := c.tasksOf(f, nil)
		tasks = append(tasks, own...)
	}
	return tasks
}

func (c *campaign) rejoin(hosts []*host) {
	c.story.tell("  as advised, mark %s absent, apply, and take the mark away", strings.Join(names(hosts), " and "))
	for _, h := range hosts {
		h.absent = true
	}
	c.apply()
	for _, h := range hosts {
		h.absent = false
	}
}

func (c *campaign) serverOtherThan(hosts []*host) *host {
	servers := c.fleet.running(controlPlane)
	other := slices.IndexFunc(servers, func(h *host) bool { return !slices.Contains(hosts, h) })
	return servers[max(other, 0)]
}

// unasked adds the flag that answers a command's question with yes.
func unasked(args []string) []string {
	switch {
	case args[0] == "reset":
		return slices.Concat(args, []string{"--force"})
	case slices.Contains([]string{"apply", "rotate", "reboot", "restore", "start"}, args[0]) || slices.Contains(args, "recover"):
		return slices.Concat(args, []string{"--yes"})
	}
	return args
}
