// Package condition is the one table of what each command does while a cluster is in an unusual state.
// Fleets, commands on one node, timers and joins all ask it.
package condition

import (
	"fmt"
	"strings"

	"slipway/internal/finding"
)

// Condition is a state of a cluster that some commands must wait out. Its value is the name of its finding.
type Condition string

// The conditions.
const (
	Rotation Condition = "Rotation"
	Trial    Condition = "Trial"
	// HalfUpgraded is a cluster whose control planes are between two versions.
	HalfUpgraded Condition = "UpgradeUnfinished"
	Recovery     Condition = "Recovery"
	// Conversion is a cluster that is part way over from Kubespray.
	Conversion  Condition = "Conversion"
	RebootRound Condition = "RebootRound"
	NoQuorum    Condition = "EtcdQuorum"
	NoAPI       Condition = "APIUnreachable"
)

// All lists the conditions, the gravest first.
func All() []Condition {
	return []Condition{Destroying, Stopped, WorkersStopped, Recovery, AddressChange, NoQuorum, NoAPI, Conversion, RangeChange, Rotation, HalfUpgraded, ModeChange, Trial, RebootRound}
}

// Present is a condition that was found.
type Present struct {
	Condition Condition
	// Summary says what is the case, and Advice how it ends.
	Summary, Advice string
	Evidence        []string
}

// AnnotationRotation is on cluster-info while keys that every node holds are rotated, so that a joining host can tell.
// Its value is the keys' names.
const AnnotationRotation = "slipway/rotation"

// Rotating describes a rotation of the named keys.
func Rotating(keys, advice string) Present {
	return Present{Condition: Rotation, Summary: fmt.Sprintf("a rotation of %s is under way", keys), Advice: advice}
}

// Announced reads cluster-info's annotations.
func Announced(annotations map[string]string) []Present {
	keys := strings.TrimSpace(annotations[AnnotationRotation])
	if keys == "" {
		return nil
	}
	return []Present{Rotating(keys, "finish it with `slipway rotate "+keys+"` on the cluster, and then run the same command again")}
}

// Recovering describes a recovery that was cut off.
func Recovering() Present {
	return Present{Condition: Recovery, Summary: "a recovery of etcd is unfinished", Advice: "finish it with `slipway etcd recover`"}
}

// Converting describes a conversion that has begun.
func Converting() Present {
	return Present{Condition: Conversion, Summary: "a conversion from Kubespray is unfinished", Advice: "finish it with `slipway apply`, and the file that began it"}
}

// OnTrial describes a control plane that runs the programs of a version on trial.
func OnTrial(version string) Present {
	return Present{
		Condition: Trial,
		Summary:   fmt.Sprintf("the control plane runs %s on trial", version),
		Advice:    "end it with `slipway upgrade finalize` or `slipway upgrade revert`, or through the fleet's file",
	}
}

// Check gives an error for each condition under which the command must not run, and a warning for each that it should mention.
// No flag lifts an error.
func Check(command Command, present ...Present) finding.List {
	var found finding.List
	for _, condition := range All() {
		for _, p := range present {
			if p.Condition != condition {
				continue
			}
			decision, _ := cellOf(command, condition) // a missing cell refuses
			switch decision {
			case goes:
			case warns:
				found = append(found, finding.Warnf(string(condition), "%s", p.Summary).Quoting(p.Evidence...).Next("%s", p.Advice))
			default:
				refusal := finding.Errorf(string(condition), "%s, so %s has to wait", p.Summary, command)
				found = append(found, refusal.Quoting(p.Evidence...).Next("%s", p.Advice))
			}
		}
	}
	return found
}
