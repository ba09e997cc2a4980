package servicecidr

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/ranges"
)

// cannotChange names every refusal of a setting that is fixed for good.
const cannotChange = "CannotChange"

// Check refuses what two configs alone show to be wrong. earlier are the ranges that serviceSubnet had before the stored ones.
func Check(stored, wanted *config.Spec, earlier ranges.List) finding.List {
	if Edited(stored, wanted) {
		for _, spec := range []*config.Spec{stored, wanted} {
			if cause, remedy := spec.WhyNoServiceCIDRs(); cause != "" {
				return finding.List{finding.Errorf(Finding, "the Services' ranges cannot change: %s", cause).At(placeOf(stored, wanted)).Next("%s", remedy)}
			}
		}
	}
	if moves(stored, wanted) {
		return finding.List{refuseMove(stored, wanted)}
	}
	return checkBitmap(stored, wanted, earlier)
}

func placeOf(stored, wanted *config.Spec) string {
	if slices.Equal(stored.ServiceRanges(), wanted.ServiceRanges()) {
		return wanted.Place(config.SettingsKind, config.ExtraServiceSubnetsField)
	}
	return wanted.Place(config.ClusterKind, config.ServiceSubnetField)
}

func moves(stored, wanted *config.Spec) bool { return stored.APIServiceIP() != wanted.APIServiceIP() }

func refuseMove(stored, wanted *config.Spec) finding.Finding {
	from, to := ranges.List(stored.ServiceRanges()), ranges.List(wanted.ServiceRanges())
	refusal := finding.Errorf(cannotChange, "%s cannot change from %s to %s: the API and DNS would move, and every pod has their addresses", config.ServiceSubnetField, from, to)
	refusal = refusal.At(placeOf(stored, wanted)).Quoting(
		fmt.Sprintf("default/kubernetes (%s, which would become %s)", stored.APIServiceIP(), wanted.APIServiceIP()),
		fmt.Sprintf("kube-system/kube-dns (%s, which would become %s)", stored.DNSIP(), wanted.DNSIP()))

	same, stays := to.OfFamily(from[0])
	other := slices.DeleteFunc(slices.Clone(to), func(prefix netip.Prefix) bool { return prefix == same })
	kept := append(ranges.List{from[0]}, other...)
	if stays && same.Addr() == from[0].Addr() { // only the order is wrong
		kept[0] = same
	}
	remedy := fmt.Sprintf("set %s: %s", config.ServiceSubnetField, kept)
	if more := (ranges.List{same}).Without(kept); stays && more != nil {
		remedy += fmt.Sprintf(", and add [%s] to %s in the Settings", strings.Join(more.Strings(), ", "), config.ExtraServiceSubnetsField)
	}
	return refusal.Next("%s", remedy)
}

// checkBitmap refuses API servers whose bitmap is of another range than their flag. They would turn new Services down.
func checkBitmap(stored, wanted *config.Spec, earlier ranges.List) finding.List {
	subnet := ranges.List(wanted.ServiceRanges())
	resized := func(was netip.Prefix) bool {
		now, stays := subnet.OfFamily(was)
		return stays && now != was
	}
	narrowed := func(was netip.Prefix) bool { return resized(was) && !subnet.Holds(was) }
	gate := fmt.Sprintf("%s=true to the flag feature-gates in apiServer.extraArgs", config.NoBitmapGate)
	refusal := finding.Errorf(Finding, "these API servers keep a bitmap of the Services' addresses, which fits only the range that it was made for").
		At(wanted.Place(config.ClusterKind, config.ServiceSubnetField))
	changes := Edited(stored, wanted) || !stored.KeepsServiceBitmap()
	switch {
	case stored.KeepsServiceBitmap() && slices.ContainsFunc(stored.ServiceRanges(), narrowed): // it would pick from the part that is closed
		return finding.List{refusal.Next("first add %s, and apply that with %s as it is", gate, config.ServiceSubnetField)}
	case wanted.KeepsServiceBitmap() && changes && slices.ContainsFunc(slices.Concat(earlier, stored.ServiceRanges()), resized):
		return finding.List{refusal.Next("add %s, and keep it until the next upgrade", gate)}
	}
	return nil
}

