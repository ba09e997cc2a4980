package condition

// AddressChange is a cluster of which a host has lost the address that it runs at, or is part way to another.
const AddressChange Condition = "AddressChange"

// The commands that give a host another address.
const (
	// BeginMove is for a host that still has its old address, and so can wait.
	BeginMove Command = "a change of addresses"
	// Move is for one that has lost it, or has begun.
	Move Command = "the move to a new address"
)

// MoveAdvice keeps the data. A reset does not, and with most control planes at new addresses it ends the cluster.
const MoveAdvice = "list each host in the fleet's file at the address that it is to have, and run `slipway apply`; reset none, since they hold the cluster's data"

// ChangingAddresses has a line of evidence for each host.
func ChangingAddresses(evidence ...string) Present {
	return Present{Condition: AddressChange, Summary: "a change of addresses is unfinished", Evidence: evidence, Advice: MoveAdvice}
}

// whileMoving is the table's column for AddressChange. Whatever restarts a control plane or adds one waits: it would use addresses that are about to go.
// A stage of a rotation that has begun goes on, since a host allows no move beside one that was cut off.
var whileMoving = map[Command]cell{
	ApplyFleet:  goes,
	RotateFleet: waits,
	RebootFleet: waits,
	Verify:      waits,
	AskCluster:  goes,
	Stop:        waits,
	Start:       goes,
	Destroy:     goes,

	Look:          goes,
	Prepare:       goes,
	Init:          waits,
	Join:          waits,
	Configure:     goes,
	Convert:       waits,
	TakeOver:      waits,
	Upgrade:       waits,
	Revert:        waits,
	Rehearse:      waits,
	BeginRotation: waits,
	RotateNode:    goes,
	Renew:         goes,
	Reboot:        waits,
	Reset:         warns,
	RemoveMember:  goes,
	Defragment:    goes,
	Backup:        goes,
	ResumeBackups: goes,
	Restore:       goes,
	Recover:       goes,
	ChangeRanges:  waits,
	BeginMove:     goes,
	Move:          goes,
}
