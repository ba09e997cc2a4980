package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/apply"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
	"slipway/internal/servicecidr"
	"slipway/internal/ui"
)

// configure is `slipway apply` on one node. approved is the preview that the operator saw, if any.
func (t *task) configure(asked wish, approved *apply.Result) (apply.Result, error) {
	m := t.m
	if err := t.open(node.Apply, condition.Configure); err != nil {
		return apply.Result{}, err
	}
	stored, err := t.guidedConfig(t.guide)
	if err := cmp.Or(err, t.refuseLostAddress()); err != nil {
		return apply.Result{}, err
	}
	if t.guide != nil {
		asked = keptToTheMove(asked, stored)
	}
	running, wanted := read(stored), changed(stored, asked)
	wanted = t.holdProxyMode(running, wanted)
	if err := t.refuseChange(running, wanted); err != nil {
		return apply.Result{}, err
	}

	t.judgeEtcdPlace(wanted)

	result := apply.Result{Node: m.name, ControlPlane: m.hasServer}
	differs := func(step, restarts string) {
		result.Differences = append(result.Differences, apply.Difference{Step: step, Change: "write " + step})
		t.events = append(t.events, ui.Event{Type: "change", Step: step, Message: "write " + step})
		if restarts != "" {
			result.Restarts = append(result.Restarts, restarts)
		}
	}
	var steps []step
	runsEtcd := m.hasEtcd && wanted.flags.dials == ""
	newEtcd := runsEtcd && m.flags.etcd != wanted.flags.etcd
	if newEtcd {
		differs("control-plane/etcd", layout.Etcd)
	}
	newNames := m.flags.virtualIP != wanted.flags.virtualIP || m.flags.dials != wanted.flags.dials
	newRange := m.flags.serviceSubnet != wanted.flags.serviceSubnet
	if newEtcd || m.hasServer && (newNames || newRange || m.flags.server != wanted.flags.server || m.flags.readsKeyFile != wanted.flags.readsKeyFile) {
		differs("control-plane/apiserver", layout.APIServer)
		steps = append(steps, func() error { return t.checkSameEtcd(wanted.flags.dials) })
		steps = append(steps, t.restartPods(node.Apply, newEtcd, func() {
			if runsEtcd {
				m.flags.etcd = wanted.flags.etcd
			}
			m.flags.server, m.flags.readsKeyFile = wanted.flags.server, wanted.flags.readsKeyFile
			m.flags.virtualIP, m.flags.dials = wanted.flags.virtualIP, wanted.flags.dials
			if newRange {
				t.judgeServiceFlag(wanted.flags.serviceSubnet)
			}
			m.flags.serviceSubnet = wanted.flags.serviceSubnet
			m.hasKeyFile = m.hasKeyFile || wanted.flags.readsKeyFile
		})...)
	}
	if m.hasServer && (m.flags.podSubnet != wanted.flags.podSubnet || m.flags.changesPodRanges != wanted.flags.changesPodRanges) {
		if err := t.refusePodRanges(wanted); err != nil {
			return result, err
		}
		differs("control-plane/controller-manager", layout.ControllerManager)
		steps = append(steps, t.does(func() {
			t.begin(node.Apply)
			m.flags.podSubnet, m.flags.changesPodRanges = wanted.flags.podSubnet, wanted.flags.changesPodRanges
		}))
	}
	if steps == nil && m.began(node.Apply) { // a run that carries on still waits for health
		steps = append(steps, t.awaitHealth)
	}
	if m.flags.kubelet != wanted.flags.kubelet {
		differs("kubelet", "kubelet")
		steps = append(steps, t.does(func() {
			t.begin(node.Apply)
			m.flags.kubelet = wanted.flags.kubelet
			t.startKubelet()
		}), t.awaitKubelet)
	}
	steps = append(steps, t.leaveProxy(asked, &result)...)
	if m.hasServer && wanted.stored != running.stored {
		differs("upload-config", "")
		steps = append(steps, t.writes(func(d *dataset) {
			t.w.judgeStoredMode(d, wanted.stored)
			d.stored = wanted.stored
		}))
	}
	if m.proxyRemains {
		differs(apply.StepProxyRules, "")
		steps = append(steps, t.does(func() { m.proxyRemains = false }))
	}
	if m.hasServer && t.w.newest().data.enforcer != wanted.enforces {
		differs(apply.StepEnforcer, "")
		steps = append(steps, t.writes(func(d *dataset) { d.enforcer = wanted.enforces }))
	}
	if t.dryRun {
		return result, nil
	}

	for _, difference := range result.Differences {
		if approved != nil && difference.Step != apply.StepProxyRules && !slices.Contains(approved.Differences, difference) {
			return result, finding.Errorf("PlanOutdated", "the host needs changes that were not in the plan, so it was left as it is").
				Next("run the same command again, which shows a new plan")
		}
	}
	if err := t.attempt(node.Apply, steps...); err != nil {
		return result, err
	}
	return result, t.run(t.finish(node.Apply))
}

