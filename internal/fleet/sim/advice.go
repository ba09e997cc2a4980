package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

const (
	// mostTries bounds the runs of one command, and mostDetours the commands that advice may nest.
	mostTries, mostDetours = 6, 5
)

// seeThrough holds the end of a scenario to the third invariant. The operator finishes what was begun, the latest first,
// and then applies the file. Nothing is done unless an error advises it.
func (o *operator) seeThrough(begun ...attempt) {
	for _, a := range begun {
		if a.err != nil {
			o.pursue(a.command, 0)
		}
	}
	// What --keep-old prints says how to finish.
	for _, m := range o.w.machines {
		if m.hasServer && !m.lost && m.rotation.Underway() && slices.ContainsFunc(begun, func(a attempt) bool { return a.keepOld }) {
			o.pursue(command{verb: rotateVerb, subjects: m.rotation.Subjects()}, 0)
		}
	}
	if o.w.illness(o.file) != "" || o.w.difference(o.file) != "" {
		o.pursue(command{verb: applyVerb}, 0)
	}
	if o.w.broken == "" && o.w.illness(o.file) != "" {
		o.seeDoctor(0)
	}
	if illness := o.w.illness(o.file); illness != "" {
		o.w.fail("every command has succeeded, but %s", illness)
	}
}

// pursue runs a command, and follows its advice, until it succeeds or rightly has nothing to do.
func (o *operator) pursue(c command, depth int) {
	if depth > mostDetours {
		o.w.fail("dead end: the advice goes round in circles")
	}
	var last string
	for range mostTries {
		err := o.run(c)
		if err == nil || o.w.broken != "" || o.needless(c, err) {
			return
		}
		followed := o.follow(finding.From(err).With(finding.Error), c, depth)
		if !followed && err.Error() == last {
			break
		}
		last = err.Error()
	}
	o.w.fail("dead end: `%s` keeps failing, and its advice does not help", c)
}

// needless reports a refusal that ends the matter, and is true.
func (o *operator) needless(c command, err error) bool {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	foreign := func() bool {
		leader := o.w.leader()
		return says("etcd is external") && leader != nil && read(leader.data.stored).foreignEtcd
	}
	switch c.verb {
	case adoptVerb:
		anyIsLeft := slices.ContainsFunc(o.w.machines, func(m *machine) bool { return m.hasServer && !m.lost })
		return says("is not a control plane") && !o.pickControlPlane().joined() || says("cannot reach") && !anyIsLeft
	case recoverVerb:
		return o.w.leader() != nil && says("etcd has its quorum") || foreign()
	case rotateVerb:
		return says("there is none to take back") && !o.w.rotating() ||
			says("does not encrypt") && !o.pickControlPlane().encrypts()
	case removeMemberVerb:
		works := slices.ContainsFunc(o.w.machines, func(m *machine) bool { return m.memberName == c.member && m.inQuorum })
		return works && (says("is working, and was not removed") || says("cannot be removed")) || foreign()
	}
	return false
}

// remedy is a piece of advice, and what an operator does on reading it. do reports whether there was anything to do.
type remedy struct {
	says *regexp.Regexp
	do   func(r reading) bool
}

// reading is one finding, as an operator reads it.
type reading struct {
	*operator
	finding finding.Finding
	// match has the groups of the remedy's pattern.
	match []string
	// of is the command that failed.
	of    command
	depth int
}

// follow takes the first piece of advice that gives the operator something to do.
func (o *operator) follow(found finding.List, of command, depth int) bool {
	for _, known := range remedies {
		for _, f := range found {
			match := known.says.FindStringSubmatch(f.Remedy)
			if match != nil && known.do(reading{o, f, match, of, depth}) {
				return true
			}
		}
	}
	return false
}

// detour runs another command first.
func (r reading) detour(c command) bool {
	c.ignored, r.of.ignored = nil, nil
	if c.String() == r.of.String() {
		return false
	}
	r.pursue(c, r.depth+1)
	return true
}

// applyFirst applies an edited file, and then takes the edit back.
func (r reading) applyFirst(edit func(*file)) bool {
	wanted := r.file
	edit(&r.file)
	if r.file.String() == wanted.String() {
		return false
	}
	r.pursue(command{verb: applyVerb}, r.depth+1)
	r.file = wanted
	r.markLost()
	return true
}

var hostName = regexp.MustCompile(`\b[cwe][0-9]\b`)

// host is the first that the finding names.
func (r reading) host() *machine {
	return r.w.named(hostName.FindString(r.finding.Summary + " " + r.finding.Remedy))
}

func (r reading) stored() settings { return read(r.w.newest().data.stored) }

// remedies are in the order in which an operator prefers them.
var remedies []remedy

