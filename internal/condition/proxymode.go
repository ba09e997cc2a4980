package condition

// ModeChange is a cluster whose nodes are part way to another mode of kube-proxy.
const ModeChange Condition = "KubeProxyMode"

// ChangingProxyMode describes it.
func ChangingProxyMode() Present {
	return Present{
		Condition: ModeChange,
		Summary:   "a change of kube-proxy's mode is unfinished",
		Advice:    "finish it with `slipway apply`, and the fleet's file that began it; the file from before takes it back",
	}
}

// whileModeChanges is the table's column for it. Meanwhile kube-proxy's DaemonSet replaces no pod, so what must restart them all waits.
// Upgrade goes because a fleet's plan ends the change first. The node refuses one that comes sooner.
var whileModeChanges = map[Command]cell{
	ApplyFleet: goes, RotateFleet: waits, RebootFleet: warns, Verify: warns, AskCluster: goes,
	Stop: warns, Start: goes, Destroy: goes,

	Look: goes, Prepare: goes, Init: waits, Join: goes, Configure: goes, Convert: goes, TakeOver: goes,
	Upgrade: goes, Revert: goes, Rehearse: goes, BeginRotation: goes, RotateNode: goes, Renew: goes, Reboot: goes,
	Reset: goes, RemoveMember: goes, Defragment: goes, Backup: goes, ResumeBackups: goes, Restore: goes, Recover: goes,
	BeginMove: goes, Move: goes, ChangeRanges: waits,
}