func (t *task) refuseChange(running, wanted settings) error {
	m := t.m
	programs, emulates := running.programs()
	switch {
	case wanted.err != nil:
		return wanted.err
	case wanted.enforces && m.lacksQueue:
		return m.checkEnforcement()
	case !m.hasServer && !t.dryRun && wanted.stored != running.stored:
		return finding.Errorf("CannotChange", "a worker cannot change the cluster's config").Next("apply the file on a control plane first")
	case !m.hasServer:
		return nil
	case t.findsRangesUnopened(running.flags.serviceSubnet, wanted.flags.serviceSubnet):
		return finding.Errorf(servicecidr.Finding, "the Service range cannot change yet").
			Next("first apply the file with networking.serviceSubnet: %s", running.flags.serviceSubnet)
	case m.programs != programs || m.emulates != emulates:
		return finding.Errorf("CannotChange", "this node's API server is at %s, and the config gives %s", m.programs, programs).
			Next("finish the upgrade first, with `slipway upgrade node` or `slipway upgrade apply`")
	case wanted.flags.readsKeyFile && !m.hasKeyFile && wanted.encrypted:
		return finding.Errorf("ComponentFile", "encryption.yaml is missing, and the cluster's Secrets cannot be read without it").
			Next("copy it from another control plane, or from a backup")
	case m.flags.readsKeyFile && !wanted.flags.readsKeyFile && m.encrypts():
		return finding.Errorf("CannotChange", "--%s cannot be removed", config.EncryptionFlag).Next("keep it in apiServer.extraArgs")
	}
	return nil
}

// move is an upgrade as a host is asked for it.
type move struct {
	version string
	first   bool
	trial   upgrade.Trial
	// etcdTag, if set, moves etcd and nothing else.
	etcdTag string
}

// upgrade is `slipway upgrade apply`, `node`, `revert` and `finalize`.
func (t *task) upgrade(asked move) error {
	m := t.m
	command := condition.Upgrade
	if asked.trial == upgrade.Revert {
		command, t.rescues = condition.Revert, true
	}
	if err := t.open(node.Upgrade, command); err != nil {
		return err
	}
	midway := m.standing == node.Upgrade
	stored, err := t.storedConfig(midway || asked.trial == upgrade.Revert)
	if err != nil {
		return err
	}
	if !m.hasServer {
		if t.dryRun {
			return nil
		}
		return t.run(t.does(func() { t.begin(node.Upgrade) }), t.finish(node.Upgrade))
	}

	running := read(stored)
	next := running.after(asked)
	holdsBack := next.trial != (config.Trial{}) || asked.trial == upgrade.Revert || m.emulates == next.version
	programs, emulates := next.programs()
	if err := t.refuseTrial(asked, running, holdsBack); err != nil {
		return err
	}
	if err := t.checkUpgrade(asked, programs, holdsBack); err != nil || t.dryRun {
		return err
	}
	if err := t.needImages(programs); err != nil {
		return err
	}

	var steps []step
	if asked.trial == upgrade.Finalize && running.trial != (config.Trial{}) && !midway {
		closed := upgraded(stored, running.version, config.Trial{KubernetesVersion: running.trial.KubernetesVersion, Finalizing: true})
		steps = append(steps, t.writes(func(d *dataset) { d.stored = closed }))
	}
	etcdVersion := m.etcdVersion
	switch {
	case running.flags.dials != "":
	case asked.etcdTag != "":
		etcdVersion, _, _ = strings.Cut(asked.etcdTag, "-")
	case !holdsBack:
		etcdVersion = etcdOf(next.version)
	}
	if release.Older(etcdVersion, m.etcdVersion) {
		etcdVersion = m.etcdVersion
	}
	if etcdVersion != m.etcdVersion {
		t.judgeEtcdVersion(etcdVersion)
	}
	if m.programs != programs || m.emulates != emulates || m.etcdVersion != etcdVersion {
		steps = append(steps, t.restartPods(node.Upgrade, m.etcdVersion != etcdVersion, func() {
			m.programs, m.emulates, m.etcdVersion = programs, emulates, etcdVersion
		})...)
	} else if midway {
		steps = append(steps, t.awaitHealth)
	}
	if err := t.attempt(node.Upgrade, steps...); err != nil {
		return err
	}

	// What follows is not rolled back.
	m.before = m.files
	if asked.etcdTag == "" && (holdsBack && asked.trial != "" || !holdsBack && asked.first) {
		store := t.writes(func(d *dataset) { d.stored = upgraded(d.stored, next.version, next.trial) })
		return t.run(store, t.finish(node.Upgrade))
	}
	return t.run(t.finish(node.Upgrade))
}

