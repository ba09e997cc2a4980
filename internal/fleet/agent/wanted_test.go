package agent

import (
	"net/netip"
	"slices"
	"testing"

	"slipway/internal/config"
	"slipway/internal/host"
)

func TestWhereALineWantsAHostThatRuns(t *testing.T) {
	const own, beside, forSSH = "192.0.2.10", "198.51.100.10", "203.0.113.10"
	interfaceWith := func(address netip.Addr) (found host.Interface) {
		for _, addresses := range [][]string{{own, beside, "2001:db8::10"}, {forSSH}} {
			if !slices.Contains(addresses, address.String()) {
				continue
			}
			for _, text := range addresses {
				found.Addresses = append(found.Addresses, netip.PrefixFrom(netip.MustParseAddr(text), 24))
			}
		}
		return found
	}
	flag := []config.Arg{{Name: nodeIPFlag, Value: beside}}
	for name, test := range map[string]struct {
		line config.FleetHost
		gone bool
		want string
	}{
		"an address on its interface":    {line: config.FleetHost{Address: beside}, want: beside},
		"one on another interface":       {line: config.FleetHost{Address: forSSH}, want: own},
		"that one, once its own is gone": {line: config.FleetHost{Address: forSSH}, gone: true, want: forSSH},
		"one of another family":          {line: config.FleetHost{Address: "2001:db8::10"}, want: own},
		"a name":                         {line: config.FleetHost{Address: "cp1.example"}, want: own},
		"a nodeIP":                       {line: config.FleetHost{Address: beside, NodeIP: forSSH}, want: forSSH},
		"a worker's node-ip":             {line: config.FleetHost{Address: own, Role: config.WorkerRole, KubeletExtraArgs: flag}, want: beside},
		"a control plane's node-ip":      {line: config.FleetHost{Address: own, Role: config.ControlPlaneRole, KubeletExtraArgs: flag}, want: own},
	} {
		if got := wantedAddress(test.line, own, test.gone, interfaceWith); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
