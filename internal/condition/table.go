package condition

// Command is a row of the table. Its value names it in a refusal.
type Command string

// What a fleet's verb does as a whole. These plan from the API.
const (
	ApplyFleet  Command = "apply"
	RotateFleet Command = "the rotation"
	RebootFleet Command = "the round of reboots"
	Verify      Command = "the verification"
	// AskCluster reads through the API, and changes nothing.
	AskCluster Command = "this command"
)

// What is done on one node, by a fleet's task or by a command that is run there.
const (
	// Look reads whatever can be reached.
	Look Command = "a look at the cluster"
	// Prepare brings software, files or a balancer's list.
	Prepare   Command = "preparing a host"
	Init      Command = "init"
	Join      Command = "a join"
	Configure Command = "a change of settings"
	Convert   Command = "the conversion"
	Upgrade   Command = "an upgrade"
	Revert    Command = "the way back from the trial"
	Rehearse  Command = "a rehearsal"
	// BeginRotation also turns encryption on or off. RotateNode is one stage of a rotation that has begun.
	BeginRotation Command = "a new rotation"
	RotateNode    Command = "a stage of the rotation"
	Renew         Command = "a renewal"
	Reboot        Command = "a reboot"
	Reset         Command = "a reset"
	RemoveMember  Command = "the removal of a member"
	Defragment    Command = "a defragmentation"
	Backup        Command = "a backup"
	ResumeBackups Command = "the end of the pause in backups"
	Restore       Command = "a restore"
	Recover       Command = "a recovery"
	TakeOver      Command = "the takeover of etcd"
)

// cell is what a command does under a condition.
type cell int

const (
	// waits is the zero value, so that a missing cell refuses.
	waits cell = iota
	warns
	goes
)

type row map[Condition]cell

// table has a cell for each command under each condition. A test holds it to that.
//
// Configure, Upgrade, Revert, RotateNode and TakeOver go without an API or a quorum, since the run that was cut off may be what took those away.
// Renew and Restore wait only for a start: they are the way out of expired certificates and of everything else.
// The columns for a cluster that was taken down on purpose are in whileDown, and that for a change of ranges in whileRangesChange.
var table = map[Command]row{
	ApplyFleet:  {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: warns, Conversion: goes},
	RotateFleet: {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: warns, Conversion: waits},
	RebootFleet: {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: waits},
	Verify:      {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: warns, HalfUpgraded: warns, Trial: goes, RebootRound: warns, Conversion: warns},
	AskCluster:  {Recovery: goes, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Stop:        {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: goes, RebootRound: warns, Conversion: waits},
	Start:       {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Destroy:     {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},

	Look:          {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Prepare:       {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Init:          {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: waits, RebootRound: waits, Conversion: waits},
	Join:          {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: goes, RebootRound: goes, Conversion: waits},
	Configure:     {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Convert:       {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: waits, RebootRound: goes, Conversion: goes},
	TakeOver:      {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: waits, HalfUpgraded: waits, Trial: waits, RebootRound: goes, Conversion: goes},
	Upgrade:       {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: waits, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: waits},
	Revert:        {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Rehearse:      {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	BeginRotation: {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: goes, RebootRound: goes, Conversion: waits},
	RotateNode:    {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: waits},
	Renew:         {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Reboot:        {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: waits},
	ChangeRanges:  {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: goes, RebootRound: goes, Conversion: waits},
	Reset:         {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	RemoveMember:  {Recovery: goes, NoQuorum: waits, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Defragment:    {Recovery: waits, NoQuorum: waits, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: waits},
	Backup:        {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	ResumeBackups: {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Restore:       {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	BeginMove:     {Recovery: waits, NoQuorum: waits, NoAPI: waits, Rotation: waits, HalfUpgraded: waits, Trial: goes, RebootRound: goes, Conversion: waits},
	Move:          {Recovery: waits, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
	Recover:       {Recovery: goes, NoQuorum: goes, NoAPI: goes, Rotation: goes, HalfUpgraded: goes, Trial: goes, RebootRound: goes, Conversion: goes},
}