// after gives the version and the trial that a move leads to.
func (s settings) after(asked move) settings {
	target := cmp.Or(asked.version, s.version)
	switch asked.trial {
	case upgrade.Begin:
		s.trial = config.Trial{KubernetesVersion: target}
	case upgrade.Revert:
		s.trial = config.Trial{}
	case upgrade.Finalize:
		s.version, _ = s.programs()
	default:
		s.version = target
	}
	if release.MinorsBetween(s.version, s.trial.KubernetesVersion) != 1 {
		s.trial = config.Trial{}
	}
	return s
}

func (t *task) refuseTrial(asked move, running settings, holdsBack bool) error {
	refuse := func(summary, remedy string) error {
		return finding.Errorf(config.TrialFinding, "%s", summary).Next("%s", remedy)
	}
	onTrial := running.trial != (config.Trial{})
	ahead := slices.ContainsFunc(t.w.machines, func(other *machine) bool {
		seen := other == t.m || other.serves() && t.m.reaches(other)
		return seen && other.hasServer && release.MinorsBetween(running.version, cmp.Or(other.emulates, other.programs)) > 0
	})
	ends := asked.trial == upgrade.Revert || asked.trial == upgrade.Finalize
	switch {
	case holdsBack && running.trial.Finalizing:
		return refuse("the trial is being finalized", "finish with `slipway upgrade finalize`; the way back from there is a restore")
	case holdsBack && ahead:
		return refuse("an API server already runs the next minor", "finish that upgrade; the way back from there is a restore")
	case asked.trial == upgrade.Begin && release.MinorsBetween(running.version, asked.version) != 1:
		return refuse("only the next minor can be tried", "leave --reversible out for a patch release")
	case asked.trial == "" && asked.first && onTrial:
		return refuse("the cluster is trying a version", "end it with `slipway upgrade finalize` or `slipway upgrade revert`")
	case ends && !onTrial && t.m.standing != node.Upgrade && t.m.emulates == "":
		return refuse("there is no trial", "`slipway upgrade apply VERSION --reversible` begins one")
	}
	return nil
}

// checkUpgrade is the preflight of a control plane.
func (t *task) checkUpgrade(asked move, programs string, holdsBack bool) error {
	m := t.m
	if asked.trial == upgrade.Revert {
		return nil
	}
	if release.MinorsBetween(cmp.Or(m.emulates, m.programs), programs) < 0 {
		return finding.Errorf("VersionSkew", "%s is older than the API server's %s", programs, m.programs).Next("the way back is a restore")
	}
	if m.standing == node.Upgrade {
		return nil
	}
	var found finding.List
	if !holdsBack {
		health, err := t.w.health(m)
		if err != nil {
			return err
		}
		found = health.Findings(program)
	}
	data := cmp.Or(m.view(), t.w.newest().data)
	for _, other := range t.w.machines {
		if asked.first && data.isControlPlane(other.name) && !data.statuses[other.name].ready {
			found = append(found, finding.Errorf("ControlPlaneNodesReady", "not every control plane is Ready: %s", other.name).
				Next("run `slipway doctor` there; delete the Node of one that is gone for good"))
		}
	}
	return found.Ignoring(t.ignored).Err()
}

// rehearse changes nothing. An empty version means the running one.
func (t *task) rehearse(version string) error {
	if _, err := t.storedConfig(false); err != nil {
		return err
	}
	return t.needImages(cmp.Or(version, t.m.programs))
}

// renew is `certs renew all`. etcd takes up new certificates while it runs.
func (t *task) renew(restart bool) error {
	t.rescues = true
	if err := t.open(node.Renew, condition.Renew); err != nil {
		return err
	}
	renewFiles := func() { t.m.expired = false }
	if !restart {
		return t.run(t.does(renewFiles))
	}
	return t.run(append(t.restartPods(node.Renew, false, renewFiles), t.finish(node.Renew))...)
}

// reboot ends one boot and no other.
func (t *task) reboot(bootID string) error {
	const bootTime = 20 * time.Second
	if bootID != t.m.bootID() {
		return nil
	}
	return t.run(t.does(func() {
		t.disturbPods()
		t.w.powerOff(t.m)
		t.w.powerOn(t.m, bootTime)
	}))
}
