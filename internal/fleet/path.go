package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
	"slipway/internal/ui"
)

func (s *state) useOwnBundles() {
	for _, h := range s.hosts {
		h.use(h.own)
	}
}

// use keeps the slipway that the host has been sent: another bundle may have an older one, or none.
func (h *host) use(from supply) {
	if h.supply, h.Bundle = from, from.name; from.provisioner != h.own.provisioner {
		h.provisioner = h.own.provisioner.For(from.bundle)
	}
}

// versionOf is the release of the minor so many after a version's: a listed bundle's, a listed one, or the newest that is known.
func (s *state) versionOf(from string, ahead int) string {
	var listed []string
	for _, way := range s.onTheWay {
		listed = append(listed, way.bundled.version)
	}
	for _, version := range append(listed, s.fleet.UpgradePath.Versions...) {
		if version, err := release.Normalize(version); err == nil && release.MinorsBetween(from, version) == ahead {
			return version
		}
	}
	return release.NewestOfMinor(from, ahead)
}

// supplyFor finds a host's bundle for a version on the way. A host that the file gives no bundle needs none.
func (s *state) supplyFor(h *host, version string) (supply, bool) {
	if h.own.bundle == nil || h.own.bundled.version == version {
		return h.own, true
	}
	at := slices.IndexFunc(s.onTheWay, func(way supply) bool { return way.bundled.version == version && way.bundle.Arch == h.own.bundle.Arch })
	if at < 0 {
		return h.own, false
	}
	return s.onTheWay[at], true
}

// choosePath makes the next version on the way the goal. It goes by what the hosts run, so it also finds its place after an interruption.
func (s *state) choosePath() finding.List {
	last, at := s.goal.version, s.running()
	if s.fleet.UpgradePath == nil || s.goal.move != "" {
		return nil
	}
	for _, h := range s.serving() {
		if at == "" || release.Older(at, h.facts.APIServer) {
			at = h.facts.APIServer
		}
	}
	var path []string
	for ahead := 1; ahead < release.MinorsBetween(at, last); ahead++ {
		path = append(path, s.versionOf(at, ahead))
	}
	if release.MinorsBetween(at, last) > 0 && s.unfinishedAt(at, append(path, last)[0]) {
		path = slices.Insert(path, 0, at)
	}
	if len(path) == 0 {
		return nil
	}
	path = append(path, last)
	s.goal.version, s.goal.path = path[0], path
	s.useBundlesOfGoal()
	return s.refusePath()
}

func (s *state) useBundlesOfGoal() {
	for _, h := range s.present() {
		from, _ := s.supplyFor(h, s.goal.version)
		h.use(from)
	}
}

// unfinishedAt reports that the step to a version was begun, and must end before the next.
func (s *state) unfinishedAt(version, next string) bool {
	onTheWay := s.versionOf(version, 0) == version && (s.fleet.UpgradePath.ReleaseMirror != "" || !slices.ContainsFunc(s.members(), func(h *host) bool {
		_, supplied := s.supplyFor(h, version)
		return !supplied
	}))
	return s.running() != version || slices.ContainsFunc(s.members(), func(h *host) bool {
		kubelet := h.facts.Kubelet
		if node := s.nodeNamed(h.facts.Name); node != nil {
			kubelet = node.Status.NodeInfo.KubeletVersion
		}
		mustMove := h.ControlPlane() || release.KubeletFallsBehind(kubelet, next) || h.facts.Kubelet == version
		return !h.runs(version, "") || onTheWay && (h.facts.Began(task.Upgrade) || h.own.bundle != nil && mustMove && release.Differ(kubelet, version))
	})
}

// keepsKubelet reports a node whose kubelet and runtime this plan leaves alone. On a path, a worker moves only when the next step would leave it behind.
func (s *state) keepsKubelet(h *host) bool {
	if s.goal.holdsBack() {
		return true
	}
	return len(s.goal.path) > 0 && !h.ControlPlane() && h.facts.Kubelet != s.goal.version && !release.KubeletFallsBehind(h.facts.Kubelet, s.goal.path[1])
}

