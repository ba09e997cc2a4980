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
	"slipway/internal/netprobe"
	"slipway/internal/ranges"
)

// mostNames keeps a refusal readable.
const mostNames = 20

// addressesOf gives none for a headless Service.
func addressesOf(services ...corev1.Service) (addresses []netip.Addr) {
	for _, service := range services {
		for _, text := range service.Spec.ClusterIPs {
			if address, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func isTestService(service corev1.Service) bool {
	return strings.HasPrefix(service.Namespace, netprobe.NamespacePrefix)
}

// current are the ranges that slipway answers for, those that are being closed included.
func (c *Change) current() ranges.List {
	own := c.objects.where(func(o object) bool { return !o.isForeign() })
	return append(own.ranges(), c.stored.AllServiceRanges()...)
}

// remaining are the ranges that serve afterwards. Somebody else's count too, in a family that stays.
func (c *Change) remaining() ranges.List {
	foreign := c.objects.where(func(o object) bool { return o.isForeign() && o.isOpen() })
	return append(foreign.ranges().InFamiliesOf(c.subnet()), c.wanted.AllServiceRanges()...)
}

// lostBy is the address that a Service would lose, or for a headless one the IP family. It is "" for one that loses nothing.
func (c *Change) lostBy(service corev1.Service) string {
	for _, address := range addressesOf(service) {
		if c.current().Serves(address) && !c.remaining().Serves(address) {
			return address.String()
		}
	}
	// One without a selector lists both families in any cluster.
	if service.Spec.ClusterIP != corev1.ClusterIPNone || len(service.Spec.Selector) == 0 {
		return ""
	}
	for _, prefix := range c.current() {
		family := familyOf(prefix.Addr())
		if _, stays := c.subnet().OfFamily(prefix); !stays && slices.Contains(service.Spec.IPFamilies, corev1.IPFamily(family)) {
			return "headless, with " + family
		}
	}
	return ""
}

// Stranded are the Services that the change would leave without a range.
func (c *Change) Stranded(ctx context.Context) ([]corev1.Service, error) {
	services, err := kube.FindAll[corev1.Service](ctx, c.api, kube.Services)
	return slices.DeleteFunc(services, func(service corev1.Service) bool { return c.lostBy(service) == "" }), err
}

func (c *Change) namesOf(stranded []corev1.Service) (lines []string) {
	for _, service := range stranded[:min(len(stranded), mostNames)] {
		lines = append(lines, fmt.Sprintf("%s/%s (%s)", service.Namespace, service.Name, c.lostBy(service)))
	}
	if more := len(stranded) - mostNames; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return lines
}

// refuseStranding names the Services, and the ranges that they need.
func (c *Change) refuseStranding(stranded []corev1.Service) finding.Finding {
	needed := slices.DeleteFunc(addressesOf(stranded...), c.remaining().Serves)
	refusal := finding.Errorf(Finding, "%d Service(s) use a range that the config drops, and no Service's address can move", len(stranded))
	refusal = refusal.Quoting(c.namesOf(stranded)...).At(c.wanted.Place(config.SettingsKind, config.ExtraServiceSubnetsField))

	var edits []string
	otherwise := "or first delete those Services, and make them again with addresses that stay"
	// The default object has the old serviceSubnet for as long as a Service needs it, and an extra object its range.
	for _, o := range c.objects.where(object.isDefault) {
		if subnet := c.subnetKeeping(o.ranges(), stranded); !subnet.Equal(c.subnet()) {
			edits = append(edits, fmt.Sprintf("set %s: %s", config.ServiceSubnetField, subnet))
			refusal = refusal.At(c.wanted.Place(config.ClusterKind, config.ServiceSubnetField))
			if len(subnet) > len(c.subnet()) {
				otherwise = "or first delete those Services, or give them ipFamilyPolicy: SingleStack in the family that stays"
			}
		}
	}
	for _, prefix := range c.objects.where(func(o object) bool { return o.role() == extra }).ranges() {
		edit := fmt.Sprintf("keep %s in %s", prefix, config.ExtraServiceSubnetsField)
		if slices.ContainsFunc(needed, prefix.Contains) && !slices.Contains(edits, edit) {
			edits = append(edits, edit)
		}
	}
	if edits == nil { // an unfinished change has brought the range
		bridged := c.objects.where(func(o object) bool { return o.role() == bridge && c.losesAddresses(o) })
		edits = []string{fmt.Sprintf("keep %s in %s", bridged.ranges(), config.ServiceSubnetField)}
	}
	return refusal.Next("%s; %s", strings.Join(edits, ", and "), otherwise)
}

// subnetKeeping is the wanted serviceSubnet, with as much of the old one as some Services need.
func (c *Change) subnetKeeping(old ranges.List, stranded []corev1.Service) ranges.List {
	subnet := slices.Clone(c.subnet())
	needed := slices.DeleteFunc(addressesOf(stranded...), c.remaining().Serves)
	for _, was := range old {
		wanted, stays := subnet.OfFamily(was)
		hasFamily := func(service corev1.Service) bool {
			return slices.Contains(service.Spec.IPFamilies, corev1.IPFamily(familyOf(was.Addr())))
		}
		switch {
		case !stays && slices.ContainsFunc(stranded, hasFamily):
			subnet = append(subnet, was)
		case stays && slices.ContainsFunc(needed, was.Contains) && wanted.Addr() == was.Addr():
			subnet[slices.Index(subnet, wanted)] = ranges.Shrunk(was, wanted.Bits(), needed)
		case stays && slices.ContainsFunc(needed, was.Contains):
			subnet[slices.Index(subnet, wanted)] = was
		}
	}
	return subnet
}

// FreeAddresses picks in each range an address that no Service has. A range that is full gets none.
// It takes the highest, since people choose fixed addresses from the lowest.
func FreeAddresses(ctx context.Context, api *kube.Client, parts ranges.List) (free []netip.Addr, err error) {
	if len(parts) == 0 {
		return nil, nil
	}
	services, err := kube.FindAll[corev1.Service](ctx, api, kube.Services)
	if err != nil {
		return nil, err
	}
	taken := map[netip.Addr]bool{}
	for _, address := range addressesOf(services...) {
		taken[address] = true
	}
	for _, part := range parts {
		address := ranges.Last(part).Prev()
		for taken[address] {
			address = address.Prev()
		}
		if ranges.Serves(part, address) {
			free, taken[address] = append(free, address), true
		}
	}
	return free, nil
}
