package apply

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/images"
	"slipway/internal/fleet/platform"
	"slipway/internal/fleet/provision"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	nodeapply "slipway/internal/op/apply"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// preview is what a node says that it would change.
type preview struct {
	// result is nil for a node that was not asked.
	result             *nodeapply.Result
	settings, balancer []engine.Change
	// fitness and runtime are a newcomer's: what its installation has to know, and what that changes in a runtime that it has.
	fitness agent.Fitness
	runtime []engine.Change
}

// preview has each host check itself and say what it would change, and the server try the charts and the manifests.
func (p *planner) preview(ctx context.Context, session *engine.Session, wanted *platform.Platform) error {
	if err := p.versions.CompareBundles(ctx, session); err != nil || p.partial {
		return err
	}
	if err := p.proxy.Preview(ctx, session); err != nil {
		return err
	}
	if err := p.previewHosts(ctx, session); err != nil {
		return err
	}
	if err := p.etcd.Preview(ctx, session, p.newcomer); err != nil {
		return err
	}
	var err error
	if p.extras, err = images.Compare(ctx, session, p.Snapshot); err != nil {
		return err
	}
	if p.Answers() {
		if err := p.previewUpgrade(ctx, session); err != nil {
			return err
		}
		if err := p.lookAhead(ctx, session, wanted); err != nil {
			return err
		}
		tokens, err := steps.OwnTokens(ctx, p.Cluster.API)
		if err != nil {
			return err
		}
		p.tokensLeft = len(tokens) > 0
	}
	if len(p.versions.Path) > 0 { // the charts and the manifests may need the last version
		return nil
	}
	goal := platform.Goal{Version: p.versions.Version, Upgrading: p.versions.StoresVersion(), Flannel: p.wantedSettings().PodNetwork == config.Flannel}
	goal.ServiceRanges = p.services.Wanted()
	if p.platform, err = wanted.Plan(ctx, session, p.Snapshot, goal); err != nil {
		return err
	}
	// A run that leaves a host out leaves the platform's steps out too.
	changes := len(p.platform.Steps) > 0 && !p.All().Any(func(h *survey.Host) bool { return h.LeftOut })
	return p.extras.Check(ctx, session, p.imagesGoal(), changes)
}

// lookAhead holds the charts to the version at which an upgrade ends. A trial's counts already: it is there to find such faults.
func (p *planner) lookAhead(ctx context.Context, session *engine.Session, wanted *platform.Platform) error {
	target := cmp.Or(p.versions.Trial, p.versions.Version)
	if path := p.versions.Path; len(path) > 0 {
		target = path[len(path)-1]
	}
	if !p.versions.StoresVersion() || !release.Older(p.Version(), target) {
		return nil
	}
	return session.Judge(wanted.LookAhead(ctx, p.Cluster.API, target).Ignoring(session.Ignored))
}

func (p *planner) previewHosts(ctx context.Context, session *engine.Session) error {
	var mu sync.Mutex
	servers := steps.Backends(p.Snapshot, p.Present().ControlPlanes())
	// With new control planes every list changes anyway, and may name no server that answers yet.
	grows := len(p.Newcomers().ControlPlanes()) > 0
	storer, founder := p.Present().ControlPlanes()[0], p.Founder()
	return session.Everywhere(slices.Concat(p.Newcomers(), p.configured()), func(h *survey.Host, listen agent.Listener) error {
		if h.Facts.Began(node.Init, node.Join) {
			return nil // only that task can tell its own files and ports from a stranger's
		}
		if !h.Facts.Joined {
			own, err := p.previewNewcomer(ctx, session, h, h == founder, listen)
			mu.Lock()
			defer mu.Unlock()
			p.previews[h] = own
			return err
		}
		own, err := previewSettings(ctx, session, p.documents(), h, listen)
		if err == nil && p.balanced && p.Balanced() && h.Present() && !grows {
			query := agent.PreviewBalancer{Set: p.balancerTask(servers, h == storer)}
			_, err = engine.Ask(ctx, session, h, query, engine.Collect(&own.balancer, listen))
		}
		mu.Lock()
		defer mu.Unlock()
		p.previews[h] = own
		return err
	})
}

func (p *planner) previewNewcomer(
	ctx context.Context, session *engine.Session, h *survey.Host, founder bool, listen agent.Listener,
) (own preview, err error) {
	query := agent.Preflight{Newcomer: p.newcomer(h), Founder: founder}
	if h.Bundle != "" {
		install, err := provision.Preview(p.versions.Supply(h).Bundle, p.versions.Want(h))
		if err != nil {
			return own, err
		}
		query.Install = &install
	}
	own.fitness, err = engine.Ask(ctx, session, h, query, engine.Collect(&own.runtime, listen))
	return own, err
}

func previewSettings(ctx context.Context, session *engine.Session, documents steps.Documents, h *survey.Host, listen agent.Listener) (preview, error) {
	var own preview
	result, err := engine.Ask(ctx, session, h, agent.PreviewConfigure{Config: documents.WithFiles(h)}, engine.Collect(&own.settings, listen))
	if err != nil {
		return own, err
	}
	own.result = &result
	if result.RecordsEdits && session.DryRun { // the node runs as the file says
		own.settings = nil
		unstored := finding.Warnf("EditsNotStored", "the file describes hand edits that the cluster has not stored, so an upgrade would not keep them").
			Next("run `slipway apply -f %s`, which stores them and restarts nothing", session.Fleet.File.Name)
		listen(ui.Event{Finding: &unstored})
	}
	return own, nil
}

// previewUpgrade judges a new version by the stored config. A host can do that only once any new settings are stored.
func (p *planner) previewUpgrade(ctx context.Context, session *engine.Session) error {
	hosts := p.versions.ControlPlanes()
	switch {
	case len(hosts) == 0:
		return nil
	case len(p.previews[hosts[0]].settings) == 0 && !p.proxy.Active():
		return p.versions.Preflight(ctx, session, hosts[0])
	}
	return session.Judge(p.versions.CheckEtcdMove(hosts[0]).Ignoring(session.Ignored))
}

// newcomer describes a host that cannot ask the cluster yet.
func (p *planner) newcomer(h *survey.Host) agent.Newcomer {
	described := agent.Newcomer{Config: p.documents().WithFiles(h), Kubernetes: p.versions.Version, BundledTags: p.versions.Supply(h).Tags}
	described.Inherited = p.inheritedBy(h)
	described.Cluster = &p.versions.Cluster
	if p.Cluster != nil {
		described.StoredKubelet, described.StoredKubeProxy = p.Cluster.Stored.Kubelet, p.Cluster.Stored.KubeProxy
	}
	return described
}
