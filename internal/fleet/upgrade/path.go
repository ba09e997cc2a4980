package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// Journey is what one apply keeps from plan to plan, on its way across several minors.
type Journey struct {
	// made are the bundles that were made from mirrors.
	made []inventory.Supply
	// shown is set once the operator has seen the whole path.
	shown bool
}

func (g Goal) last() string { return g.Path[len(g.Path)-1] }

func (p *Planner) onTheWay() []inventory.Supply {
	return slices.Concat(p.fleet.Fleet.OnTheWay, p.journey.made)
}

// Supply is the bundle that a host uses in this plan.
func (p *Planner) Supply(h *survey.Host) inventory.Supply {
	if len(p.Path) == 0 || h.Absent() {
		return h.Supply
	}
	supply, _ := p.supplyFor(h, p.Version)
	return supply
}

// supplyFor finds a host's bundle for a version on the way. A host that the file gives no bundle needs none.
func (p *Planner) supplyFor(h *survey.Host, version string) (supply inventory.Supply, found bool) {
	if h.Supply.Bundle == nil || h.Supply.Version == version {
		return h.Supply, true
	}
	for _, way := range p.onTheWay() {
		if way.Version == version && way.Bundle.Arch == h.Supply.Bundle.Arch {
			return way, true
		}
	}
	return h.Supply, false
}

// lacking are the nodes that have no bundle of a version.
func (p *Planner) lacking(version string) survey.Hosts {
	return append(p.fleet.Members(), p.fleet.EtcdVoters().Where((*survey.Host).Present)...).Where(func(h *survey.Host) bool {
		_, found := p.supplyFor(h, version)
		return !found
	})
}

// versionOf is the release of the minor so many after a version's: a listed bundle's, a listed one, or the newest that is known.
func (p *Planner) versionOf(from string, ahead int) string {
	var listed []string
	for _, way := range p.onTheWay() {
		listed = append(listed, way.Version)
	}
	for _, version := range append(listed, p.fleet.Fleet.UpgradePath.Versions...) {
		if version, err := release.Normalize(version); err == nil && release.MinorsBetween(from, version) == ahead {
			return version
		}
	}
	return release.NewestOfMinor(from, ahead)
}

// choosePath makes the next version on the way the goal. It goes by what the hosts run, so it also finds its place after an interruption.
func (p *Planner) choosePath() finding.List {
	if p.fleet.Fleet.UpgradePath == nil || p.Move != "" {
		return nil
	}
	last, at := p.Version, p.fleet.Version()
	for _, h := range p.fleet.Serving() {
		if at == "" || release.Older(at, h.Facts.APIServer) {
			at = h.Facts.APIServer
		}
	}
	var path []string
	for ahead := 1; ahead < release.MinorsBetween(at, last); ahead++ {
		path = append(path, p.versionOf(at, ahead))
	}
	path = append(path, last)
	if release.MinorsBetween(at, last) > 0 && p.unfinishedAt(at, path[0]) {
		path = slices.Insert(path, 0, at)
	}
	if len(path) == 1 {
		return nil
	}
	p.Version, p.Path = path[0], path
	return p.checkPath()
}

// unfinishedAt reports that the step to a version was begun, and must end before the next.
func (p *Planner) unfinishedAt(version, next string) bool {
	s := p.fleet
	supplied := s.Fleet.UpgradePath.ReleaseMirror != "" || len(p.lacking(version)) == 0
	onTheWay := p.versionOf(version, 0) == version && supplied
	return s.Version() != version || s.Members().Any(func(h *survey.Host) bool {
		kubelet := h.Facts.Kubelet
		if own := s.Node(h.Facts.Name); own != nil {
			kubelet = own.Status.NodeInfo.KubeletVersion
		}
		mustMove := h.ControlPlane() || release.KubeletFallsBehind(kubelet, next) || h.Facts.Kubelet == version
		kubeletIsLate := h.Supply.Bundle != nil && mustMove && release.Differ(kubelet, version)
		return !h.Runs(version, "") || onTheWay && (h.Facts.Began(node.Upgrade) || kubeletIsLate)
	})
}

// keepsKubelet reports a node whose kubelet and runtime this plan leaves alone.
// On a path, a worker moves only when the next step would leave it behind.
func (p *Planner) keepsKubelet(h *survey.Host) bool {
	if p.holdsBack() {
		return true
	}
	return len(p.Path) > 0 && !h.ControlPlane() && h.Facts.Kubelet != p.Version && !release.KubeletFallsBehind(h.Facts.Kubelet, p.Path[1])
}

