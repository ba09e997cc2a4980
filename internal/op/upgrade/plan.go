package upgrade

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/discovery"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/edits"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Outlook is what an upgrade would bring. Its JSON has the keys of kubeadm's.
type Outlook struct {
	// Current is the cluster's stored version.
	Current string `json:"-"`
	// Restarts says what the last of the upgrades would restart on this node.
	Restarts       string          `json:"-"`
	Upgrades       []Target        `json:"availableUpgrades,omitempty"`
	ConfigVersions []ConfigVersion `json:"configVersions,omitempty"`
	// Findings are about the cluster's end of life, and about the last of the upgrades.
	Findings finding.List `json:"findings,omitempty"`
}

// Target is one target.
type Target struct {
	Version     string `json:"-"`
	Description string `json:"description"`
	Components  []Move `json:"components"`
}

// Move is one program's move, on one node unless it is an addon.
type Move struct {
	Name           string `json:"name"`
	CurrentVersion string `json:"currentVersion"`
	NewVersion     string `json:"newVersion"`
	NodeName       string `json:"nodeName,omitempty"`
}

// ConfigVersion is the API version of a stored component config.
type ConfigVersion struct {
	Group                 string `json:"group"`
	CurrentVersion        string `json:"currentVersion"`
	PreferredVersion      string `json:"preferredVersion"`
	ManualUpgradeRequired bool   `json:"manualUpgradeRequired"`
}

// lookOnly opens an upgrade that changes nothing and takes no lock.
func lookOnly(ctx context.Context, options Options) (*run, plan.View, error) {
	options.DryRun, options.First = true, true
	u, err := open(ctx, options)
	if err != nil {
		return nil, plan.View{}, err
	}
	return u, u.node.View(node.Preflight), nil
}

// Plan looks ahead to a version, or without one to the next releases.
func Plan(ctx context.Context, options Options) (Outlook, error) {
	u, v, err := lookOnly(ctx, options)
	if err != nil {
		return Outlook{}, err
	}
	result := Outlook{Current: u.current.Release.Kubernetes(), ConfigVersions: []ConfigVersion{
		{Group: "kubeproxy.config.k8s.io", CurrentVersion: "v1alpha1", PreferredVersion: "v1alpha1"},
		{Group: "kubelet.config.k8s.io", CurrentVersion: "v1beta1", PreferredVersion: "v1beta1"},
	}} // the stored documents loaded, and no other version of either does
	survey, err := check.TakeSurvey(ctx, u.client, u.current.Endpoint.BindPort)
	if err != nil {
		return result, err
	}
	for _, target := range u.targets(ctx) {
		if err := u.aim(ctx, target.Version); err != nil {
			return result, err
		}
		target.Version = u.rollout.Spec.Release.Kubernetes()
		if target.Components, err = u.components(ctx, v, survey); err != nil {
			return result, err
		}
		result.Upgrades = append(result.Upgrades, target)
	}
	result.Findings = append(check.EndOfLife(u.current.Release, time.Now()), u.current.TrialNotice()...)
	if u.rollout == nil {
		return result, nil
	}
	edited, err := u.edits(v)
	if err != nil {
		return result, err
	}
	result.Findings = slices.Concat(result.Findings, u.lookAhead(ctx, v, survey), edits.Weigh(edited, u.Program, u.DiscardEdits), u.chooseEtcdPatch(ctx, v))
	restarts, err := u.rollout.Restarts(v)
	if len(restarts) > 0 {
		result.Restarts = u.describeRestarts(ctx, v, restarts)
	}
	return result, err
}

// How long the newest releases are asked for. A plan needs no network.
const lookupPatience = 2 * time.Second