// Judge adds to Check what takes the cluster. hosts are the addresses of machines that need not be Nodes.
func (c *Change) Judge(ctx context.Context, hosts []string) (finding.List, error) {
	if c.Empty() && !Edited(c.stored, c.wanted) {
		return nil, nil
	}
	if refused := Check(c.stored, c.wanted, nil); refused != nil {
		return refused, nil
	}
	if !c.objects.any(func(o object) bool { return !o.isForeign() }) {
		return finding.List{finding.Errorf(Finding, "the Services' ranges cannot change: the cluster has no ServiceCIDR named %s", DefaultName).
			Next("see that no flag or patch turns ServiceCIDRs off in the API servers, and run the same command again")}, nil
	}
	nodes, err := kube.FindAll[corev1.Node](ctx, c.api, kube.Nodes)
	if err != nil {
		return nil, err
	}
	found := slices.Concat(c.checkOverlaps(nodes, hosts), c.checkForeignFamily())
	if len(c.closing()) == 0 {
		return found, nil
	}
	stranded, err := c.Stranded(ctx)
	if stranded = slices.DeleteFunc(stranded, isTestService); len(stranded) > 0 {
		found = append(found, c.refuseStranding(stranded))
	}
	return found, err
}

// NewParts are the parts of the wanted ranges that the stored ones lack.
func NewParts(stored, wanted *config.Spec) ranges.List {
	return ranges.List(wanted.AllServiceRanges()).Without(stored.AllServiceRanges())
}

// checkOverlaps judges only the new parts. What the cluster has lived with is no reason to refuse.
func (c *Change) checkOverlaps(nodes []corev1.Node, hosts []string) (found finding.List) {
	pods := ranges.List(slices.Concat(c.stored.PodRanges(), c.wanted.PodRanges()))
	hosts = slices.Concat(hosts, c.wanted.SharedHosts())
	for _, node := range nodes {
		pods = append(pods, ranges.ListOf(node.Spec.PodCIDRs...)...)
		for _, address := range node.Status.Addresses {
			hosts = append(hosts, address.Address)
		}
	}
	for _, part := range NewParts(c.stored, c.wanted) {
		holds := func(host string) bool {
			address, _ := netip.ParseAddr(host) // no range contains a name
			return part.Contains(address)
		}
		if at := slices.IndexFunc(pods, part.Overlaps); at >= 0 {
			found = append(found, RefuseOverlap(c.stored, c.wanted, part, "the pod range "+pods[at].String()))
		} else if at := slices.IndexFunc(hosts, holds); at >= 0 {
			found = append(found, RefuseOverlap(c.stored, c.wanted, part, "the hosts' address "+hosts[at]))
		}
	}
	return found
}

// RefuseOverlap is for a new part in which a Service could take an address that is something else's.
func RefuseOverlap(stored, wanted *config.Spec, part netip.Prefix, with string) finding.Finding {
	return finding.Errorf(Finding, "the Services would get %s, which overlaps %s", part, with).At(placeOf(stored, wanted)).
		Next("leave that part out; a free range anywhere else can go in the Settings' %s", config.ExtraServiceSubnetsField)
}

// checkForeignFamily refuses to drop an IP family in which somebody else's object goes on giving out addresses.
func (c *Change) checkForeignFamily() (found finding.List) {
	gone := c.lostFamily()
	for _, o := range c.objects.where(func(o object) bool { return o.isForeign() && o.isOpen() }) {
		if prefix, has := o.ranges().OfFamily(gone); has && gone.IsValid() {
			found = append(found, finding.Errorf(Finding, "the Services cannot lose %s while the ServiceCIDR %s, which is not slipway's, has %s", familyOf(gone.Addr()), o.Name, prefix).
				At(placeOf(c.stored, c.wanted)).Next("first run `kubectl delete servicecidr %s`", o.Name))
		}
	}
	return found
}

// Examine is for doctor. flag is the --service-cluster-ip-range of the node's API server.
func Examine(ctx context.Context, api *kube.Client, spec *config.Spec, flag string) (finding.List, error) {
	c, err := Look(ctx, api, spec, spec)
	if err != nil {
		return nil, err
	}
	if !c.Empty() {
		return finding.List{finding.Warnf(Finding, "the ServiceCIDRs are not those of the stored config, or a change of them is unfinished").
			Quoting(slices.Concat(c.Opening(), c.Settling())...).Next("run `slipway apply` with the cluster's file, which does this")}, nil
	}
	for _, o := range c.objects.where(object.isDefault) {
		if asked := ranges.ListOf(flag); asked != nil && !asked.Equal(o.ranges()) {
			return finding.List{finding.Warnf(Finding, "this API server's flag has the Service range %s, to no effect: the ServiceCIDR %s has %s", asked, o.Name, o.ranges()).
				Next("apply a file with %s: %s, and then one with the range that you want", config.ServiceSubnetField, o.ranges())}, nil
		}
	}
	return nil, nil
}
