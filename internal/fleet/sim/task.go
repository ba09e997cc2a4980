package sim

import (
	"errors"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/ui"
)

// restartTime is how long a static pod is away.
const restartTime = 3 * time.Second

// task is a host at work. It does what it is told, and refuses only what the real node code refuses.
type task struct {
	w    *world
	m    *machine
	conn *conn
	what string

	dryRun  bool
	ignored []string
	events  []ui.Event

	// guide is set in the plan of a move.
	guide *address.Move

	fault     Fault
	stepsDone int
	// rescues marks a renewal and the way back from a trial, which may be what brings the other API servers back.
	rescues bool
	// regroups marks a member that restarts together with all the others, when no quorum is there to keep.
	regroups bool
	// changes is set once it has changed anything, and endedPod once it has ended the application's pod.
	changes, endedPod bool
}

// step is a part of a task that no fault can divide.
type step func() error

var errPowerOff = errors.New("the host has lost its power")

// run takes the steps in order, and checks after each what it has cost the cluster.
func (t *task) run(steps ...step) error {
	for _, next := range steps {
		if !t.alive() {
			return errPowerOff
		}
		t.changes = true
		if err := next(); err != nil {
			return err
		}
		t.stepsDone++
		t.dieIfDue()
	}
	return nil
}

func (t *task) alive() bool { return t.m.up() && (t.conn == nil || t.conn.alive()) }

func (t *task) dieIfDue() {
	if t.fault.killsHost() && t.fault.Variant == t.stepsDone {
		t.w.kill(t.m, t.fault.Kind == HostLost)
	}
}

// does is a step that changes the host. The invariants judge the change, unless the operator makes it by hand.
func (t *task) does(change func()) step {
	return func() error {
		before := t.w.vitals()
		change()
		t.w.settle()
		if t.conn != nil {
			t.judge(before)
		}
		return nil
	}
}

// writes is a step that changes the cluster, through any member with a quorum that the host reaches.
func (t *task) writes(change func(*dataset)) step {
	return func() error {
		for _, m := range t.w.machines {
			if m.inQuorum && t.m.reaches(m) {
				return t.does(func() { t.w.write(m, change) })()
			}
		}
		return errNoAPI()
	}
}

func errNoAPI() error {
	return finding.Errorf(node.StoredConfigCheck, "no API server answers this node").
		Next("see `slipway doctor`, and run the same command again")
}

func (t *task) report(err error) {
	switch {
	case !t.changes:
	case err != nil:
		t.w.tell("    %s: %s, which stops: %v", t.m.name, t.what, err)
	default:
		t.w.tell("    %s: %s", t.m.name, t.what)
	}
}

func (t *task) warn(warning finding.Finding) {
	t.events = append(t.events, ui.Event{Type: "finding", Finding: &warning})
}

// open is node.Open.
func (t *task) open(own node.Operation, command condition.Command) error {
	if t.m.etcdHost && own != node.Renew && own != node.Rotate {
		return node.ErrEtcdHost()
	}
	if !t.m.hasKubeletConf && !t.m.etcdHost {
		return finding.Errorf("", "this machine is not a node").Next("run this on a node of the cluster")
	}
	return t.openHost(own, command)
}

// conditions is node.Conditions.
func (m *machine) conditions() []condition.Present {
	present := m.takenDown()
	if m.recovering() || m.held {
		present = append(present, condition.Recovering())
	}
	if m.moving != nil || m.regrouping {
		present = append(present, condition.ChangingAddresses())
	}
	if m.converting {
		present = append(present, condition.Converting())
	}
	if !m.hasServer {
		return present
	}
	if m.flags.changesPodRanges {
		present = append(present, condition.ChangingRanges("the pod range"))
	}
	if m.emulates != "" {
		present = append(present, condition.OnTrial(m.programs))
	}
	return append(present, m.rotation.Conditions()...)
}

