// Package podrange judges a change of a running cluster's pod ranges, on a node that is to take it up.
package podrange

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node/addon"
	"slipway/internal/node/staticpod"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

// Path is the setting's, in the ClusterConfiguration.
const Path = "networking.podSubnet"

// Change leads from the stored config to the next.
type Change struct {
	File         *config.File
	Stored, Next *config.Spec
	// Nodes are the cluster's. A worker knows none.
	Nodes []corev1.Node
	// Networks are this host's own, by interface.
	Networks map[string][]netip.Prefix
	Ignored  []string
}

func (c Change) lists() (from, to ranges.List) { return c.Stored.PodRanges(), c.Next.PodRanges() }

func (c Change) refusal(why string, args ...any) finding.Finding {
	from, to := c.lists()
	return staticpod.Refusal(Path, from.String(), to.String(), fmt.Sprintf(why, args...)).At(c.File.Place(config.ClusterKind, Path))
}

// Check finds what speaks against the new ranges themselves.
func (c Change) Check() finding.List {
	if found := c.checkUnderway(); len(found) > 0 {
		return found
	}
	from, to := c.lists()
	switch {
	case from.Equal(to):
		return nil
	case len(from) == 0 || len(to) == 0:
		return finding.List{c.refusal("every node keeps the range that it was given")}
	case c.File.Cluster != nil && c.File.Cluster.Networking.PodSubnet == "":
		return finding.List{c.refusal("the file leaves it out, which means the default").Next("write the range that you want, such as `podSubnet: %s`", from)}
	case len(to.InFamiliesOf(from)) == 0:
		return finding.List{c.refusal("pods in the two would not reach each other").Next("keep a range of the IP family that the cluster has")}
	}
	return slices.Concat(c.checkOverlaps(), c.checkKubeProxy(), c.checkOtherNetwork())
}

// checkUnderway holds a config to the change that has begun.
func (c Change) checkUnderway() finding.List {
	change := c.Next.Settings.PodRangeChange
	if change == nil {
		return nil
	}
	_, to := change.Lists()
	switch {
	case !to.Equal(c.Next.PodRanges()):
		return finding.List{c.refusal("a change from %s to %s is unfinished", change.From, change.To).
			Next("finish it with `slipway apply`, and the fleet's file that began it")}
	case !c.Stored.RunsFlannel() || !c.Next.RunsFlannel():
		return finding.List{finding.Errorf(staticpod.CannotChange, "podNetwork must be flannel while the Nodes get other pod ranges").
			At(c.File.Place(config.SettingsKind, "podNetwork")).Next("make these changes one at a time")}
	}
	return nil
}

// checkOverlaps looks only at addresses that the pods gain. An overlap that the cluster lives with is no new harm.
func (c Change) checkOverlaps() (found finding.List) {
	from, to := c.lists()
	refuse := func(other netip.Prefix, what string) {
		gained := slices.ContainsFunc(to, func(next netip.Prefix) bool { return next.Overlaps(other) && !from.Holds(next) })
		if gained && !from.Holds(other) {
			found = append(found, c.refusal("it would overlap %s", what).Next("choose a range that nothing else uses"))
		}
	}
	services := slices.Concat(c.Stored.AllServiceRanges(), c.Next.AllServiceRanges())
	slices.SortFunc(services, netip.Prefix.Compare)
	for _, service := range slices.Compact(services) {
		refuse(service, "the Service range "+service.String())
	}
	for name, networks := range c.Networks {
		for _, network := range networks {
			refuse(network.Masked(), fmt.Sprintf("the network %s of this host's %s", network.Masked(), name))
		}
	}
	for _, node := range c.Nodes {
		for _, listed := range node.Status.Addresses {
			if address, err := netip.ParseAddr(listed.Address); err == nil {
				refuse(netip.PrefixFrom(address, address.BitLen()), fmt.Sprintf("the address %s of the node %s", address, node.Name))
			}
		}
	}
	return found[:min(len(found), 1)] // one cause is enough, and the nodes of a network would each repeat it
}