func (p *Planner) checkPath() (found finding.List) {
	fleet := p.fleet.Fleet
	place := fleet.Place("upgradePath")
	for _, version := range p.Path {
		if version == "" {
			return finding.List{finding.Errorf(versionFinding, "slipway knows no release of some minor before %s", p.last()).
				At(place).Next("list it under upgradePath.versions")}
		}
		if lacking := p.lacking(version); len(lacking) > 0 && fleet.UpgradePath.ReleaseMirror == "" {
			missing := finding.Errorf(versionFinding, "the way to %s leads through the minor of %s, and there is no %s bundle of it",
				p.last(), version, lacking[0].Supply.Bundle.Arch)
			found = append(found, missing.At(place).Next("make one with `slipway bundle create --kubernetes-version %s -o FILE.tar`, "+
				"and list it under upgradePath.bundles; or set upgradePath.releaseMirror", version))
		}
	}
	stuck := p.fleet.Members().Where(func(h *survey.Host) bool {
		return h.Supply.Bundle == nil && release.KubeletFallsBehind(h.Facts.Kubelet, p.last())
	})
	if len(stuck) > 0 {
		behind := finding.Errorf(versionFinding, "there is no bundle, so the kubelet would fall more than three minors behind %s", p.last()).
			At(place).Next("give the fleet a bundle, or go three minors at a time")
		found = append(found, survey.About(behind, stuck...))
	}
	return found
}

// PreparePath looks ahead to the last version, and gets every bundle, before the first change.
func (p *Planner) PreparePath(ctx context.Context, session *engine.Session) error {
	if len(p.Path) == 0 || p.journey.shown {
		return nil
	}
	if p.fleet.Answers() {
		if err := p.lookAhead(ctx, session); err != nil {
			return err
		}
	}
	for _, version := range p.Path {
		if session.DryRun && version != p.Version {
			continue
		}
		for _, h := range p.fleet.Members() {
			if _, found := p.supplyFor(h, version); found {
				continue
			}
			if err := p.makeBundle(ctx, session, version, h.Supply.Bundle); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeBundle makes one of a version from the mirrors, for the hosts that have a bundle like this one.
func (p *Planner) makeBundle(ctx context.Context, session *engine.Session, version string, like *bundle.Bundle) error {
	fleet := p.fleet.Fleet
	made, err := bundle.Ensure(ctx, bundle.Options{
		Version:         version,
		Arch:            like.Arch,
		Source:          bundle.Upstream,
		Runtime:         like.Runtime,
		NoEtcdPatch:     p.fleet.Cluster.Etcd == nil || p.skipsEtcdPatch,
		ReleaseMirror:   fleet.UpgradePath.ReleaseMirror,
		RuntimeMirror:   fleet.UpgradePath.RuntimeMirror,
		ImageMirror:     fleet.UpgradePath.ImageMirror,
		ImageRepository: like.ImageRepository,
		Lock:            fleet.LocalPath(fleet.UpgradePath.Lock),
		CacheDir:        bundle.DefaultCacheDir(),
		Progress:        func(line string) { session.Report(ui.Event{Type: "progress", Step: "bundle", Message: line}) },
	})
	if err != nil {
		return err
	}
	p.journey.made = append(p.journey.made, inventory.SupplyOf(made, version, fleet.Place("upgradePath.releaseMirror")))
	return nil
}

func (p *Planner) lookAhead(ctx context.Context, session *engine.Session) error {
	s := p.fleet
	target, err := release.For(release.Keys{ControlPlane: p.last()})
	if err != nil {
		return err
	}
	servers := map[string]string{}
	for _, h := range s.Serving() {
		servers[h.Label()] = "https://" + s.Endpoint(h)
	}
	_ = session.Judge(check.RemovedAPIs(ctx, s.Cluster.API, servers, target)) // they only warn
	return session.Everywhere(s.Members(), func(h *survey.Host, listen agent.Listener) error {
		query := agent.LookAhead{Config: p.Documents.For(h), Stored: s.Cluster.Stored, Kubernetes: p.last(), BundledTags: h.Supply.Tags}
		_, err := engine.Ask(ctx, session, h, query, listen)
		return err
	})
}

// Describe tells a plan where it leads. The first plan of a path shows all of it, and only that one is asked about.
func (p *Planner) Describe(plan *engine.Plan) {
	plan.Version, plan.Trial, plan.Versions = p.Version, p.Trial, p.Path
	plan.Agreed = p.journey.shown
	if plan.Agreed || len(p.Path) == 0 || plan.Empty() {
		return
	}
	p.journey.shown = true
	kubelets := map[*survey.Host]string{}
	for _, h := range p.fleet.Members().Workers() {
		if h.Supply.Bundle != nil {
			kubelets[h] = h.Facts.Kubelet
		}
	}
	etcdNow := p.oldestEtcd()
	for i, version := range p.Path {
		etcdNext := p.etcdOf(version)
		parts := slices.Concat([]string{"backup"}, etcdMoves(etcdNow, etcdNext), []string{"control planes"})
		if release.Older(etcdNow, etcdNext) {
			etcdNow = etcdNext
		}
		moved := 0
		for h, kubelet := range kubelets {
			if version == p.last() || release.KubeletFallsBehind(kubelet, p.Path[i+1]) {
				kubelets[h] = version
				moved++
			}
		}
		if moved > 0 {
			parts = append(parts, fmt.Sprintf("%d worker(s)", moved))
		}
		plan.Path = append(plan.Path, version+": "+strings.Join(parts, ", "))
	}
}
