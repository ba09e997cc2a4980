package agent

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// PreviewFirewall says which rules a host's firewall lacks, and which of slipway's it no longer needs. It asks no API server.
type PreviewFirewall struct {
	Newcomer
	// Stored is the cluster's config. It is zero while there is no cluster, or none that answers.
	Stored config.Stored
	// Joined tells a node from a newcomer. One that is Leaving keeps its config.
	Joined, Leaving bool
	// Founder marks the host that is to run init, which always starts with a member of its own.
	Founder bool
	// Peers are the nodes after the run. Meanwhile also has those that are to leave.
	Peers, Meanwhile firewall.Peers
	// OnlyControlPlane asks only for what brings the API back.
	OnlyControlPlane bool
	// Gone marks a host that is to have none of slipway's rules.
	Gone bool
}

// FirewallPlan is PreviewFirewall's answer.
type FirewallPlan struct {
	firewall.Difference
	// Notes say what the rules cannot know.
	Notes []string
}

func (t PreviewFirewall) answer(ctx context.Context, e env) (FirewallPlan, error) {
	if t.Gone {
		added, err := firewall.ThisHost().Added()
		return FirewallPlan{Difference: firewall.Difference{Remove: added}}, err
	}
	running, wanted, err := t.specs(ctx, e)
	if err != nil {
		return FirewallPlan{}, err
	}
	now, then := t.needs(running), t.needs(wanted)
	difference, obstacles, err := firewall.ThisHost().Compare(ctx, firewall.Goal{Needs: then, Peers: t.Peers},
		firewall.Goal{Needs: then, Peers: t.Meanwhile}, firewall.Goal{Needs: now, Peers: t.Meanwhile})
	if err != nil {
		return FirewallPlan{}, err
	}
	if t.Joined || node.IsEtcdHost(host.Layout()) { // a node that runs may get by on rules that slipway cannot judge
		obstacles = obstacles.Ignoring([]string{"all"})
	}
	planned := FirewallPlan{Difference: difference}
	if !t.OnlyControlPlane {
		planned.Notes = then.Unknowns()
	}
	return planned, e.judge(obstacles.Ignoring(e.ignored).Ignoring(wanted.Node.IgnorePreflightErrors))
}

func (t PreviewFirewall) needs(spec *config.Spec) firewall.Needs {
	needs := check.FirewallNeeds(spec)
	if t.OnlyControlPlane {
		needs.Ports, needs.Pods, needs.OtherNetwork = check.ControlPlanePorts(spec), nil, false
	}
	return needs
}

// specs describe the node before and after the run.
func (t PreviewFirewall) specs(ctx context.Context, e env) (running, wanted *config.Spec, err error) {
	switch {
	case t.Host.Etcd():
		return t.specsOfEtcdHost(ctx, e)
	case !t.Joined:
		return t.specsOfNewcomer(ctx, e)
	}
	running, wanted, err = t.specsOfNode(ctx, e)
	if err != nil || !host.Exists(running.Layout.Manifest(layout.Etcd)) {
		return running, wanted, err
	}
	// A control plane has its member until a run that moves etcd takes it away, whatever the cluster stores by then.
	if t.EtcdPlace == nil {
		wanted = withOwnMember(wanted)
	}
	return withOwnMember(running), wanted, nil
}

func withOwnMember(spec *config.Spec) *config.Spec {
	own, _ := spec.OwnDocuments()
	stacked := *spec
	stacked.Cluster.Etcd = own.Etcd
	return &stacked
}

func (t PreviewFirewall) specsOfEtcdHost(ctx context.Context, e env) (running, wanted *config.Spec, err error) {
	if node.IsEtcdHost(host.Layout()) {
		local, err := node.ReadLocal(ctx, e.Program)
		if err != nil {
			return nil, nil, err
		}
		running, err = local.Spec(local.EtcdHost.Stored)
		if err != nil || t.Leaving {
			return running, running, err
		}
	}
	goal, err := Member{Newcomer: t.Newcomer}.goal(ctx, e)
	return cmp.Or(running, goal.Spec), goal.Spec, err
}

