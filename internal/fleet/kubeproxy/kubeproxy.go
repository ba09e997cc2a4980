// Package kubeproxy is the part of apply that gives kube-proxy another mode, node by node.
//
// Each node first gets the mode from a copy of kube-proxy's ConfigMap, and is proved. Then the ordinary change of settings stores it,
// and flannel follows. Last, each node's kube-proxy starts once more, from the stored config, which interrupts nothing.
// Until the mode is stored, the old file takes back just the nodes that have it.
package kubeproxy

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node/proxymode"
	"slipway/internal/render"
)

// unlistedFinding names the nodes that would get a new mode with no check and no proof.
const unlistedFinding = "KubeProxyUnlisted"

// Planner is zero where the mode stays, and no change of it is unfinished.
type Planner struct {
	fleet *survey.Snapshot
	set   *appsv1.DaemonSet
	// wanted is the stored config with the file's KubeProxyConfiguration, and wantedText the same for the hosts.
	wanted     *config.Spec
	wantedText config.Stored
	// settings is the copy from which nodes get the mode. It is nil if the cluster stores that mode already.
	settings *corev1.ConfigMap

	// pods are kube-proxy's, by their nodes.
	pods   map[string]corev1.Pod
	states map[*survey.Host]proxymode.State
}

// Choose finds out whether there is anything to do, and refuses a change that comes with others which restart kube-proxy too.
func Choose(s *survey.Snapshot) (Planner, error) {
	if !s.Answers() || s.Cluster.KubeProxy == nil {
		return Planner{}, nil
	}
	stored, file := s.Cluster.Spec, s.Fleet.File
	wanted, _ := file.ChangeSpec(stored, stored.Facts, config.NodeDocument{Endpoint: s.Cluster.Lead.Facts.Endpoint})
	if wanted == nil { // the control planes report the file's mistakes
		return Planner{}, nil
	}
	set := s.Cluster.KubeProxy
	if !proxymode.Changes(stored, wanted) && !proxymode.Underway(set) {
		return Planner{}, nil
	}
	text, err := config.Marshal(wanted.KubeProxy)
	if err != nil {
		return Planner{}, err
	}
	p := Planner{fleet: s, set: set, wanted: wanted, wantedText: s.Cluster.Stored}
	p.wantedText.KubeProxy = string(text)
	return p, p.refusal()
}

// Active reports that the plan has steps for kube-proxy's mode.
func (p Planner) Active() bool { return p.set != nil }

func (p Planner) mode() proxymode.Mode { return proxymode.Of(p.wanted) }

func (p Planner) place() string { return p.fleet.Fleet.File.Place(config.KubeProxyKind, "mode") }

func (p Planner) refusal() error {
	if _, err := proxymode.ChangeOf(p.set); err != nil {
		return err
	}
	if proxymode.SettingsOf(p.set.Spec.Template.Spec) == "" {
		return finding.Errorf(proxymode.Finding, "kube-proxy's DaemonSet does not take its config from a ConfigMap, as kubeadm's does").
			At(p.place()).Next("leave the mode as it was, and change it with the tool that made that DaemonSet")
	}
	from, to := p.fleet.Cluster.Spec.Cluster, p.wanted.Cluster
	switch {
	case from.Networking.PodSubnet != to.Networking.PodSubnet, from.Networking.ServiceSubnet != to.Networking.ServiceSubnet:
		return p.Excludes("a change of the cluster's ranges")
	case from.Proxy.Disabled != to.Proxy.Disabled:
		return p.Excludes("a change of proxy.disabled")
	}
	return nil
}

// Excludes refuses other work, which needs a DaemonSet that replaces its pods by itself. It is nil where the mode stays.
func (p Planner) Excludes(work string) error {
	if !p.Active() {
		return nil
	}
	next := "set the mode back for now, and change it once the rest is applied"
	if proxymode.Underway(p.set) {
		next = "take the other edit out for now, and first finish the change of mode"
	}
	return finding.Errorf(proxymode.Finding, "kube-proxy's mode cannot change together with %s", work).At(p.place()).Next("%s", next)
}

// Preview checks every host before any is changed, and shows the cost.
func (p *Planner) Preview(ctx context.Context, session *engine.Session) (err error) {
	if !p.Active() {
		return nil
	}
	cluster := p.fleet.Cluster
	if p.pods, err = podsByNode(ctx, cluster.API); err != nil {
		return err
	}
	if p.states, err = engine.AskEach(ctx, session, p.hosts(), agent.CheckProxyMode{Stored: cluster.Stored, Wanted: p.wantedText}); err != nil {
		return err
	}
	if !proxymode.Changes(cluster.Spec, p.wanted) {
		return nil
	}
	if p.settings, err = proxymode.CopyFor(ctx, cluster.API, p.wanted); err != nil {
		return err
	}
	cost := proxymode.Cost(cluster.Spec, p.wanted).At(p.place())
	return session.Judge(slices.Concat(p.checkHeard(), p.checkUnlisted().Ignoring(session.Ignored), finding.List{cost}))
}

func podsByNode(ctx context.Context, api *kube.Client) (map[string]corev1.Pod, error) {
	pods, err := kube.FindAll[corev1.Pod](ctx, api, proxymode.Pods(render.KubeProxyName))
	byNode := map[string]corev1.Pod{}
	for _, pod := range pods {
		byNode[pod.Spec.NodeName] = pod
	}
	return byNode, err
}

// hosts are those that run kube-proxy. One whose pod a killed run has deleted is about to have another.
func (p Planner) hosts() survey.Hosts {
	anywhere := len(p.set.Spec.Template.Spec.NodeSelector) <= 1 && p.set.Spec.Template.Spec.Affinity == nil // kubeadm's selects Linux
	return p.fleet.Working().Where(func(h *survey.Host) bool {
		_, hasPod := p.pods[h.Facts.Name]
		return p.fleet.NodeOf(h) != nil && (hasPod || anywhere)
	})
}

func isHeard(node *corev1.Node) bool {
	return node != nil && render.Readiness(node).Status != corev1.ConditionUnknown
}

// checkHeard refuses while a kubelet is down: its kube-proxy could not be replaced, and the run would stop half way.
func (p Planner) checkHeard() (found finding.List) {
	for _, h := range p.hosts().Except(func(h *survey.Host) bool { return isHeard(p.fleet.NodeOf(h)) }) {
		silent := finding.Errorf(proxymode.Finding, "its kubelet is not heard, so its kube-proxy cannot get another mode")
		found = append(found, survey.About(silent.Next("see `slipway doctor`"+survey.IfGone), h))
	}
	return found
}

// unlisted names the nodes that still need the new mode, and that the file has no line for.
func (p Planner) unlisted() (names []string) {
	for _, node := range p.fleet.Unlisted() {
		if pod, hasPod := p.pods[node.Name]; hasPod && proxymode.SettingsOf(pod.Spec) != p.settings.Name {
			names = append(names, node.Name)
		}
	}
	return names
}

func (p Planner) checkUnlisted() finding.List {
	names := p.unlisted()
	if len(names) == 0 {
		return nil
	}
	return finding.List{finding.Errorf(unlistedFinding, "the file does not list these nodes, so they would get the new mode unchecked: %s", strings.Join(names, ", ")).
		At(p.place()).Next("list them in the file; or add --ignore-preflight-errors=%s, and afterwards run `slipway apply` on each, to delete its old rules", unlistedFinding)}
}
