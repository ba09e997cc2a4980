package condition

// RangeChange is a cluster that is part way from one set of address ranges to another.
const RangeChange Condition = "RangeChange"

// ChangeRanges is the work that leads through it.
const ChangeRanges Command = "the change of ranges"

// ChangingRanges describes it. what names the ranges.
func ChangingRanges(what string) Present {
	return Present{
		Condition: RangeChange,
		Summary:   "a change of " + what + " is unfinished",
		Advice:    "finish it with `slipway apply`, and the fleet's file that began it; the file from before takes it back",
	}
}

// whileRangesChange is the table's column for it. A node that joined would get no pod range.
// A reboot, a rotation and a start would put a node back in service that has been made anew only in part.
var whileRangesChange = map[Command]cell{
	ApplyFleet: goes, RotateFleet: waits, RebootFleet: waits, Verify: warns, AskCluster: goes,
	Stop: waits, Start: goes, Destroy: goes,

	Look: goes, Prepare: goes, Init: waits, Join: waits, Configure: goes, Convert: waits, TakeOver: waits,
	Upgrade: waits, Revert: waits, Rehearse: goes, BeginRotation: waits, RotateNode: goes, Renew: goes, Reboot: waits,
	Reset: goes, RemoveMember: goes, Defragment: goes, Backup: goes, ResumeBackups: goes, Restore: goes, Recover: goes,
	ChangeRanges: goes, BeginMove: goes, Move: goes,
}