func (t PreviewFirewall) specsOfNewcomer(ctx context.Context, e env) (first, wanted *config.Spec, err error) {
	first, err = t.newcomerSpec(ctx, e)
	if err != nil || t.EtcdPlace == nil || len(t.EtcdPlace.Endpoints) == 0 {
		return first, first, err
	}
	hosted := *first
	hosted.Cluster.Etcd = config.Etcd{External: &config.ExternalEtcd{Endpoints: t.EtcdPlace.Endpoints}}
	if t.Founder {
		return first, &hosted, nil
	}
	return &hosted, &hosted, nil
}

func (t PreviewFirewall) specsOfNode(ctx context.Context, e env) (running, wanted *config.Spec, err error) {
	local, err := node.ReadLocal(ctx, e.Program)
	if err != nil {
		return nil, nil, err
	}
	running, err = local.Spec(cmp.Or(t.Stored, node.StoredOnDisk(local.Facts)))
	if err != nil || t.Leaving {
		return running, running, err
	}
	file, facts := t.file(), running.Facts
	document := t.runningNode(file, local)
	set, err := t.nodeFiles(file, &document, local.State.PatchesDir)
	if err == nil && document.Patches.Dir() != "" {
		facts.Patches, err = set.Patches(plan.Disk(), facts.Layout, document.Patches.Dir())
	}
	if err != nil {
		return nil, nil, err
	}
	if file.Cluster != nil {
		file.Cluster.KubernetesVersion = "" // the running one
	}
	wanted, found := file.ChangeSpec(running, facts, document)
	if found.Err() != nil { // the preview of the settings reports that
		return running, running, nil
	}
	return running, wanted, nil
}

// newcomerSpec has the cluster's own documents where the file has none, as the node will once it has joined.
func (t PreviewFirewall) newcomerSpec(ctx context.Context, e env) (*config.Spec, error) {
	spec, _, found := t.spec(ctx, e)
	if spec == nil {
		return nil, found
	}
	if t.Stored == (config.Stored{}) {
		return spec, nil
	}
	stored, found := config.StoredSpec(config.Facts{Offline: true}, t.Stored, config.NodeRegistrationOptions{}, nil)
	if stored == nil {
		return nil, found
	}
	file, joined := t.file(), *spec
	if file.Settings == nil {
		joined.Settings.PodNetwork = stored.Settings.PodNetwork
	}
	if file.KubeProxy == nil {
		joined.KubeProxy = stored.KubeProxy
	}
	if stored.HostedEtcd() && t.EtcdPlace == nil {
		joined.Cluster.Etcd = stored.Cluster.Etcd
	}
	return &joined, nil
}

// OpenFirewall adds the rules that a preview has shown.
type OpenFirewall struct{ Rules []firewall.Rule }

// Effects implements Change.
func (OpenFirewall) Effects() Effects {
	return Effects{Command: condition.Prepare, ChangesTraffic: true}
}

func (t OpenFirewall) carryOut(ctx context.Context, _ env) error {
	return firewall.ThisHost().Open(ctx, t.Rules)
}

// CloseFirewall removes rules. The host leaves alone any that slipway has not added.
type CloseFirewall struct{ Rules []firewall.Rule }

// Effects implements Change.
func (CloseFirewall) Effects() Effects {
	return Effects{Command: condition.Prepare, ChangesTraffic: true}
}

func (t CloseFirewall) carryOut(ctx context.Context, _ env) error {
	return firewall.ThisHost().Close(ctx, t.Rules)
}

// mendedByFirewall reports the advice for a host without a fleet.
func mendedByFirewall(f finding.Finding) bool { return f.Name == check.FirewallCheck }

// sourcesOf are the addresses that the other nodes' firewalls must know this one by.
func sourcesOf(address string, kubeletArgs []config.Arg) (sources []netip.Addr) {
	named, _ := config.ArgValue(kubeletArgs, nodeIPFlag)
	for text := range strings.SplitSeq(address+","+named, ",") {
		if own, err := netip.ParseAddr(text); err == nil && own.IsGlobalUnicast() {
			sources = append(sources, host.SourceAddresses(own)...)
		}
	}
	return sources
}