func init() {
	advise := func(pattern string, do func(reading) bool) {
		remedies = append(remedies, remedy{regexp.MustCompile(pattern), do})
	}
	runs := func(c command) func(reading) bool { return func(r reading) bool { return r.detour(c) } }

	advise("list (it|them) in the file", func(r reading) bool {
		unlisted := without(r.w.machines, func(m *machine) bool { return !m.joined() || slices.Contains(r.file.hosts, m.name) })
		for _, m := range unlisted {
			r.file.hosts = with(r.file.hosts, m.name)
		}
		return len(unlisted) > 0
	})
	advise("gone for good, mark it `state: absent`", func(r reading) bool {
		marked := r.markLost()
		if strings.Contains(r.finding.Remedy, "apply") {
			return r.detour(command{verb: applyVerb}) || marked
		}
		return marked
	})
	advise("gone for good, name another control plane", func(r reading) bool {
		fresh := !r.adoptsFromAny
		r.adoptsFromAny = true
		return fresh
	})
	advise("^make the change of the pod range and that one|^finish that join first, with the pod range", separateRangeChange)
	advise("^first finish it, or take it back", finishRangeChange)
	advise("or first delete those Services", deleteLateService)
	advise(`^first apply the file with networking.serviceSubnet: (\S+)`, keepServiceSubnet)
	advise(`^first apply the file with networking.podSubnet: (\S+)`, func(r reading) bool {
		return r.applyFirst(func(f *file) { f.setPodSubnet(r.match[1]) })
	})
	advise("^put the old addresses back in the file", applyAtOldAddresses)
	advise("^take the other edit out for now", func(r reading) bool {
		stored := r.stored().flags
		return r.applyFirst(func(f *file) { f.podSubnet, f.serviceSubnet = stored.podSubnet, stored.serviceSubnet })
	})
	advise("set the mode back for now", func(r reading) bool { return r.applyFirst(func(f *file) { f.proxyMode = "" }) })
	advise("once the cluster is converted", convertFirst)
	advise("^convert the cluster first", runs(command{verb: applyVerb}))
	advise("`slipway start", runs(command{verb: startVerb}))
	advise("`slipway destroy", runs(command{verb: destroyVerb}))
	advise("`slipway certs renew all --restart", runs(command{verb: renewVerb}))
	advise("`slipway certs renew all`, without --restart", runs(command{verb: renewVerb, filesOnly: true}))
	advise("recover it with its own tools", recoverByHand)
	advise("`slipway etcd recover", runs(command{verb: recoverVerb}))
	advise("`slipway etcd remove-member ([^` ]+)", func(r reading) bool {
		return r.detour(command{verb: removeMemberVerb, member: r.match[1]})
	})
	advise("remove them with `slipway etcd remove-member`", func(r reading) bool {
		for _, m := range r.w.machines {
			if _, listed := r.w.newest().data.member(m.memberID); listed && m.lost {
				return r.detour(command{verb: removeMemberVerb, member: m.memberName})
			}
		}
		return false
	})
	advise("`slipway rotate ([a-z/ -]+?)( --undo)?( -f \\S+)?`", func(r reading) bool {
		c := command{verb: rotateVerb, undo: r.match[2] != ""}
		for _, name := range strings.Fields(r.match[1]) {
			c.subjects = append(c.subjects, rotation.Subject(name))
		}
		return r.detour(c)
	})
	advise("`slipway apply|the fleet's apply", runs(command{verb: applyVerb}))
	advise("`slipway reboot", runs(command{verb: rebootVerb}))
	advise("accept the outage with --ignore-preflight-errors=(EtcdQuorum)", func(r reading) bool {
		fresh := !slices.Contains(r.accepted, r.match[1])
		r.accepted = with(r.accepted, r.match[1])
		return fresh
	})
	advise("take the mark away once the host is installed afresh", func(r reading) bool {
		m := r.host()
		applied := r.applyFirst(func(f *file) { f.absent = with(f.absent, m.name) })
		m.service, m.hasEtcd, m.data, m.memberID, m.expelled = 0, false, nil, 0, false
		return applied
	})
	advise("mark it `state: absent`, apply, and take the mark away", func(r reading) bool {
		name := r.host().name
		return r.applyFirst(func(f *file) { f.absent = with(f.absent, name) })
	})
	advise("(remove it|finish that join|move them) first, and change the version afterwards", func(r reading) bool {
		return r.applyFirst(func(f *file) {
			f.version, _ = r.stored().programs()
			f.reversible = f.version != r.stored().version
		})
	})
	advise("take its `state: absent` away and apply", func(r reading) bool {
		return r.applyFirst(func(f *file) {
			f.absent = without(f.absent, func(name string) bool { return isControlPlane(name) && r.w.newest().data.hasNode(name) })
		})
	})
	advise("correct the chart or its values", correctChart)
	advise("keep these in the chart", keepClaim)
	advise("`slipway bundle create -f", createBundle)
	advise("mend what it waits for", mendGate)
	advise("make a new plan", func(r reading) bool { return r.savePlan() })
	advise("correct the flag", func(r reading) bool {
		r.file.serverValue = 500
		return true
	})
	advise("end the trial first(, and list it only then)?", func(r reading) bool {
		r.file.reversible = false
		if r.match[1] == "" {
			return true
		}
		return r.applyFirst(func(f *file) {
			f.hosts = without(f.hosts, func(name string) bool { return !r.w.named(name).joined() && !slices.Contains(f.absent, name) })
		})
	})
	advise("list at least one host with role: control-plane", func(r reading) bool {
		r.file.absent = without(r.file.absent, func(name string) bool { return isControlPlane(name) && !r.w.named(name).lost })
		if len(r.file.controlPlanes()) == 0 {
			r.file.addControlPlane()
		}
		return true
	})
	advise("`slipway abandon` there", func(r reading) bool {
		return r.w.byHand(r.host(), "slipway abandon", func(t *task) error {
			t.m.unfinished, t.m.standing = nil, node.NoJournal
			return nil
		}) == nil
	})
	advise("name the version that it runs", func(r reading) bool {
		r.file.version = newVersion
		return true
	})
	advise("load the images on", func(r reading) bool {
		return r.w.byHand(r.host(), "slipway install", func(t *task) error {
			t.m.images = []string{oldVersion, newVersion}
			return nil
		}) == nil
	})
	advise("restart its kubelet", func(r reading) bool {
		return r.w.byHand(r.host(), "systemctl restart kubelet", func(t *task) error { return t.run(t.does(t.m.restartKubelet)) }) == nil
	})
	advise("^list three or five$", func(r reading) bool {
		r.replaceEtcdHost()
		return r.detour(command{verb: applyVerb})
	})
	advise("`slipway restore --keep-etcd (\\S+)", func(r reading) bool { return r.restoreKeepingEtcd(r.match[1]) })
	advise("run `slipway reset` (there|on)", func(r reading) bool {
		return r.w.byHand(r.host(), "slipway reset --force", (*task).reset) == nil
	})
	advise("`slipway restore \\S+/survivor-TIME", func(r reading) bool { return r.restoreSurvivor() })
	advise("(^|gone for good, )restore a backup|^the way back is a restore", func(r reading) bool { return r.restoreByHand().verb != "" })
	advise("let its traffic through between them", func(r reading) bool {
		m := r.w.named("w2")
		dropped := m.dropsPodTraffic
		m.dropsPodTraffic = false
		return dropped
	})
	advise("install the package that has those modules", func(r reading) bool { return mend(&r.w.named("w2").lacksQueue) })
	advise("see the pods of "+render.EnforcerName, func(r reading) bool { return mend(&r.w.named("w2").enforcerFails) })
	advise("apply a bundle that this slipway has made", func(r reading) bool {
		r.w.named("w2").lacksProbeImage = false
		return true
	})
	advise("`slipway doctor", func(r reading) bool { return r.seeDoctor(r.depth + 1) })
	advise(", and add --no-backup$", func(r reading) bool { return r.detour(command{verb: destroyVerb, noBackup: true}) })
}

