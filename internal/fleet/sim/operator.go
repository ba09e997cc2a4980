package sim

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/saved"
	"slipway/internal/rotation"
)

// The verbs, as they are typed.
const (
	applyVerb        = "apply"
	diffVerb         = "diff"
	rotateVerb       = "rotate"
	rebootVerb       = "reboot"
	recoverVerb      = "etcd recover"
	defragVerb       = "etcd defrag"
	removeMemberVerb = "etcd remove-member"
	renewVerb        = "certs renew all --restart"
	rehearseVerb     = "rehearse"
	backupVerb       = "backup"
	resumeVerb       = "backup resume"
	adoptVerb        = "adopt"
	verifyVerb       = "verify"
	statusVerb       = "status"
)

// command is a command line for the fleet.
type command struct {
	// filesOnly is a renewal without --restart.
	filesOnly bool
	verb      string
	// subjects are the keys to rotate. None means all.
	subjects      []rotation.Subject
	keepOld, undo bool
	// saves is diff's --out, and follows is apply's --plan.
	saves, follows bool
	// noBackup is destroy's --no-backup.
	noBackup bool
	// member is the one to remove, and address the host to adopt from.
	member, address string
	// custom is a test's own verb.
	custom  engine.Verb
	ignored []string
}

func (c command) String() string {
	words := []string{program, c.verb, rotation.Names(c.subjects), c.member}
	if c.verb == rotateVerb && c.subjects == nil {
		words = append(words, "all")
	}
	if c.keepOld {
		words = append(words, "--keep-old")
	}
	if c.saves {
		words = append(words, "--out plan")
	}
	if c.follows {
		words = append(words, "--plan plan")
	}
	if c.noBackup {
		words = append(words, "--no-backup")
	}
	if c.undo {
		words = append(words, "--undo")
	}
	if c.ignored != nil {
		words = append(words, "--ignore-preflight-errors="+strings.Join(c.ignored, ","))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// attempt is a command that was run.
type attempt struct {
	command
	err error
}

// operator edits the file, runs commands, and reads what they print. It holds the world's lock, except while a command runs.
type operator struct {
	w       *world
	file    file
	archive backup
	// path is the file's, and bundles the folder that has those.
	path, bundles string

	commands int
	// calls are those of the last command that begin ran.
	calls []call
	// bootsBefore has each host's boot from before an unfinished round of reboots.
	bootsBefore map[string]int
	// accepted are the checks that an error has offered to ignore.
	accepted []string
	toldFile string
	// adoptsFromAny is set once an error has advised another control plane than those that the file keeps.
	adoptsFromAny bool

	// plan is the saved one, and planned the file that it was made of.
	plan    *saved.Plan
	planned string
	// planIsPartial reports that it has said that another follows.
	planIsPartial bool
	// otherChanges counts all that may make it stale: other operations, other commands, and faults of hosts.
	otherChanges, changesAtPlan int
}

// begin sets out on an operation, and runs its command once.
func (o *operator) begin(name string, fault Fault) attempt {
	operations := Operations()
	at := slices.IndexFunc(operations, func(operation Operation) bool { return operation.Name == name })
	if at < 0 {
		o.w.fail("there is no operation %q", name)
		return attempt{}
	}
	o.w.tell("The operator sets out to: %s", name)
	o.otherChanges++
	c := operations[at].prepare(o)
	if c.verb == "" {
		return attempt{}
	}
	s, err := o.runWith(c, fault)
	o.calls = s.calls
	return attempt{c, err}
}

func (o *operator) run(c command) error {
	_, err := o.runWith(c, Fault{})
	return err
}

// runWith runs a command, and holds a success to the second invariant.
func (o *operator) runWith(c command, fault Fault) (*session, error) {
	w := o.w
	if w.broken != "" {
		return &session{}, nil
	}
	c.ignored = o.accepted
	if described := o.file.String(); described != o.toldFile {
		w.tell("  the file has %s", described)
		o.toldFile = described
	}
	w.tell("  $ %s", c)
	if c.verb == rebootVerb && o.bootsBefore == nil {
		o.bootsBefore = w.boots()
	}
	before := w.clone()
	if c.verb == adoptVerb {
		c.address = o.pickToAdopt().listedAddress()
	}
	s, said, err := o.start(c, o.file.text(w, o.bundles), fault)
	if !c.follows || !slices.Contains([]FaultKind{"", KilledBefore, KilledAfter, AnswerLost}, fault.Kind) {
		o.otherChanges++
	}
	isStale := err != nil && slices.ContainsFunc(finding.From(err), func(f finding.Finding) bool { return f.Name == "PlanStale" })
	if untrue := o.untrueOfPlan(c, isStale); untrue != "" && (isStale || err == nil) {
		w.fail("`%s` %s", c, untrue)
	}
	switch {
	case s.killed:
		err = finding.Errorf("", "killed").Next("run the same command again")
	case err != nil:
		for _, f := range finding.From(err).With(finding.Error) {
			w.tell("    error: %s\n      next: %s", f.Error(), f.Remedy)
		}
		if untrue := o.untrueOfFailure(err); untrue != "" {
			w.fail("`%s` says that it has taken a release back, but %s", c, untrue)
		}
	default:
		w.tell("    it succeeds")
		if untrue := o.untrue(c, said, before, s); untrue != "" {
			w.fail("`%s` succeeds, but %s", c, untrue)
		}
	}
	w.sleep(10 * time.Second)
	return s, err
}

// start is a run of slipway as a process of its own.
func (o *operator) start(c command, text []byte, fault Fault) (*session, report, error) {
	w := o.w
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s := &session{w: w, cancel: cancel, fault: fault, ignored: c.ignored, gated: o.file.gated, holds: map[*machine]context.CancelFunc{}}
	file := o.load(text)
	o.commands++
	w.session = s
	w.mu.Unlock()
	said, err := o.execute(ctx, s, c, file)
	w.mu.Lock()
	w.session = nil
	w.settle()
	return s, said, err
}

func (o *operator) load(text []byte) *config.File {
	file, findings := config.Load(o.path, text)
	return must(file, findings.Err())
}

func (o *operator) pickToAdopt() *machine {
	at := slices.IndexFunc(o.w.machines, func(m *machine) bool { return m.hasServer && m.up() })
	if o.adoptsFromAny && at >= 0 {
		return o.w.machines[at]
	}
	return o.pickControlPlane()
}

// pickControlPlane is a listed one, and if possible one that works.
func (o *operator) pickControlPlane() *machine {
	listed := o.file.controlPlanes()
	at := slices.IndexFunc(listed, func(name string) bool { return o.w.named(name).serves() })
	if at < 0 {
		at = slices.IndexFunc(listed, func(name string) bool { return o.w.named(name).up() })
	}
	return o.w.named(listed[max(at, 0)])
}

// heal lets the passing faults end, and the Nodes show it.
func (o *operator) heal() {
	o.w.heal()
	o.w.sleep(2 * nodeGrace)
}

// markLost marks the hosts that are gone for good as absent, and reports whether any was not yet.
func (o *operator) markLost() bool {
	marked := len(o.file.absent)
	for _, name := range o.file.present() {
		if o.w.named(name).lost {
			o.file.absent = with(o.file.absent, name)
		}
	}
	return len(o.file.absent) > marked
}

// byHand is a command that the operator runs on a host.
func (w *world) byHand(m *machine, what string, do func(*task) error) error {
	if !m.up() {
		return errPowerOff
	}
	err := do(&task{w: w, m: m, what: what})
	if err != nil {
		w.tell("  %s$ %s, which fails: %v", m.name, what, err)
	} else {
		w.tell("  %s$ %s", m.name, what)
	}
	w.settle()
	return err
}

// joinByToken has w3 join with a printed command. The file does not list it.
func (w *world) joinByToken() {
	at := slices.IndexFunc(w.machines, (*machine).serves)
	if at < 0 {
		return
	}
	server := w.machines[at]
	w.write(server, func(d *dataset) { d.patch(secretsPath+"bootstrap-token-byhand", []byte(`{"type":"Opaque"}`)) })
	_ = w.byHand(w.named("w3"), "slipway join", func(t *task) error { // a refusal is a fair end
		t.m.kubelet = read(server.view().stored).version
		asked := config.BootstrapTokenDiscovery{Token: "byhand.x", APIServerEndpoint: server.endpoint()}
		asked.CACertHashes = server.keys[clusterCA].pins()
		return t.join(asked, false)
	})
}

// restoreSurvivor restores the backup that is furthest ahead, of those that the hosts made before they left etcd.
func (o *operator) restoreSurvivor() bool {
	var target *machine
	var best backup
	for _, m := range o.w.machines {
		if held := m.survivorBackup(); held != nil && m.up() && (target == nil || held.data.index > best.data.index) {
			target, best = m, *held
		}
	}
	if target == nil {
		return false
	}
	target.images = with(target.images, best.files.programs)
	return o.w.byHand(target, "slipway restore", func(t *task) error { return t.restore(best) }) == nil
}

// restoreByHand follows the manual: it resets the other control planes, restores the last backup on one, and applies the file.
func (o *operator) restoreByHand() command {
	if o.archive.data == nil || read(o.archive.data.stored).foreignEtcd { // that data is restored with etcd's own tools
		return command{}
	}
	o.heal()
	target := o.pickControlPlane()
	if !target.up() {
		return command{}
	}
	for _, m := range o.w.machines {
		if m != target && isControlPlane(m.name) && m.kubelet != "" || m == target && m.takenDown() != nil || m.destroying != nil {
			_ = o.w.byHand(m, "slipway reset --force", (*task).reset) // a lost host needs none
		}
	}
	switchOn := o.switchOffEtcdHosts()
	target.images = with(target.images, o.archive.files.programs)
	if err := o.w.byHand(target, "slipway restore", func(t *task) error { return t.restore(o.archive) }); err != nil {
		o.w.fail("the restore fails: %v", err)
	}
	switchOn()
	// A restore from before a rotation of the CA tells the operator to reset the other nodes.
	for _, m := range o.w.machines {
		if m.hasKubeletConf && !m.kubeletKeys.trusts(target.keys[clusterCA]) {
			_ = o.w.byHand(m, "slipway reset --force", (*task).reset)
		}
	}
	o.bootsBefore = nil
	o.w.sleep(2 * nodeGrace)
	return command{verb: applyVerb}
}
