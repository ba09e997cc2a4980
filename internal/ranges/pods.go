package ranges

import (
	"math/big"
	"net/netip"
	"slices"
	"strings"
)

// List is the pod ranges of a cluster or of one Node: at most one of each IP family, the primary one first.
type List []netip.Prefix

// ListOf reads ranges, each text with one or with several between commas. It leaves out what does not parse.
func ListOf(texts ...string) List {
	var list List
	for text := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			list = append(list, prefix.Masked())
		}
	}
	return list
}

// Strings has a text for each range.
func (l List) Strings() []string {
	var texts []string
	for _, prefix := range l {
		texts = append(texts, prefix.String())
	}
	return texts
}

// String is the list as podSubnet has it.
func (l List) String() string { return strings.Join(l.Strings(), ",") }

// Equal also compares the order.
func (l List) Equal(other List) bool { return slices.Equal(l, other) }

// OfFamily finds the range of the same IP family as another.
func (l List) OfFamily(other netip.Prefix) (own netip.Prefix, found bool) {
	for _, prefix := range l {
		if prefix.Addr().Is4() == other.Addr().Is4() {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}

// InFamiliesOf keeps the ranges of the IP families that another list has too.
func (l List) InFamiliesOf(other List) List {
	var kept List
	for _, prefix := range l {
		if _, shared := other.OfFamily(prefix); shared {
			kept = append(kept, prefix)
		}
	}
	return kept
}

// Within reports whether all of one range lies in another.
func Within(inner, outer netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Holds reports a range that lies in one of the list's.
func (l List) Holds(inner netip.Prefix) bool {
	return slices.ContainsFunc(l, func(outer netip.Prefix) bool { return Within(inner, outer) })
}

// HoldsAddress reports an address that lies in one of the ranges.
func (l List) HoldsAddress(address netip.Addr) bool {
	return l.Holds(netip.PrefixFrom(address, address.BitLen()))
}

// Overlaps reports a range that shares an address with one of the list's.
func (l List) Overlaps(other netip.Prefix) bool { return slices.ContainsFunc(l, other.Overlaps) }

// Fits reports a Node that has one part of each of the cluster's ranges, in their order, as the controller manager would give them.
func (l List) Fits(node List) bool {
	return slices.EqualFunc(node, l, Within)
}

// Cutter hands out the parts of a range that no Node has.
type Cutter struct {
	whole netip.Prefix
	// next is invalid once the address space has ended.
	next  netip.Prefix
	taken []netip.Prefix
}

// Cut cuts a range into parts with a mask, around those that are taken.
func Cut(whole netip.Prefix, mask int, taken []netip.Prefix) *Cutter {
	return &Cutter{whole: whole, next: netip.PrefixFrom(whole.Addr(), mask), taken: taken}
}

// Next gives the lowest part that is free. It reports false when none is left.
func (c *Cutter) Next() (part netip.Prefix, found bool) {
	for c.next.IsValid() && Within(c.next, c.whole) {
		part = c.next
		c.next = following(part)
		if !slices.ContainsFunc(c.taken, part.Overlaps) {
			return part, true
		}
	}
	return netip.Prefix{}, false
}

// following is the range of the same size right after one. It is invalid after the last.
func following(part netip.Prefix) netip.Prefix {
	length := part.Addr().BitLen()
	size := new(big.Int).Lsh(big.NewInt(1), uint(length-part.Bits()))
	first := size.Add(size, new(big.Int).SetBytes(part.Addr().AsSlice()))
	if first.BitLen() > length {
		return netip.Prefix{}
	}
	address, _ := netip.AddrFromSlice(first.FillBytes(make([]byte, length/8))) // it has the length of an address
	return netip.PrefixFrom(address, part.Bits())
}