func (u *run) targets(ctx context.Context) []Target {
	if named := cmp.Or(u.Version, u.local.Facts.KubeadmVersion); named != "" {
		return []Target{{Version: named, Description: "requested version"}}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	newer := func(label string) string {
		version, _ := discovery.KubernetesVersion(ctx, label)
		if release.Older(u.current.Release.Kubernetes(), version) {
			return version
		}
		return ""
	}
	var targets []Target
	minor := u.current.Release.Minor()
	if patch := newer("stable-" + minor); patch != "" {
		targets = append(targets, Target{Version: patch, Description: "version in the v" + minor + " series"})
	}
	label, assumed := u.current.Release.NextMinor()
	if label == "" {
		return targets
	}
	if found := newer(label); found != "" {
		return append(targets, Target{Version: found, Description: "stable version"})
	}
	if unstable := u.Allowed.Candidates || u.Allowed.Experimental; unstable {
		coming, err := release.For(release.Keys{ControlPlane: newer("latest")})
		if err == nil && coming.Stability() != release.Stable && (u.Allowed.Experimental || coming.Stability() == release.Candidate) {
			return append(targets, Target{Version: coming.Kubernetes(), Description: "unstable version"})
		}
	}
	return append(targets, Target{Version: assumed, Description: "next minor, as this build knows it"})
}

func (u *run) components(ctx context.Context, v plan.View, survey check.Survey) ([]Move, error) {
	next := u.rollout.Spec
	var all []Move
	onNodes := func(name, to string) {
		versions := maps.Clone(survey.Versions[name])
		// A mirror pod can lag behind its manifest.
		if pod := node.Manifest(v, next.Layout, name); pod != nil {
			if versions == nil {
				versions = map[string]string{}
			}
			versions[next.Node.Name] = render.ActsAs(pod)
		}
		for _, node := range slices.Sorted(maps.Keys(versions)) {
			all = append(all, Move{Name: name, NodeName: node, CurrentVersion: versions[node], NewVersion: cmp.Or(to, versions[node])})
		}
	}
	for _, name := range append([]string{release.Kubelet}, layout.APIComponents()...) {
		onNodes(name, next.Release.Kubernetes())
	}
	proxy, err := kube.Read[appsv1.DaemonSet](ctx, v, kube.DaemonSets.System().Named(render.KubeProxyName))
	if err != nil {
		return nil, err
	}
	if proxy != nil && !next.Cluster.Proxy.Disabled {
		all = append(all, Move{Name: render.KubeProxyName, CurrentVersion: release.TagOf(proxy.Spec.Template.Spec.Containers[0].Image), NewVersion: next.Release.Kubernetes()})
	}
	dns, err := addon.ReadCoreDNS(ctx, v, next)
	if err != nil {
		return nil, err
	}
	if dns != nil {
		move := Move{Name: "CoreDNS", CurrentVersion: "v" + dns.From, NewVersion: release.TagOf(next.Image(config.CoreDNSImage))}
		if dns.Backwards() {
			move.NewVersion = move.CurrentVersion
		}
		all = append(all, move)
	}
	switch {
	case next.ExternalEtcd():
	case !u.Etcd:
		onNodes(layout.Etcd, "")
	default:
		pod, _, err := u.rollout.Pod(v, layout.Etcd)
		if err != nil {
			return nil, err
		}
		onNodes(layout.Etcd, render.ImageTag(pod))
	}
	return all, nil
}

// Diff returns what a version would change in this node's manifests, as unified diffs.
func Diff(ctx context.Context, options Options, contextLines int) (string, error) {
	u, v, err := lookOnly(ctx, options)
	if err != nil {
		return "", err
	}
	if err := u.aim(ctx, u.Version); err != nil {
		return "", err
	}
	for _, unknown := range check.UpgradeUnknown(u.rollout.Spec, check.Allowed{Force: true}) {
		v.Warn(unknown)
	}
	var all string
	for _, component := range u.rollout.Components() {
		pod, differs, err := u.rollout.Pod(v, component)
		if err != nil {
			return "", err
		}
		file, err := staticpod.File(u.current.Layout, pod)
		if err != nil {
			return "", err
		}
		if !differs {
			continue
		}
		now, _ := v.ReadFile(file.Path) // a missing manifest shows as added
		all += u.node.Secrets.Diff(file.Path, "new manifest", string(now), string(file.Content), contextLines)
	}
	return all, nil
}
