package ranges

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node/podrange"
	"slipway/internal/node/staticpod"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

func (p *Pods) refusal(why string, args ...any) finding.Finding {
	return staticpod.Refusal(podrange.Path, p.from.String(), p.to.String(), fmt.Sprintf(why, args...)).
		At(p.fleet.Fleet.File.Place(config.ClusterKind, podrange.Path))
}

// Refuse is for something else in the file that cannot be done while Nodes are made anew.
func (p *Pods) Refuse(what string) finding.Finding {
	return p.refusal("the Nodes are made anew for it, and the same run would %s", what).Next("make the change of the pod range and that one in separate runs")
}

// leaves reports the Node of a host that is marked absent.
func (p *Pods) leaves(node *corev1.Node) bool {
	return p.fleet.Hosts.Any(func(h *survey.Host) bool {
		own := p.fleet.NodeOf(h)
		return h.Absent() && own != nil && own.Name == node.Name
	})
}

func (p *Pods) isMember(own *corev1.Node) bool {
	return p.fleet.Members().Any(func(h *survey.Host) bool { return h.Facts.Name == own.Name })
}

func (p *Pods) isJoining(own *corev1.Node) bool {
	return p.fleet.Newcomers().Any(func(h *survey.Host) bool { return h.Facts.Name == own.Name && !p.fleet.OutlivedByItsNode(h) })
}

// allot chooses the ranges of each Node that does not fit. A Node keeps a range that lies in the new one of its family.
// No part is given out that a Node has now, since the old and the new Nodes run side by side.
func (p *Pods) allot(goal *config.Spec) finding.List {
	var taken []netip.Prefix
	var misfits []*corev1.Node
	waiting := len(p.fleet.Newcomers())
	for i := range p.fleet.Cluster.Nodes {
		node := &p.fleet.Cluster.Nodes[i]
		own := render.PodRangesOf(node)
		taken = append(taken, own...)
		switch {
		case len(own) == 0 && p.fleet.PodRangeChange() != nil && p.isMember(node): // it has registered again, and nobody else gives it any
			misfits = append(misfits, node)
		case len(own) == 0: // the controller manager gives it some in the end
			waiting++
		case !p.to.Fits(own):
			misfits = append(misfits, node)
		}
	}

	p.allotted = map[string]ranges.List{}
	for _, whole := range p.to {
		mask := goal.NodeMask(whole)
		cutter, lacking := ranges.Cut(whole, mask, taken), 0
		next := func() netip.Prefix {
			part, found := cutter.Next()
			if !found {
				lacking++
			}
			return part
		}
		for _, node := range misfits {
			part, has := render.PodRangesOf(node).OfFamily(whole)
			if (!has || !ranges.Within(part, whole)) && !p.leaves(node) {
				part = next()
			}
			p.allotted[node.Name] = append(p.allotted[node.Name], part)
		}
		for range waiting {
			next()
		}
		if lacking > 0 {
			return finding.List{p.refusal("at a /%d for each node, %s has no room for %d of them", mask, whole, lacking).
				Next("choose a larger range, or a longer node-cidr-mask-size in controllerManager.extraArgs")}
		}
	}
	return nil
}

// checkServiceRanges covers those that the config does not name. The nodes check the others.
func (p *Pods) checkServiceRanges(ctx context.Context) finding.List {
	const path kube.Path = "/apis/networking.k8s.io/v1/servicecidrs"
	list, err := kube.Find[networkingv1.ServiceCIDRList](ctx, p.fleet.Cluster.API, path)
	if err != nil {
		return finding.From(err)
	}
	if list == nil { // before 1.33 there are none
		return nil
	}
	for _, further := range list.Items {
		for _, service := range ranges.ListOf(further.Spec.CIDRs...) {
			if p.to.Overlaps(service) && !p.from.Overlaps(service) {
				return finding.List{p.refusal("it would overlap the Service range %s", service).Next("choose a range that nothing else uses")}
			}
		}
	}
	return nil
}

// checkNodes refuses before the first change what would stop the rollout half way.
func (p *Pods) checkNodes() (found finding.List) {
	if p.Stage == InPlace {
		return nil
	}
	if p.fleet.All().Any(func(h *survey.Host) bool { return h.LeftOut }) {
		found = append(found, p.refusal("that takes every node").Next("run it without --hosts and --pool"))
	}
	var unlisted []string
	for _, node := range p.fleet.Unlisted() {
		if p.allotted[node.Name] != nil || slices.Contains(p.restarted, node.Name) || render.IsControlPlane(node) {
			unlisted = append(unlisted, node.Name)
		}
	}
	if unlisted != nil {
		found = append(found, p.refusal("the file does not list these nodes: %s", strings.Join(unlisted, ", ")).
			Next("list them in the file; or drain and delete them, as you must a Windows node, and join them again afterwards"))
	}
	for _, node := range p.fleet.Cluster.Nodes {
		switch {
		case p.allotted[node.Name] == nil:
		case p.leaves(&node):
			if !p.fleet.ChangingPodRanges() {
				found = append(found, p.Refuse("remove the node "+node.Name))
			}
		case p.isJoining(&node):
			found = append(found, p.refusal("the node %s has not finished its join", node.Name).
				Next("finish that join first, with the pod range as it was; or mark the host `state: absent`"))
		case len(node.Finalizers) > 0:
			found = append(found, p.refusal("%s", heldBy(&node)).Next("%s", finalizerAdvice))
		}
	}
	return found
}

const finalizerAdvice = "stop the controller that set it, and remove the finalizer for the time of the change"

// heldBy describes a Node with finalizers. Their owners take a deletion for the end of the machine, and some then destroy it.
func heldBy(node *corev1.Node) string {
	return fmt.Sprintf("the Node %s has the finalizer %s, whose owner would act on its deletion", node.Name, strings.Join(node.Finalizers, ", "))
}
