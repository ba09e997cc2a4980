package config

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// ExtendNoProxy adds Service ranges to a NO_PROXY that has the API's Service, and so is meant to have all Services.
// An API server dials webhooks at their Services' addresses, and would otherwise take a new one to the proxy.
func (s *Spec) ExtendNoProxy(added []netip.Prefix) {
	if len(added) == 0 {
		return
	}
	env := slices.Clone(s.Facts.ProxyEnv)
	for i, variable := range env {
		if !strings.EqualFold(variable.Name, "no_proxy") || !bypasses(variable.Value, s.APIServiceIP()) {
			continue
		}
		for _, prefix := range added {
			if !listsRange(env[i].Value, prefix) {
				env[i].Value += "," + prefix.String()
			}
		}
	}
	s.Facts.ProxyEnv = env
}

func bypasses(noProxy string, address netip.Addr) bool {
	settings := httpproxy.Config{HTTPSProxy: "proxy.invalid", NoProxy: noProxy}
	through, _ := settings.ProxyFunc()(&url.URL{Scheme: "https", Host: net.JoinHostPort(address.String(), "443")}) // that proxy's name parses
	return through == nil
}

func listsRange(noProxy string, prefix netip.Prefix) bool {
	holds := func(listed netip.Prefix) bool {
		return listed.Bits() <= prefix.Bits() && listed.Contains(prefix.Addr())
	}
	return strings.TrimSpace(noProxy) == "*" || slices.ContainsFunc(ranges(noProxy), holds)
}
