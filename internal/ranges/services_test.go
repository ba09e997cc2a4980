package ranges

import (
	"net/netip"
	"testing"
)

func TestWithout(t *testing.T) {
	for _, test := range []struct{ all, others, want string }{
		{"10.96.0.0/22", "10.96.0.0/24", "10.96.1.0/24,10.96.2.0/23"},
		{"10.96.0.0/22", "10.96.3.0/24", "10.96.0.0/23,10.96.2.0/24"},
		{"10.96.0.0/23", "10.96.0.0/24,10.96.1.0/24", ""},
		{"10.96.0.0/24", "10.0.0.0/8", ""},
		{"10.96.0.0/24,fd00::/111", "fd00::/112", "10.96.0.0/24,fd00::1:0/112"},
	} {
		if got := ListOf(test.all).Without(ListOf(test.others)).String(); got != test.want {
			t.Errorf("%s without %s is %q, want %q", test.all, test.others, got, test.want)
		}
	}
}

func TestARangeKeepsAddressesBack(t *testing.T) {
	all := ListOf("10.96.0.0/24,fd00::/120")
	for address, want := range map[string]bool{
		"10.96.0.0": false, "10.96.0.1": true, "10.96.0.254": true, "10.96.0.255": false, "10.96.1.1": false,
		"fd00::": false, "fd00::ff": true,
	} {
		if got := all.Serves(netip.MustParseAddr(address)); got != want {
			t.Errorf("serves %s: %t", address, got)
		}
	}
}

func TestShrunk(t *testing.T) {
	for address, want := range map[string]string{
		"10.96.0.80": "10.96.0.0/24", "10.96.0.255": "10.96.0.0/23", "10.96.9.9": "10.96.0.0/20", "10.200.0.1": "10.96.0.0/24",
	} {
		if got := Shrunk(netip.MustParsePrefix("10.96.0.0/12"), 24, []netip.Addr{netip.MustParseAddr(address)}); got.String() != want {
			t.Errorf("for %s: %s, want %s", address, got, want)
		}
	}
}
