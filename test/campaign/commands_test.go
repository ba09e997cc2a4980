//go:build campaign && linux

package campaign

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"time"

	"slipway/internal/finding"
	"slipway/internal/ui"
	"slipway/test/campaign/advice"
	"slipway/test/campaign/history"
	"slipway/test/harness"
)

// command is one run of slipway.
type command struct {
	// host is where it runs. Without one it runs on the operator's machine.
	host *host
	args []string
	// ended, if set, is told of each attempt.
	ended func(outcome)
	// alreadyDone, if set, knows the refusal which means that an earlier attempt had finished the work.
	alreadyDone func(finding.Finding) bool
}

func onFleet(args ...string) command {
	return command{args: slices.Concat(args, []string{"--file", fleetFile})}
}

func (cmd command) String() string {
	text := "$ slipway " + strings.Join(cmd.args, " ")
	if cmd.host != nil {
		return cmd.host.Name + text
	}
	return text
}

type outcome struct {
	harness.Result
	span     history.Span
	findings finding.List
	log      string
}

func (o outcome) errors() finding.List { return o.findings.With(finding.Error) }

const (
	// A command that prints nothing for this long hangs. slipway's own waits end sooner, except that for a reboot.
	silenceLimit = 11 * time.Minute
	// maxFailures bounds the failed commands of one operation.
	maxFailures = 10
)

// attempt runs a command once, under the operation's fault.
func (c *campaign) attempt(cmd command) outcome {
	c.fleet.write()
	began := time.Now()
	var process *harness.Process
	if cmd.host == nil {
		process = c.lab.Slipway(cmd.args...)
	} else {
		process = cmd.host.Start(slices.Concat([]string{"slipway"}, cmd.args)...)
	}
	hung := c.watch(process)
	o := outcome{Result: process.Kill(), span: history.Since(began)}
	o.findings = advice.Findings(o.Stdout, o.Stderr)
	o.log = c.story.record(cmd.args[0], o.Result)
	if hung {
		c.story.abort("%s printed nothing for %s; its goroutines are in %s", cmd, silenceLimit, o.log)
	}
	c.liftFault()
	c.awaitHosts()
	if cmd.ended != nil {
		cmd.ended(o)
	}
	return o
}

// watch returns when the process has ended.
func (c *campaign) watch(process *harness.Process) (hung bool) {
	size, lines, heard := 0, 0, time.Now()
	for !process.Ended() {
		newLines := 0
		if output := process.Output(); len(output) > size {
			size, heard = len(output), time.Now()
			newLines = len(progressLines(output)) - lines
			lines += newLines
		}
		c.advanceFault(process, newLines)
		if time.Since(heard) > silenceLimit {
			hung = true
			process.Signal(syscall.SIGQUIT)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return hung
}

// progressLines leaves out the plan, which comes all at once, and the findings.
func progressLines(output string) []string {
	var lines []string
	for line := range strings.Lines(output) {
		var event ui.Event
		switch {
		case json.Unmarshal([]byte(line), &event) != nil:
			if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "warning: ") {
				lines = append(lines, strings.TrimSpace(line))
			}
		case !event.DryRun && event.Message != "":
			lines = append(lines, strings.TrimSpace(event.Host+" "+event.Message))
		}
	}
	return lines
}

func lastProgress(output string) string {
	lines := progressLines(output)
	if len(lines) == 0 {
		return ""
	}
	return lines[len(lines)-1]
}

// insist runs a command until it succeeds, and follows slipway's advice after each failure.
func (c *campaign) insist(cmd command) outcome {
	for attempts := 1; ; attempts++ {
		c.story.tell("%s", cmd)
		o := c.attempt(cmd)
		c.story.tell("  status %d after %s and %d lines (%s)", o.Status, o.Elapsed.Round(time.Second), len(progressLines(o.Stdout)), o.log)
		for _, f := range o.errors() {
			c.story.tell("  %s", strings.TrimSpace(strings.ReplaceAll(ui.Format(f), "\n", "\n           ")))
		}
		if o.Status == 0 {
			return o
		}
		if attempts > 1 && cmd.alreadyDone != nil && slices.ContainsFunc(o.errors(), cmd.alreadyDone) {
			return o
		}
		c.failures++
		if c.failures == maxFailures {
			c.story.abort("slipway's advice has led nowhere in %d tries", c.failures)
		}
		// A command that was killed gives no advice. The manual's is to run it again.
		if o.Status > 0 {
			c.follow(cmd, o)
		}
	}
}
