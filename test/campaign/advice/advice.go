// Package advice turns the remedy of a finding into the steps that an operator would take.
// It takes the first way that a remedy offers, and never one that overrides a check.
package advice

import (
	"fmt"
	"regexp"
	"strings"
)

// Action is a kind of step.
type Action string

// The actions. Those on hosts are for the hosts that the finding names.
const (
	Again          Action = "run the same command again"
	Mend           Action = "mend the machine, or wait"
	Doctor         Action = "see doctor"
	RunOnFleet     Action = "run on the fleet"
	RunOnHosts     Action = "run on those hosts"
	RunOnServer    Action = "run on a working control plane"
	RestartKubelet Action = "restart the kubelet"
	MarkAbsent     Action = "mark it absent"
	Rejoin         Action = "mark it absent, apply, and take the mark away"
)

// Step is one thing to do.
type Step struct {
	Action Action
	// Args are slipway's, for the actions that run it. They do not name the fleet's file.
	Args []string
	// IfGone limits the step to a host that is gone for good.
	IfGone bool
}

// Parse fails for a remedy that holds no step.
func Parse(remedy string) ([]Step, error) {
	var steps []Step
	for _, clause := range strings.FieldsFunc(remedy, endsClause) {
		steps = append(steps, parseClause(strings.TrimSpace(clause))...)
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("there is no step to take in %q", remedy)
	}
	return steps, nil
}

func endsClause(r rune) bool { return r == ';' || r == '\n' }

var (
	alternative = regexp.MustCompile(`^(or|otherwise) `)
	override    = regexp.MustCompile(`--ignore-preflight-errors|--force|--discard-edits`)
	condition   = regexp.MustCompile(`^if ([^,]*), (.*)`)
	// A host that has been reset is the only kind that a campaign lists under a name which the cluster knows.
	rebuilt  = regexp.MustCompile(`replaces that one|was rebuilt`)
	command  = regexp.MustCompile("(?:\\brun|\\bit with|^) ?`slipway ([^`]+)`(.*)")
	fileFlag = regexp.MustCompile(` (-f|--file) \S+`)
	// These take the fleet's file even where the advice is written for a cluster without one.
	fleetCommand = regexp.MustCompile(`^(rotate|reboot|start|certs|etcd (recover|defrag))\b`)
	// A placeholder, such as NAME, is for the reader to fill in.
	placeholder = regexp.MustCompile(`\b[A-Z]{2,}\b`)
)

func parseClause(clause string) []Step {
	clause, _, _ = strings.Cut(clause, ", or ")
	if alternative.MatchString(clause) || override.MatchString(clause) {
		return nil
	}
	parts := condition.FindStringSubmatch(clause)
	switch {
	case parts == nil:
		return stepsIn(clause)
	case rebuilt.MatchString(parts[1]):
		return stepsIn(parts[2])
	case strings.Contains(parts[1], "gone for good"):
		steps := stepsIn(parts[2])
		for i := range steps {
			steps[i].IfGone = true
		}
		return steps
	}
	return nil
}

// phrases are in the order in which their steps are taken.
var phrases = []struct {
	action Action
	words  *regexp.Regexp
}{
	{Mend, regexp.MustCompile(`start it\b|let them reach|start th\w+ members?|bring those members back|host is (up|back)|` +
		`free some space|make room|check the room|with room on its disk|wait for it to end|within a minute|look again in a minute|` +
		`check that etcd runs|mend the cause|see that its kubelet`)},
	{Doctor, regexp.MustCompile("see `slipway doctor|run `slipway doctor")},
	{RestartKubelet, regexp.MustCompile(`restart (its|the) kubelet`)},
	{Rejoin, regexp.MustCompile("mark it `state: absent`, apply, and take the mark away")},
	{MarkAbsent, regexp.MustCompile("mark (it|them) `state: absent`$")},
	{Again, regexp.MustCompile(`(same|this|that|the) command again|same command carries on|run it again|finish it with the same`)},
}

func stepsIn(clause string) []Step {
	steps := commandIn(clause)
	for _, phrase := range phrases {
		if phrase.words.MatchString(clause) {
			steps = append(steps, Step{Action: phrase.action})
		}
	}
	return steps
}

func commandIn(clause string) []Step {
	match := command.FindStringSubmatch(clause)
	if match == nil {
		return nil
	}
	text, place := fileFlag.ReplaceAllString(match[1], ""), match[2]
	args := strings.Fields(text)
	switch {
	case args[0] == "doctor" || placeholder.MatchString(text):
		return nil
	case fileFlag.MatchString(match[1]) || fleetCommand.MatchString(text):
		return []Step{{Action: RunOnFleet, Args: args}}
	case strings.Contains(place, "control plane"):
		return []Step{{Action: RunOnServer, Args: args}}
	}
	return []Step{{Action: RunOnHosts, Args: args}}
}
