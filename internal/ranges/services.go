package ranges

import (
	"net/netip"
	"slices"
)

// Last is a range's highest address.
func Last(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes) // the bytes are an address's
	return last
}

// Serves reports an address that a Service may have in a range. Kubernetes keeps back the first one, and in IPv4 the last.
func Serves(prefix netip.Prefix, address netip.Addr) bool {
	broadcast := address.Is4() && address == Last(prefix)
	return prefix.Contains(address) && address != prefix.Addr() && !broadcast
}

// Serves reports an address that a Service may have in one of the ranges.
func (l List) Serves(address netip.Addr) bool {
	return slices.ContainsFunc(l, func(prefix netip.Prefix) bool { return Serves(prefix, address) })
}

// Without gives the parts of the ranges that lie in none of the others: as few as there can be, and the lowest of each range first.
func (l List) Without(others List) List {
	var parts List
	for _, prefix := range l {
		switch {
		case others.Holds(prefix):
		case others.Overlaps(prefix):
			parts = append(parts, halves(prefix).Without(others)...)
		default:
			parts = append(parts, prefix)
		}
	}
	return parts
}

func halves(prefix netip.Prefix) List {
	bits := prefix.Bits() + 1
	return List{netip.PrefixFrom(prefix.Addr(), bits), netip.PrefixFrom(Last(prefix), bits).Masked()}
}

// Shrunk is the smallest range, down to a mask, that starts where this one does and serves all the addresses that it serves.
func Shrunk(prefix netip.Prefix, mask int, addresses []netip.Addr) netip.Prefix {
	for prefix.Bits() < mask {
		lower := halves(prefix)[0]
		lost := func(address netip.Addr) bool { return Serves(prefix, address) && !Serves(lower, address) }
		if slices.ContainsFunc(addresses, lost) {
			break
		}
		prefix = lower
	}
	return prefix
}
