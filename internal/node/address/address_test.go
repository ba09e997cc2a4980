package address

import (
	"slices"
	"testing"

	"slipway/internal/etcd"
)

func TestAnAddressStaysInTheCertificatesWhileTheHostHasIt(t *testing.T) {
	const old, own, earlier = "192.0.2.10", "192.0.2.77", "192.0.2.9"
	for name, test := range map[string]struct{ had, onHost, want []string }{
		"a move beside the old one": {[]string{old}, []string{old, own}, []string{old}},
		"a move, the old one gone":  {[]string{old}, []string{own}, nil},
		"one of two is gone":        {[]string{earlier, old}, []string{old, own}, []string{old}},
		"a move back":               {[]string{own, old, old}, []string{old, own}, []string{old}},
	} {
		got := others(own, test.had, func(address string) bool { return slices.Contains(test.onHost, address) })
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestAMemberWhoseAddressIsTakenKeepsAPeerURL(t *testing.T) {
	const taken, other = "https://192.0.2.10:2380", "https://192.0.2.77:2380"
	if got := vacated(etcd.Member{ID: 0xa1, PeerURLs: []string{taken, other}}, taken); !slices.Equal(got, []string{other}) {
		t.Errorf("of two it keeps %v", got)
	}
	if got := vacated(etcd.Member{ID: 0xa1, PeerURLs: []string{taken}}, taken); !slices.Equal(got, []string{"https://moved-a1.invalid:2380"}) {
		t.Errorf("for its only one it gets %v", got)
	}
}
