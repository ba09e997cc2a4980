package apply

import (
	"cmp"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/etcdhosts"
	"slipway/internal/fleet/images"
	"slipway/internal/fleet/kubeproxy"
	"slipway/internal/fleet/platform"
	"slipway/internal/fleet/ranges"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/node"
)

// planner makes one plan. It holds what the file asks for, completed with what the cluster has, and what the hosts have previewed.
type planner struct {
	*survey.Snapshot
	versions *upgrade.Planner
	etcd     *etcdhosts.Planner
	pods     *ranges.Pods
	families ranges.Families
	// balanced means that each node is to reach the API through a balancer of its own.
	balanced bool
	// balancerImage is empty for the default.
	balancerImage string
	// partial means that half-done work must be finished before the rest can be planned.
	partial bool

	previews map[*survey.Host]preview
	// firewalls has nothing for a host that has none.
	firewalls map[*survey.Host]agent.FirewallPlan
	// proxy is zero where kube-proxy keeps its mode.
	proxy kubeproxy.Planner
	// platform is empty in a plan that another follows.
	platform platform.Plan
	// extras are the images that the bundles have for the file.
	extras   images.Planner
	services ranges.Services
	// tokensLeft reports a token that an earlier run has left behind.
	tokensLeft bool
}

func (p *planner) documents() steps.Documents { return p.versions.Documents }

func (p *planner) imagesGoal() images.Goal {
	return images.Goal{Version: p.versions.Version, BalancerImage: p.balancerImage, Objects: p.platform.Objects}
}

// decide works out the goal, and says what speaks against it. It asks no host.
func (a *Apply) decide(options engine.Options, s *survey.Snapshot) (*planner, finding.List) {
	if found := s.CheckHosts(); len(found) > 0 {
		return nil, found
	}
	versions, found := upgrade.Choose(s, &a.journey, options.Ignored)
	if versions == nil {
		return nil, found
	}
	versions.Documents = steps.Documents{Fleet: s.Fleet, Edits: options.Edits}
	p := &planner{Snapshot: s, versions: versions, pods: &ranges.Pods{}, previews: map[*survey.Host]preview{}}
	var stored config.Spec
	if s.Answers() {
		stored = *s.Cluster.Spec
		stored.Cluster, _ = stored.OwnDocuments()
	}
	p.chooseCluster(stored.Cluster)
	found = append(found, versions.CheckImageNames()...)
	if p.balanced {
		p.chooseBalancerImage(&stored)
	}
	if s.Answers() {
		p.partial = versions.Underway() && !s.ChangingPodRanges() // a new kubelet waits for that change
		found = slices.Concat(found, s.CheckNodes(), versions.Check())
	}
	var ofEtcd finding.List
	p.etcd, ofEtcd = etcdhosts.Choose(s, versions, p.partial || p.holdsUpRotation())
	versions.Documents.EtcdPlace = p.etcd.Place
	var refusal error
	if p.proxy, refusal = kubeproxy.Choose(s); refusal != nil {
		found = append(found, finding.From(refusal)...)
	}
	return p, append(found, ofEtcd...)
}

// holdsUpRotation reports a change of settings that was cut off. Joins wait for a rotation, which waits for that change. So it comes alone.
func (p *planner) holdsUpRotation() bool {
	return p.Rotation().Underway() && append(p.Members(), p.EtcdVoters()...).Any(func(h *survey.Host) bool { return h.Facts.Began(node.Apply) })
}

// chooseCluster keeps a cluster's endpoint unless the file names another: every node would have to move.
func (p *planner) chooseCluster(stored config.ClusterConfiguration) {
	asked := p.Fleet.File.Cluster
	whole := *cmp.Or(asked, &stored)
	whole.KubernetesVersion = p.versions.Version
	whole.ControlPlaneEndpoint = cmp.Or(whole.ControlPlaneEndpoint, stored.ControlPlaneEndpoint)
	several := len(p.Newcomers().ControlPlanes())+len(p.Serving()) > 1
	if several && whole.ControlPlaneEndpoint == "" {
		whole.ControlPlaneEndpoint = config.BalancerEndpoint
	}
	p.balanced = whole.ControlPlaneEndpoint == config.BalancerEndpoint
	p.versions.Cluster = whole
	if asked != nil || p.Cluster == nil || p.Answers() && whole.ControlPlaneEndpoint != stored.ControlPlaneEndpoint {
		p.versions.Documents.Cluster = &whole
	}
}

func (p *planner) chooseBalancerImage(stored *config.Spec) {
	asked := p.Fleet.File.Settings
	settings := *cmp.Or(asked, &stored.Settings)
	bundled := p.versions.Supply(p.Present().ControlPlanes()[0]).BalancerImage
	p.balancerImage = cmp.Or(p.Fleet.LoadBalancer.Image, settings.LoadBalancerImage, stored.Settings.LoadBalancerImage, bundled)
	if !stored.Balanced() {
		p.balancerImage = cmp.Or(p.balancerImage, (&config.Spec{Cluster: p.versions.Cluster}).MirroredBalancerImage())
	}
	if asked != nil || p.balancerImage != stored.Settings.LoadBalancerImage {
		settings.LoadBalancerImage = p.balancerImage
		p.versions.Documents.Settings = &settings
	}
}