// seeDoctor follows what `slipway doctor` would find. The real one reads files and asks the runtime, so its findings are modelled.
func (o *operator) seeDoctor(depth int) bool {
	var found finding.List
	note := func(summary, remedy string) {
		found = append(found, finding.Errorf("", "%s", summary).Next("%s", remedy))
	}
	for _, name := range o.file.present() {
		m := o.w.named(name)
		if !m.up() {
			note(name+" is unreachable", "if it is gone for good, mark it `state: absent`")
			continue
		}
		if down := condition.Report(m.takenDown()...); down != nil {
			found = append(found, down...)
			continue
		}
		if m.addressGone || m.moving != nil {
			note(name+": "+condition.ChangingAddresses().Summary, condition.MoveAdvice)
		}
		if m.expired {
			note(name+": its certificates have expired", "run `slipway certs renew all --restart`")
		}
		if m.held || m.recovering() {
			note(name+": "+condition.Recovering().Summary, condition.Recovering().Advice)
		}
		if m.misconfigured() {
			note(name+" has an unfinished apply", "finish it with `slipway apply`")
		}
		if m.rotation.Underway() && m.hasServer {
			found = append(found, m.rotation.InTheWay("the old keys may still be accepted"))
		}
		if health, err := o.w.health(m); m.hasEtcd && err == nil {
			found = append(found, health.Findings(program)...)
		}
	}
	for _, name := range o.file.present() {
		m := o.w.named(name)
		switch {
		case found != nil: // the graver findings come first
		case m.joined() && o.w.firstServer() != nil && o.w.serverFor(m) == nil && !slices.Contains(m.backends, o.w.firstServer().endpoint()):
			note(name+": its balancer lists no control plane that runs", "run `slipway apply`")
		case m.began(node.Renew):
			note(name+" has an unfinished renewal", "run `slipway certs renew all --restart`")
		case m.began(node.Rotate):
			note(name+" has an unfinished rotate", "give it up with `slipway abandon` there")
		}
	}
	o.w.tell("  $ slipway doctor: %s", fmt.Sprint(found))
	return o.follow(found, command{}, depth)
}
