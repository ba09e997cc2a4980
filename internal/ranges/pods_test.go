package ranges

import (
	"net/netip"
	"testing"
)

func TestWhichNodesFit(t *testing.T) {
	for _, test := range []struct {
		cluster, node string
		fits          bool
	}{
		{"10.244.0.0/15", "10.244.3.0/24", true},
		{"10.244.0.0/23", "10.244.3.0/24", false},
		{"10.244.0.0/25", "10.244.0.0/24", false},
		{"10.244.0.0/16,fd00::/56", "10.244.3.0/24,fd00:0:0:3::/64", true},
		{"10.244.0.0/16,fd00::/56", "10.244.3.0/24", false},
		{"10.244.0.0/16", "10.244.3.0/24,fd00:0:0:3::/64", false},
		{"fd00::/56,10.244.0.0/16", "10.244.3.0/24,fd00:0:0:3::/64", false},
	} {
		if got := ListOf(test.cluster).Fits(ListOf(test.node)); got != test.fits {
			t.Errorf("%s in %s: got %t", test.node, test.cluster, got)
		}
	}
}

func TestCuttingARange(t *testing.T) {
	for _, test := range []struct {
		whole       string
		mask        int
		taken, want string
	}{
		{"10.0.0.0/22", 24, "10.0.1.0/24", "10.0.0.0/24,10.0.2.0/24,10.0.3.0/24"},
		{"10.0.0.0/22", 24, "10.0.0.0/23,10.0.3.128/25", "10.0.2.0/24"},
		{"10.0.0.0/25", 24, "", ""},
		{"255.255.254.0/23", 24, "", "255.255.254.0/24,255.255.255.0/24"},
		{"fd00::/63", 64, "10.0.0.0/24", "fd00::/64,fd00:0:0:1::/64"},
		{"10.0.0.0/22", 40, "", ""},
	} {
		var got List
		cutter := Cut(netip.MustParsePrefix(test.whole), test.mask, ListOf(test.taken))
		for part, found := cutter.Next(); found; part, found = cutter.Next() {
			got = append(got, part)
		}
		if got.String() != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