func (s *state) refusePath() (found finding.List) {
	path, place := s.goal.path, s.file.Place(config.FleetKind, "upgradePath")
	for _, version := range path {
		lacking := filter(s.members(), func(h *host) bool { _, supplied := s.supplyFor(h, version); return !supplied })
		if version == "" {
			return finding.List{finding.Errorf(versionFinding, "slipway knows no release of some minor before %s", path[len(path)-1]).At(place).Next("list it under upgradePath.versions")}
		} else if len(lacking) > 0 && s.fleet.UpgradePath.ReleaseMirror == "" {
			found = append(found, finding.Errorf(versionFinding, "the way to %s leads through the minor of %s, and there is no %s bundle of it", path[len(path)-1], version, lacking[0].own.bundle.Arch).
				At(place).Next("make one with `slipway bundle create --kubernetes-version %s -o FILE.tar`, and list it under upgradePath.bundles; or set upgradePath.releaseMirror", version))
		}
	}
	if stuck := filter(s.members(), func(h *host) bool {
		return h.own.bundle == nil && release.KubeletFallsBehind(h.facts.Kubelet, path[len(path)-1])
	}); len(stuck) > 0 {
		found = append(found, about(finding.Errorf(versionFinding, "there is no bundle, so the kubelet would fall more than three minors behind %s", path[len(path)-1]).
			At(place).Next("give the fleet a bundle, or go three minors at a time"), stuck...))
	}
	return found
}

// preparePath looks ahead to the last version, and gets every bundle, before the first change.
func (r *run) preparePath(ctx context.Context) error {
	if len(r.goal.path) == 0 || r.pathShown {
		return nil
	}
	if r.running() != "" {
		if err := r.lookAhead(ctx, r.goal.path[len(r.goal.path)-1]); err != nil {
			return err
		}
	}
	mirrors := r.fleet.UpgradePath
	for _, version := range r.goal.path {
		for _, h := range r.members() {
			if _, supplied := r.supplyFor(h, version); supplied || r.DryRun && version != r.goal.version {
				continue
			}
			made, err := bundle.Ensure(ctx, bundle.Options{
				Version: version, Arch: h.own.bundle.Arch, Source: bundle.Upstream, Runtime: h.own.bundle.Runtime, EtcdPatch: r.cluster.etcd != nil && !r.skipsEtcdPatch,
				ReleaseMirror: mirrors.ReleaseMirror, RuntimeMirror: mirrors.RuntimeMirror, ImageMirror: mirrors.ImageMirror, CacheDir: bundle.DefaultCacheDir(),
				Progress: func(line string) { r.Report(ui.Event{Type: "progress", Step: "bundle", Message: line}) },
			})
			if err != nil {
				return err
			}
			r.onTheWay = append(r.onTheWay, supplyOf(made, version, r.file.Place(config.FleetKind, "upgradePath.releaseMirror")))
		}
	}
	r.useBundlesOfGoal()
	return nil
}

func (r *run) lookAhead(ctx context.Context, last string) error {
	target, err := release.For(release.Keys{ControlPlane: last})
	if err != nil {
		return err
	}
	servers := map[string]string{}
	for _, h := range r.serving() {
		servers[h.label()] = "https://" + r.endpoint(h)
	}
	_ = r.judge(check.RemovedAPIs(ctx, r.cluster.api, servers, target)) // they only warn
	return r.everywhere(r.members(), func(h *host, listen listener) error {
		request := r.request(h, task.LookAhead)
		request.Version, request.DryRun, request.Kubernetes, request.BundledTags = task.Version, true, last, h.own.bundled.tags
		return h.perform(ctx, request, listen, nil)
	})
}

