package agent

import (
	"testing"

	"slipway/internal/config"
)

func TestARunningKubeletsSecondAddress(t *testing.T) {
	const one, two = "192.0.2.1", "192.0.2.1,2001:db8::1"
	for name, c := range map[string]struct {
		config    Config
		had, want string
	}{
		"the file names it":            {Config{Host: config.FleetHost{NodeIP: two}}, one, two},
		"the file names only the one":  {Config{Host: config.FleetHost{NodeIP: one}}, two, ""},
		"its family goes":              {Config{DropsFamily: true}, two, one},
		"it goes, and the file has it": {Config{DropsFamily: true, Host: config.FleetHost{NodeIP: two}}, two, ""},
	} {
		args := c.config.runningKubeletArgs([]config.Arg{{Name: nodeIPFlag, Value: c.had}})
		if got, _ := config.ArgValue(args, nodeIPFlag); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestANewHostIsInTheClustersPrimaryFamily(t *testing.T) {
	const dialled, other = "192.0.2.1", "2001:db8::1"
	ipv6 := []config.Family{config.IPv6}
	for name, c := range map[string]struct {
		listed   config.FleetHost
		families []config.Family
		want     string
	}{
		"the same family": {config.FleetHost{}, []config.Family{config.IPv4, config.IPv6}, dialled},
		"the other":       {config.FleetHost{}, ipv6, other},
		"an unknown one":  {config.FleetHost{}, nil, dialled},
		"a named address": {config.FleetHost{NodeIP: dialled}, ipv6, dialled},
		"an etcd host":    {config.FleetHost{Role: config.EtcdRole}, ipv6, dialled},
	} {
		if got := InPrimaryFamily(c.listed, dialled, other, c.families); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
