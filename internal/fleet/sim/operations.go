package sim

import (
	"slices"

	"slipway/internal/rotation"
)

// start is a state of the cluster, which the real verbs have built.
type start struct {
	name, description string
	from              string
	prepare           func(*operator)
}

func startNamed(name string) start {
	return starts[slices.IndexFunc(starts, func(s start) bool { return s.name == name })]
}

func after(names ...string) func(*operator) {
	return func(o *operator) {
		for _, name := range names {
			if done := o.begin(name, Fault{}); done.err != nil {
				o.w.fail("%s fails with no fault", name)
			}
		}
	}
}

func listing(hosts ...string) func(*operator) {
	return func(o *operator) { o.file = fileOf(hosts...) }
}

func losing(names ...string) func(*operator) {
	return func(o *operator) {
		for _, name := range names {
			o.w.kill(o.w.named(name), true)
		}
	}
}

var starts = []start{
	{"bare", "c1, c2, c3 and w1 are bare hosts", "", listing("c1", "c2", "c3", "w1")},
	{"healthy", "c1, c2, c3 and w1 are a healthy cluster", "bare", after("apply", "backup")},
	{"encrypted", "c1, c2, c3 and w1 are a healthy cluster with encrypted Secrets", "healthy", after("encrypt")},
	{"enforcing", "c1, c2, c3 and w1 are a healthy cluster that has enforced NetworkPolicy from its start, by its profile", "bare", func(o *operator) {
		o.file.enforces, o.file.byProfile = true, true
		after("apply", "backup")(o)
	}},
	{"addressed", "c1, c2, c3 and w1 are a healthy cluster with a virtual IP", "healthy", after("change-address")},
	{"dual-stack", "c1, c2, c3 and w1 are a healthy cluster with IPv6 as its second family", "healthy", after("add-ipv6", "backup")},
	{"charted", "c1, c2, c3 and w1 are a healthy cluster with a chart", "healthy", after("install-chart", "backup")},
	{"imaged", "c1, c2, c3 and w1 are a healthy cluster with a chart on an image of its bundle", "healthy", after("bundle-image", "backup")},
	{"on-trial", "c1, c2, c3 and w1 are a cluster that has the next minor on trial", "healthy", after("trial")},
	{"old-keys-kept", "c1, c2, c3 and w1 are a cluster after `rotate all --keep-old`", "encrypted", after("rotate-keep-old")},
	{"kubespray", "c1, c2, c3 and w1 have Kubespray's kubelets, proxy and timers, and the file is to convert them", "healthy", builtByKubespray},
	{"kubespray-etcd", "as kubespray, and etcd is a service on c1, c2 and c3", "kubespray", runAsServices},
	{"kubespray-lone", "c1 and w1 are Kubespray's, etcd is a service on c1, and the file is to convert them", "lone", withServices},
	{"kubespray-hosted", "as kubespray, and etcd is a service on e1, e2 and e3, which have no kubelet", "hosted", withServices},
	{"one-lost", "c3 of c1, c2, c3 and w1 is gone for good", "healthy", losing("c3")},
	{"two-lost", "c2 and c3 of c1, c2, c3 and w1 are gone for good", "healthy", losing("c2", "c3")},
	{"five", "c1 to c5 and w1 are a healthy cluster", "healthy", after("add-control-plane", "add-control-plane", "backup")},
	{"three-of-five-lost", "c3, c4 and c5 of five control planes are gone for good", "five", losing("c3", "c4", "c5")},
	{"damaged", "c3 is gone for good, c2 is furthest ahead but has a damaged log, and c1 lacks an image", "one-lost", func(o *operator) {
		damaged := o.w.named("c2")
		ahead := *damaged.data
		ahead.index++
		damaged.data, damaged.damaged = &ahead, true
		o.w.named("c1").images = nil
	}},
	{"expired", "the certificates of c1, c2 and c3 have expired", "healthy", func(o *operator) {
		for _, name := range o.file.controlPlanes() {
			o.w.named(name).expired = true
		}
	}},
	{"stopped", "c1, c2, c3 and w1 were stopped and lost their power, and their certificates have expired", "healthy", stopForAYear},
	{"hosted-stopped", "the cluster with etcd hosts was stopped and lost its power, and its certificates have expired", "hosted", stopForAYear},
	{"misnamed", "c1, c2, c3 and w1 are a healthy cluster whose etcd members are not named as their Nodes", "bare", func(o *operator) {
		for _, m := range o.w.machines {
			m.memberName = "etcd-of-" + m.name
		}
		after("apply", "backup")(o)
	}},
	{"firewalled", "c1, c2, c3 and w1 are a healthy cluster, and every host has a firewall", "bare", func(o *operator) {
		o.w.switchFirewallsOn()
		after("apply", "backup")(o)
	}},
	{"firewalled-two-lost", "every host has a firewall, and c2 and c3 of c1, c2, c3 and w1 are gone for good", "firewalled", losing("c2", "c3")},
	{"hosted", "c1, c2, c3 and w1 are a healthy cluster with etcd on e1, e2 and e3", "healthy", after("move-etcd-out", "backup")},
	{"half-moved", "e1, e2 and e3 have joined the etcd of c1, c2, c3 and w1, and no API server dials them yet", "healthy", (*operator).moveHalfWay},
	{"hosted-one-lost", "c1, c2, c3 and w1 have etcd on e1, e2 and e3, of which e3 is gone for good", "hosted", losing("e3")},
	{"hosted-two-lost", "c1, c2, c3 and w1 have etcd on e1, e2 and e3, of which e2 and e3 are gone for good", "hosted", losing("e2", "e3")},
	{"hosted-damaged", "c1, c2, c3 and w1 have etcd on e1, e2 and e3; e3 is gone for good, and e2 has a damaged log", "hosted-one-lost", func(o *operator) {
		o.w.named("e2").damaged = true
	}},
	{"hosted-encrypted", "c1, c2, c3 and w1 have encrypted Secrets, and etcd on e1, e2 and e3", "hosted", after("encrypt")},
	{"hosted-old-keys-kept", "c1, c2, c3 and w1 have etcd on e1, e2 and e3, after `rotate all --keep-old`", "hosted-encrypted", after("rotate-keep-old")},
	{"hosted-expired", "the certificates of c1, c2, c3 and of the etcd hosts e1, e2 and e3 have expired", "hosted", func(o *operator) {
		for _, name := range append(o.file.controlPlanes(), o.file.etcdHosts()...) {
			o.w.named(name).expired = true
		}
	}},
	{"hosted-firewalled", "c1, c2, c3 and w1 have etcd on e1, e2 and e3, and every host has a firewall", "firewalled", after("move-etcd-out", "backup")},
	{"lone", "c1 and w1 are a healthy cluster", "", func(o *operator) {
		listing("c1", "w1")(o)
		after("apply", "backup")(o)
	}},
	{"lone-misnamed", "c1 and w1 are a healthy cluster whose etcd member is not named as its Node", "", func(o *operator) {
		listing("c1", "w1")(o)
		o.w.named("c1").memberName = "etcd0"
		after("apply", "backup")(o)
	}},
}