// withPath shows the whole path with the first plan, and asks only then.
func (r *run) withPath(p Plan) Plan {
	if p.Agreed = r.pathShown; r.pathShown || len(r.goal.path) == 0 || len(p.stages) == 0 {
		return p
	}
	r.pathShown = true
	kubelets, etcdNow := map[*host]string{}, r.oldestEtcd()
	for _, h := range workers(r.members()) {
		kubelets[h] = h.facts.Kubelet
	}
	for i, version := range r.goal.path {
		parts, moved := []string{"backup"}, 0
		if etcdNext := r.etcdOf(version); release.MinorsBetween(etcdNow, etcdNext) > 0 {
			if patch := release.EtcdFirst(etcdNow, etcdNext); patch != "" {
				parts = append(parts, "etcd "+patch)
			}
			parts = append(parts, "etcd "+etcdNext)
		}
		if release.Older(etcdNow, r.etcdOf(version)) {
			etcdNow = r.etcdOf(version)
		}
		for h, kubelet := range kubelets {
			if h.own.bundle != nil && (i == len(r.goal.path)-1 || release.KubeletFallsBehind(kubelet, r.goal.path[i+1])) {
				kubelets[h], moved = version, moved+1
			}
		}
		if parts = append(parts, "control planes"); moved > 0 {
			parts = append(parts, fmt.Sprintf("%d worker(s)", moved))
		}
		p.Path = append(p.Path, version+": "+strings.Join(parts, ", "))
	}
	return p
}

// oldestEtcd is "" when etcd is external.
func (s *state) oldestEtcd() (oldest string) {
	for _, member := range s.cluster.etcd {
		if oldest == "" || release.Older(member.Version, oldest) {
			oldest = member.Version
		}
	}
	return oldest
}

// etcdOf is the tag that a version's control planes get.
func (s *state) etcdOf(version string) string {
	if local := s.goal.wholeCluster.Etcd.Local; local != nil && local.ImageTag != "" {
		return local.ImageTag
	}
	r, _ := release.For(release.Keys{ControlPlane: version}) // the versions have been checked
	from, _ := s.supplyFor(controlPlanes(s.present())[0], version)
	tags, _ := r.Tags(from.bundled.tags)
	return tags.Etcd
}

// etcdPatch is the release through which etcd must pass before the goal's, for a fleet that has an upgradePath or a bundle with it.
func (s *state) etcdPatch() string {
	patch := release.EtcdFirst(s.oldestEtcd(), s.etcdOf(s.goal.version))
	own := controlPlanes(s.present())[0].bundle
	if s.goal.holdsBack() || s.skipsEtcdPatch || s.fleet.UpgradePath == nil && (own == nil || !own.HasImage(bundle.EtcdImage(patch))) {
		return ""
	}
	return patch
}

// planWayUp is what comes before the first control plane of a version.
func (s *state) planWayUp(p *Plan, upgrades []*host) {
	begun := slices.ContainsFunc(upgrades, func(h *host) bool { return !h.runs(s.running(), s.storedTrial()) })
	if len(upgrades) == 0 || begun || !s.storesVersion() || s.goal.move == upgrade.Revert {
		return
	}
	if s.fleet.UpgradePath != nil || s.goal.move != "" {
		p.add(upgrades[:1], 1, func(*host) Step { return saveAside("before-" + s.goal.programs()) })
	}
	if patch := s.etcdPatch(); patch != "" {
		p.add(upgrades, 1, func(*host) Step {
			step := stepf("etcd", "move etcd to %s, as its upgrade guide asks", patch).doing(func(ctx context.Context, e *execution, step Step) error {
				request := e.request(step.host, task.Upgrade)
				request.Version, request.Kubernetes, request.Trial, request.EtcdTag = task.Version, e.running(), "", release.TagOf(bundle.EtcdImage(patch))
				return step.host.perform(ctx, request, e.progress(step.host), nil)
			})
			step.etcd = restartsMember
			return step
		})
	}
}

// namesEtcdVersion is not satisfied by "all", which is about checks and should drop no step.
func namesEtcdVersion(ignored []string) bool {
	return slices.ContainsFunc(ignored, func(name string) bool { return strings.EqualFold(name, check.EtcdVersionCheck) })
}
