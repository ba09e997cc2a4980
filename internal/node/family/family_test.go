package family

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/host"
)

func TestWhatKeepsAHostFromIPv6(t *testing.T) {
	links := map[string][]string{"both": {"192.0.2.1/24", "2001:db8::1/64"}, "old": {"198.51.100.1/24"}}
	interfaceWith := func(address netip.Addr) host.Interface {
		for name, texts := range links {
			found := host.Interface{Name: name}
			for _, text := range texts {
				found.Addresses = append(found.Addresses, netip.MustParsePrefix(text))
			}
			if slices.ContainsFunc(found.Addresses, func(prefix netip.Prefix) bool { return prefix.Addr() == address }) {
				return found
			}
		}
		return host.Interface{}
	}
	for _, c := range []struct {
		address, other, disabled, want string
		flannel                        bool
	}{
		{address: "192.0.2.1", other: "2001:db8::1", flannel: true},
		{address: "192.0.2.1", want: "no lasting IPv6 address"},
		{address: "192.0.2.1", other: "2001:db8::2", want: "does not have the address 2001:db8::2"},
		{address: "198.51.100.1", other: "2001:db8::1"},
		{address: "198.51.100.1", other: "2001:db8::1", flannel: true, want: "old has no IPv6 address"},
		{address: "192.0.2.1", other: "2001:db8::1", disabled: "1\n", want: "IPv6 is off on new interfaces"},
	} {
		machine := Host{InterfaceWith: interfaceWith, ReadFile: func(string) ([]byte, error) { return []byte(c.disabled), nil }}
		found := machine.Check(Gain{Family: config.IPv6, Address: c.address, Other: c.other, Flannel: c.flannel})
		if got := fmt.Sprint(found); c.want == "" && len(found) > 0 || !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