// Starts lists their names.
func Starts() []string {
	var names []string
	for _, s := range starts {
		names = append(names, s.name)
	}
	return names
}

// Operation is something that an operator sets out to do.
type Operation struct {
	Name string
	// Start is a state in which it has work to do.
	Start string
	// prepare edits the file, or does what happens beside the fleet. It gives the command to run, which may be zero.
	prepare func(*operator) command
}

func applying(edit func(*file)) func(*operator) command {
	return func(o *operator) command {
		edit(&o.file)
		return command{verb: applyVerb}
	}
}

func running(c command) func(*operator) command { return func(*operator) command { return c } }

func rotating(subjects ...rotation.Subject) func(*operator) command {
	return running(command{verb: rotateVerb, subjects: subjects})
}

func keepingOld(subjects ...rotation.Subject) func(*operator) command {
	return running(command{verb: rotateVerb, subjects: subjects, keepOld: true})
}

// addSpare lists the first of these hosts that the file lacks.
func (f *file) addSpare(names ...string) {
	for _, name := range names {
		if !slices.Contains(f.hosts, name) {
			f.hosts = with(f.hosts, name)
			return
		}
	}
}

func (f *file) addControlPlane() { f.addSpare("c2", "c3", "c4", "c5", "c6") }

// Operations lists them all.
func Operations() []Operation {
	return []Operation{
		{"apply", "bare", applying(func(*file) {})},
		{"convert-etcd", "kubespray-etcd", applying(func(f *file) { f.converts = true })},
		{"convert-lone-etcd", "kubespray-lone", applying(func(f *file) { f.converts = true })},
		{"convert-etcd-hosts", "kubespray-hosted", applying(func(f *file) { f.converts = true })},
		{"convert", "kubespray", applying(func(f *file) { f.converts = true })},
		{"change-etcd", "healthy", applying(func(f *file) { f.etcdValue++ })},
		{"change-kubelet", "healthy", applying(func(f *file) {
			f.maxPods++
			f.serverValue++
		})},
		{"change-proxy-mode", "healthy", (*operator).changeProxyMode},
		{"change-fatally", "healthy", func(o *operator) command {
			if o.w.leader() != nil {
				o.file.serverValue = fatalValue
			}
			return command{verb: applyVerb}
		}},
		{"add-control-plane", "healthy", applying((*file).addControlPlane)},
		{"add-worker", "healthy", applying(func(f *file) { f.addSpare("w2") })},
		{"add-cut-off-worker", "healthy", func(o *operator) command {
			if !o.w.named("w2").joined() {
				o.w.named("w2").dropsPodTraffic = true
			}
			o.file.addSpare("w2")
			return command{verb: applyVerb}
		}},
		{"add-worker-without-probe-image", "healthy", func(o *operator) command {
			o.w.named("w2").lacksProbeImage = true
			o.file.addSpare("w2")
			return command{verb: applyVerb}
		}},
		{"remove-control-plane", "healthy", applying(func(f *file) {
			if listed := f.controlPlanes(); len(listed) > 1 {
				f.absent = with(f.absent, listed[0])
			}
		})},
		{"remove-worker", "healthy", applying(func(f *file) { f.absent = with(f.absent, "w1") })},
		{"replace-dead", "one-lost", func(o *operator) command {
			o.markLost()
			o.file.addControlPlane()
			return command{verb: applyVerb}
		}},
		{"replace-behind-firewalls", "firewalled", applying(func(f *file) {
			f.addControlPlane()
			f.absent = with(f.absent, f.controlPlanes()[0])
		})},
		{"build-with-etcd-hosts", "bare", applying((*file).moveEtcdOut)},
		{"move-etcd-out", "healthy", applying((*file).moveEtcdOut)},
		{"move-etcd-back", "hosted", applying((*file).moveEtcdBack)},
		{"replace-etcd-host", "hosted-one-lost", (*operator).replaceEtcdHost},
		{"upgrade-etcd-hosts", "hosted", applying(func(f *file) { f.version, f.reversible = newVersion, false })},
		{"upgrade", "healthy", applying(func(f *file) { f.version, f.reversible = newVersion, false })},
		{"trial", "healthy", applying(func(f *file) { f.version, f.reversible = newVersion, true })},
		{"revert", "on-trial", applying(func(f *file) { f.version = oldVersion })},
		{"finalize", "on-trial", applying(func(f *file) { f.reversible = false })},
		{"widen-services", "healthy", applying((*file).widenServices)},
		{"narrow-services", "healthy", (*operator).narrowServices},
		{"widen-pods", "healthy", applying(func(f *file) { f.podSubnet = withFirstRange(f.podSubnet, widerPods) })},
		{"add-ipv6", "healthy", applying((*file).addIPv6)},
		{"remove-ipv6", "dual-stack", applying((*file).removeIPv6)},
		{"renumber-pods", "healthy", applying((*file).renumber)},
		{"encrypt", "healthy", applying(func(f *file) { f.encrypts = true })},
		{"change-address", "healthy", applying((*file).changeAddress)},
		{"move-hosts", "healthy", (*operator).moveAll},
		{"come-up-elsewhere", "healthy", (*operator).comeUpElsewhere},
		{"swap-addresses", "healthy", (*operator).swapAddresses},
		{"remove-address", "addressed", applying(func(f *file) { f.virtualIP = "" })},
		{"decrypt", "encrypted", applying(func(f *file) { f.encrypts = false })},
		{"enforce-policies", "healthy", applying(func(f *file) { f.enforces, f.byProfile = true, false })},
		{"stop-enforcing", "enforcing", applying(func(f *file) { f.enforces, f.byProfile = false, false })},
		{"add-worker-that-cannot-enforce", "enforcing", (*operator).addUnfitWorker},
		{"upgrade-held-by-gate", "healthy", breakingGate(gateBefore, "c2", applying(func(f *file) { f.version, f.reversible = newVersion, false }))},
		{"reboot-held-by-gate", "healthy", breakingGate(gateAfter, "c2", running(command{verb: rebootVerb}))},
		{"grow-by-saved-plan", "charted", bySavedPlan(func(f *file) {
			f.addSpare("w2")
			f.maxPods++
			f.chart = claimChart
		})},
		{"install-chart", "healthy", listingChart(firstChart)},
		{"upgrade-chart", "charted", listingChart(claimChart)},
		{"bad-chart", "charted", listingChart(badChart)},
		{"bad-chart-with-claim", "charted", listingChart(badClaimChart)},
		{"prune-chart", "charted", listingChart("")},
		{"bundle-image", "healthy", bundlingChart(imageChart)},
		{"bundle-bad-image", "imaged", bundlingChart(badImageChart)},
		{"image-without-bundle", "imaged", listingChart(nextImageChart)},
		{"drop-image", "imaged", bundlingChart("")},

		{"rotate-ca", "healthy", rotating(rotation.CA)},
		{"rotate-etcd-ca", "healthy", rotating(rotation.EtcdCA)},
		{"rotate-front-proxy-ca", "healthy", rotating(rotation.FrontProxyCA)},
		{"rotate-service-account-key", "healthy", rotating(rotation.ServiceAccount)},
		{"rotate-encryption-key", "encrypted", rotating(rotation.Encryption)},
		{"rotate-encryption-key-keep-old", "encrypted", keepingOld(rotation.Encryption)},
		{"rotate-all", "encrypted", rotating()},
		{"rotate-etcd-hosts", "hosted-encrypted", rotating()},
		{"rotate-keep-old", "encrypted", keepingOld()},
		{"rotate-undo", "old-keys-kept", running(command{verb: rotateVerb, undo: true})},

		{"reboot", "healthy", running(command{verb: rebootVerb})},
		{"reboot-etcd-hosts", "hosted", running(command{verb: rebootVerb})},
		{"stop", "healthy", running(command{verb: stopVerb})},
		{"start", "stopped", running(command{verb: startVerb})},
		{"destroy", "healthy", destroying(false)},
		{"destroy-without-backup", "stopped", destroying(true)},
		{"recover", "three-of-five-lost", running(command{verb: recoverVerb})},
		{"recover-etcd-hosts", "hosted-damaged", running(command{verb: recoverVerb})},
		{"defrag", "healthy", running(command{verb: defragVerb})},
		{"remove-member", "one-lost", func(o *operator) command {
			return command{verb: removeMemberVerb, member: o.w.named("c3").memberName}
		}},
		{"renew", "healthy", running(command{verb: renewVerb})},
		{"rehearse", "healthy", running(command{verb: rehearseVerb})},
		{"backup", "healthy", running(command{verb: backupVerb})},
		{"resume-backups", "healthy", running(command{verb: resumeVerb})},
		{"adopt", "healthy", running(command{verb: adoptVerb})},
		{"verify", "healthy", running(command{verb: verifyVerb})},
		{"status", "healthy", running(command{verb: statusVerb})},

		{"join-by-token", "healthy", func(o *operator) command {
			o.w.joinByToken()
			return command{}
		}},
		{"restore", "encrypted", (*operator).restoreByHand},
		{"restore-etcd-hosts", "hosted-encrypted", (*operator).restoreByHand},
		{"lose-control-planes", "hosted", (*operator).loseControlPlanes},
	}
}
