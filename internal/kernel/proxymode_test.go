package kernel

import (
	"strings"
	"testing"

	"slipway/internal/config"
)

func TestCheckProxyMode(t *testing.T) {
	for _, c := range []struct{ mode, release, absent, want string }{
		{"nftables", "6.12.0-55.el10.x86_64", "", ""},
		{"nftables", "6.12.0-55.el10.x86_64", "nft_fib_ipv4", "nft_fib_ipv4"},
		{"nftables", "4.18.0-553.el8_10.x86_64", "", "too old"},
		{"iptables", "4.18.0-553.el8_10.x86_64", "", ""},
		{"ipvs", "one-with-no-list-of-modules", "", "has no IPVS"},
	} {
		host := newHost(t, map[string]string{"/proc/sys/kernel/osrelease": c.release}, map[string]string{c.absent: ""})
		found := host.CheckProxyMode(t.Context(), &config.Spec{KubeProxy: config.Document{"mode": c.mode}})
		if (len(found) == 0) != (c.want == "") || !strings.Contains(found.Error(), c.want) {
			t.Errorf("%+v: got %v", c, found)
		}
	}
}
