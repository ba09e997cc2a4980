package condition

import "slipway/internal/finding"

// The conditions of a cluster that was taken down on purpose.
const (
	// Stopped is a cluster of which `slipway stop` keeps a control plane or an etcd member from running.
	Stopped Condition = "Stopped"
	// WorkersStopped is one whose control planes have been started, and some of whose workers have not.
	WorkersStopped Condition = "WorkersStopped"
	// Destroying is one of which `slipway destroy` has begun to delete a host's keys and data.
	Destroying Condition = "Destroying"
)

// The commands that work on a whole cluster.
const (
	Stop    Command = "the stop"
	Start   Command = "the start"
	Destroy Command = "destroy"
)

const startAdvice = "run `slipway start`"

// IsStopped describes a stopped cluster.
func IsStopped() Present {
	return Present{Condition: Stopped, Summary: "the cluster is stopped", Advice: startAdvice}
}

// WorkersAreStopped describes a start that has not reached these workers.
func WorkersAreStopped(names string) Present {
	return Present{Condition: WorkersStopped, Summary: "the cluster is still stopped on " + names, Advice: startAdvice}
}

// IsBeingDestroyed describes a destroy that was cut off.
func IsBeingDestroyed() Present {
	return Present{Condition: Destroying, Summary: "the cluster is partly destroyed", Advice: "finish that with `slipway destroy`"}
}

// Report states conditions as errors, for a command that only looks.
func Report(present ...Present) (found finding.List) {
	for _, p := range present {
		found = append(found, finding.Errorf(string(p.Condition), "%s", p.Summary).Quoting(p.Evidence...).Next("%s", p.Advice))
	}
	return found
}

// whileDown is the table's last three columns. A stopped cluster has no API and no quorum, and is not reported as lacking them.
// So whatever waits for those must wait here too.
//
// Renew and Restore wait for a start, which renews what has expired, and which lets every host that answers run again even if it fails.
// Reset only warns: it is the way out for a host whose fleet is gone.
var whileDown = map[Command]row{
	ApplyFleet:  {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	RotateFleet: {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	RebootFleet: {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Verify:      {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	AskCluster:  {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Stop:        {Destroying: waits, Stopped: goes, WorkersStopped: goes},
	Start:       {Destroying: waits, Stopped: goes, WorkersStopped: goes},
	Destroy:     {Destroying: goes, Stopped: goes, WorkersStopped: goes},

	Look:          {Destroying: goes, Stopped: goes, WorkersStopped: goes},
	Prepare:       {Destroying: waits, Stopped: goes, WorkersStopped: goes},
	Init:          {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Join:          {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Configure:     {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Convert:       {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	TakeOver:      {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Upgrade:       {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Revert:        {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Rehearse:      {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	BeginRotation: {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	RotateNode:    {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Renew:         {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Reboot:        {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	ChangeRanges:  {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Reset:         {Destroying: warns, Stopped: warns, WorkersStopped: goes},
	RemoveMember:  {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Defragment:    {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Backup:        {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	ResumeBackups: {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Restore:       {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	BeginMove:     {Destroying: waits, Stopped: waits, WorkersStopped: waits},
	Move:          {Destroying: waits, Stopped: waits, WorkersStopped: goes},
	Recover:       {Destroying: waits, Stopped: waits, WorkersStopped: warns},
}

// cellOf reports false for a cell that nobody has decided.
func cellOf(command Command, condition Condition) (cell, bool) {
	if condition == AddressChange {
		decision, decided := whileMoving[command]
		return decision, decided
	}
	if condition == RangeChange {
		decision, decided := whileRangesChange[command]
		return decision, decided
	}
	if condition == ModeChange {
		decision, decided := whileModeChanges[command]
		return decision, decided
	}
	if decision, decided := whileDown[command][condition]; decided {
		return decision, true
	}
	decision, decided := table[command][condition]
	return decision, decided
}