func (c Change) checkKubeProxy() finding.List {
	own := ranges.ListOf(c.File.KubeProxy.String("clusterCIDR"))
	if len(own) == 0 || own.Equal(c.Next.PodRanges()) {
		return nil
	}
	return finding.List{c.refusal("kube-proxy would still take %s for the pods' range", own).
		At(c.File.Place(config.KubeProxyKind, "clusterCIDR")).Next("remove clusterCIDR, which then follows podSubnet")}
}

// checkOtherNetwork refuses until the operator says that their pod network has the new range. slipway cannot read its settings.
func (c Change) checkOtherNetwork() finding.List {
	if c.Stored.RunsFlannel() || !c.Next.ControlPlane {
		return nil
	}
	refused := c.refusal("the pod network is not slipway's flannel, and has the range in settings of its own").
		Next("first give the new range to Calico's IPPool, Cilium's cluster pool and native routing range, or the Network of your own flannel, "+
			"and restart the pods that lie outside it; then add --ignore-preflight-errors=%s", addon.PodNetworkCheck)
	if from, to := c.lists(); len(from) != len(to) {
		refused = refused.Next("first turn that IP family on or off there (Calico's IPPool and assign_ipv6, Cilium's ipv6.enabled, flannel's EnableIPv6), "+
			"and restart the pods; then add --ignore-preflight-errors=%s", addon.PodNetworkCheck)
	}
	refused.Name = addon.PodNetworkCheck
	return finding.List{refused}.Ignoring(c.Ignored)
}

// CheckControllerManager compares the manifest that is to come with the one that runs, since a flag or a patch may overrule podSubnet.
func (c Change) CheckControllerManager(old, next *corev1.Pod) finding.List {
	const flag = "cluster-cidr"
	from, to := c.lists()
	had, gets := ranges.ListOf(render.FlagValue(old, flag)), ranges.ListOf(render.FlagValue(next, flag))
	switch {
	case !gets.Equal(to) && !from.Equal(to):
		return finding.List{c.refusal("a flag or a patch sets the controller manager's --%s to %s", flag, gets).Next("remove that, and the flag follows podSubnet")}
	case !gets.Equal(to) && !gets.Equal(had):
		return finding.List{staticpod.Refusal("kube-controller-manager's --"+flag, had.String(), gets.String(), "it has to agree with "+Path).
			Next("change %s instead", Path)}
	case render.ChangesPodRanges(next) && render.Allocates(next):
		return finding.List{c.refusal("a patch keeps the controller manager's --allocate-node-cidrs on, so it would exit").Next("remove that from the patch")}
	case !render.Allocates(next) || render.Allocates(old) && gets.Equal(had):
		return nil
	}
	if len(c.Nodes) == 0 && render.Allocates(old) && !gets.Fits(had) {
		return finding.List{c.refusal("no API server shows whether the Nodes fit it").Next("first apply the file with %s: %s", Path, had)}
	}
	var misfits []string
	for _, node := range c.Nodes {
		if own := render.PodRangesOf(&node); len(own) > 0 && !gets.Fits(own) {
			misfits = append(misfits, node.Name+" has "+own.String())
		}
	}
	if misfits == nil {
		return nil
	}
	remedy := "have `slipway apply -f` make each Node anew, with a Fleet that lists every node; `slipway adopt` writes one"
	if !c.Stored.RunsFlannel() {
		remedy = "slipway makes Nodes anew only under its own flannel. If your pod network does not use the Nodes' ranges, first move the pods " +
			"to the new range in its own settings, and set allocate-node-cidrs to \"false\" in controllerManager.extraArgs"
	}
	const shown = 10
	return finding.List{finding.Errorf(staticpod.CannotChange, "%d Node(s) do not fit the pod range %s, and a Node's ranges cannot be edited", len(misfits), gets).
		Quoting(strings.Join(misfits[:min(len(misfits), shown)], ", ")).At(c.File.Place(config.ClusterKind, Path)).Next("%s", remedy)}
}