// openHost is node.OpenHost, which reads the table of conditions, and allows a node one unfinished operation.
func (t *task) openHost(own node.Operation, command condition.Command) error {
	if err := condition.Check(command, t.m.conditions()...).Err(); err != nil && !t.dryRun {
		return t.foreseeable(err)
	}
	excluded := []node.Operation{node.Init, node.Join, node.Apply, node.Convert, node.TakeOver, node.Upgrade, node.Rotate}
	other := t.m.standing
	if t.dryRun || other == node.NoJournal || other == own || !slices.Contains(excluded, own) {
		return nil
	}
	return t.foreseeable(finding.Errorf("Unfinished", "this node has an unfinished %s", other).
		Next("unless it is still running, finish it by running that command again, or give it up with `slipway abandon`"))
}

// begin opens the journal. It belongs to the first change.
func (t *task) begin(operation node.Operation) {
	m := t.m
	m.unfinished = with(m.unfinished, operation)
	if m.standing != operation && operation != node.Renew {
		m.standing, m.before = operation, m.files
	}
}

func (t *task) finish(operation node.Operation) step {
	return t.does(func() { t.m.forget(operation) })
}

// forget deletes an operation's journal.
func (m *machine) forget(operation node.Operation) {
	m.unfinished = without(m.unfinished, func(other node.Operation) bool { return other == operation })
	if m.standing == operation {
		m.standing = node.NoJournal
	}
}

// attempt rolls the node's files back when a step fails.
func (t *task) attempt(operation node.Operation, steps ...step) error {
	err := t.run(steps...)
	if err == nil || !t.alive() || t.m.standing != operation {
		return err
	}
	_ = t.does(func() { t.m.files, t.m.standing = t.m.before, node.NoJournal })()
	if t.awaitHealth() != nil {
		return append(finding.From(err), finding.Errorf("RollbackFailed", "going back did not bring the node back to health").
			Next("see `slipway doctor`; once the cause is mended, the same command carries on"))
	}
	_ = t.finish(operation)()
	return err
}

// canStopEtcd is the guard in staticpod.Replacement.
func (t *task) canStopEtcd() error {
	health, err := t.w.health(t.m)
	if err != nil {
		return nil // a member that is not ready has no quorum to lose
	}
	return health.CanStop(t.m.memberID, program).Ignoring(t.ignored).Err()
}

// restartPods is a rollout: it checks, changes the files, on which the kubelet restarts the pods, and waits for health.
func (t *task) restartPods(operation node.Operation, withEtcd bool, change func()) []step {
	restart := t.does(func() {
		t.begin(operation)
		change()
		t.m.podsBackAt = time.Now().Add(restartTime)
		if withEtcd {
			t.m.etcdBackAt = t.m.podsBackAt
		}
	})
	guarded := func() error {
		if withEtcd {
			if err := t.canStopEtcd(); err != nil {
				return err
			}
		}
		return restart()
	}
	return []step{guarded, t.awaitHealth}
}

func (t *task) awaitHealth() error {
	t.w.sleep(restartTime)
	if t.m.misconfigured() {
		return finding.Errorf("ComponentHealth", "kube-apiserver exits at start").Next("correct the flag, and run the same command again")
	}
	if t.m.etcdHost && !t.m.inQuorum {
		return finding.Errorf("ComponentHealth", "etcd is not healthy").Next("see `slipway doctor`, and run the same command again")
	}
	if t.m.hasServer && !t.m.serves() {
		return finding.Errorf("ComponentHealth", "kube-apiserver is not healthy").
			Next("see `slipway doctor`, and run the same command again")
	}
	return nil
}

// storedConfig reads through the API. With fallback, a control plane also reads its own member or its journal.
func (t *task) storedConfig(fallback bool) (config.Stored, error) {
	if t.m.serves() {
		return t.m.view().stored, nil
	}
	if server := t.w.serverFor(t.m); server != nil && !t.m.hasServer {
		return server.view().stored, nil
	}
	for _, member := range t.w.dialled(t.m) {
		if fallback && member != t.m && member.answers(t.m) {
			return member.data.stored, nil
		}
	}
	if fallback && t.m.data != nil && (t.m.answers(t.m) || t.m.standing != node.NoJournal) {
		return t.m.data.stored, nil
	}
	return config.Stored{}, errNoAPI()
}

func (t *task) needImages(version string) error {
	if slices.Contains(t.m.images, version) {
		return nil
	}
	return finding.Errorf("ImagePull", "the images of %s cannot be pulled", version).
		Next("load the images on %s, and run the same command again", t.m.name)
}
