package servicecidr

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/ranges"
)

// Change leads from the ServiceCIDRs that a cluster has to those that a config asks for.
type Change struct {
	api            *kube.Client
	stored, wanted *config.Spec
	objects        objects
}

// Look reads the cluster's ServiceCIDRs.
func Look(ctx context.Context, api *kube.Client, stored, wanted *config.Spec) (*Change, error) {
	c := &Change{api: api, stored: stored, wanted: wanted}
	if cause, _ := stored.WhyNoServiceCIDRs(); cause != "" {
		return c, nil
	}
	return c, c.refresh(ctx)
}

func (c *Change) refresh(ctx context.Context) (err error) {
	c.objects, err = list(ctx, c.api)
	return err
}

func (c *Change) subnet() ranges.List { return c.wanted.ServiceRanges() }

// Unseen reports a cluster that shows no ServiceCIDR at all, as while its config is read from etcd.
func (c *Change) Unseen() bool { return len(c.objects) == 0 }

// Edited reports a config with other ranges than the stored one.
func Edited(stored, wanted *config.Spec) bool {
	return !slices.Equal(stored.ServiceRanges(), wanted.ServiceRanges()) || !slices.Equal(stored.ExtraServiceRanges(), wanted.ExtraServiceRanges())
}

// OfSubnet reports a change of serviceSubnet, whichever run has begun it. It takes every control plane.
// A default object that differs with no such sign is somebody else's doing, and stays.
func (c *Change) OfSubnet() bool {
	begun := func(o object) bool { return o.isHeld() || o.role() == bridge && o.isOpen() }
	return !c.subnet().Equal(c.stored.ServiceRanges()) || c.objects.any(begun)
}

// replacesDefault reports a default object that is not yet what it is to be.
func (c *Change) replacesDefault() bool {
	fits := func(o object) bool { return o.isDefault() && o.isOpen() && !o.isHeld() && o.ranges().Equal(c.subnet()) }
	return c.OfSubnet() && !c.objects.any(fits)
}

// proved are the ranges in which Services are known to work.
func (c *Change) proved() ranges.List {
	settled := c.objects.where(func(o object) bool { return !o.isForeign() && o.unproved() == nil })
	if !c.objects.any(object.isDefault) { // it is being made anew
		return append(settled.ranges(), c.stored.ServiceRanges()...)
	}
	return settled.ranges()
}

// missing are the objects to create.
func (c *Change) missing() objects {
	made := c.objects.lacking(c.wanted.ExtraServiceRanges(), extra)
	if c.replacesDefault() {
		made = append(made, c.objects.lacking(c.subnet(), bridge)...)
	}
	for i := range made {
		if parts := made[i].ranges().Without(c.proved()); parts != nil {
			metav1.SetMetaDataAnnotation(&made[i].ObjectMeta, annotationUnproved, parts[len(parts)-1].String())
		}
	}
	return made
}

// losesAddresses reports an object that serves more than the wanted ranges do.
func (c *Change) losesAddresses(o object) bool {
	wanted := ranges.List(c.wanted.AllServiceRanges())
	return slices.ContainsFunc(o.ranges(), func(prefix netip.Prefix) bool { return !wanted.Holds(prefix) })
}

// closing are the objects that Open deletes, or whose deletion it awaits.
func (c *Change) closing() objects {
	return c.objects.where(func(o object) bool {
		switch {
		case o.isForeign():
			return false
		case !o.isOpen():
			return (o.isOwn() || o.isHeld()) && c.losesAddresses(o) && slices.Contains(o.Finalizers, usedFinalizer)
		case o.isDefault():
			return c.OfSubnet() && c.losesAddresses(o)
		case o.role() == bridge:
			return !containsAll(c.subnet(), o.ranges())
		}
		return !containsAll(c.wanted.ExtraServiceRanges(), o.ranges())
	})
}

func containsAll(all, some ranges.List) bool {
	return !slices.ContainsFunc(some, func(prefix netip.Prefix) bool { return !slices.Contains(all, prefix) })
}

// Opening describes what Open has to do. It is empty if that is nothing.
func (c *Change) Opening() (lines []string) {
	for _, o := range c.missing() {
		line := fmt.Sprintf("create the ServiceCIDR %s for %s", o.Name, o.ranges())
		if o.role() == bridge {
			line += ", until the API servers have that range"
		}
		lines = append(lines, line)
	}
	for _, o := range c.closing() {
		line := "delete the ServiceCIDR " + o.Name
		if lost := o.ranges().Without(c.wanted.AllServiceRanges()); lost != nil {
			line += fmt.Sprintf(", so that no Service gets an address in %s", lost)
		}
		lines = append(lines, line)
	}
	if gone := c.lostFamily(); gone.IsValid() && lines != nil {
		lines = append(lines, fmt.Sprintf("until every API server has restarted, creating a Service that prefers %s too may fail", familyOf(gone.Addr())))
	}
	return lines
}

// unproved are the new parts in which no Service has been reached yet.
func (c *Change) unproved() (parts ranges.List) {
	wanted := ranges.List(c.wanted.AllServiceRanges())
	for _, o := range slices.Concat(c.objects, c.missing()) {
		if o.isOwn() && o.isOpen() && containsAll(wanted, o.ranges()) {
			parts = append(parts, o.unproved()...)
		}
	}
	return parts
}

// Settling describes what Settle has to do. It is empty if that is nothing.
func (c *Change) Settling() (lines []string) {
	if c.replacesDefault() {
		lines = append(lines, fmt.Sprintf("have the API servers give the ServiceCIDR %s the range %s", DefaultName, c.subnet()))
	}
	if parts := c.unproved(); parts != nil {
		lines = append(lines, fmt.Sprintf("prove that the nodes' pods reach a Service in %s", parts))
	}
	if slices.Concat(c.objects, c.missing()).any(func(o object) bool { return o.role() == bridge && o.isOpen() }) {
		lines = append(lines, "delete the ServiceCIDRs that stood in for "+DefaultName)
	}
	return lines
}

// Empty reports a cluster whose ServiceCIDRs are as wanted.
func (c *Change) Empty() bool { return c.Opening() == nil && c.Settling() == nil }

// lostFamily is a range of the IP family that the Services are to lose. It is invalid if they lose none.
func (c *Change) lostFamily() netip.Prefix {
	for _, prefix := range c.closing().ranges() {
		if _, stays := c.subnet().OfFamily(prefix); !stays {
			return prefix
		}
	}
	return netip.Prefix{}
}

func familyOf(address netip.Addr) string {
	if address.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

// Through is the same change, made through another API server.
func (c *Change) Through(api *kube.Client) *Change {
	return &Change{api: api, stored: c.stored, wanted: c.wanted, objects: c.objects}
}
