package check

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// proxy chooses a request's proxy as every Go program does. The control plane's pods inherit these variables.
type proxy func(*url.URL) (*url.URL, error)

func proxyOf(env []corev1.EnvVar) proxy {
	values := map[string]string{}
	for _, variable := range env {
		values[variable.Name] = variable.Value
	}
	get := func(name string) string { return cmp.Or(values[name], values[strings.ToLower(name)]) }
	return (&httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}).ProxyFunc()
}

// via is the proxy that HTTPS to a host goes through, without its password, or "".
func (p proxy) via(host string) string {
	through, err := p(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, "443")})
	if err != nil || through == nil {
		return ""
	}
	return through.Host
}

func proxied(name, what, via, entries string) finding.List {
	if via == "" {
		return nil
	}
	return finding.List{finding.Warnf(name, "connections to %s would go through the proxy %s", what, via).
		Next("unless that is meant, add %s to NO_PROXY", entries)}
}

func (p proxy) server(host string) finding.List {
	return proxied("HTTPProxy", "the API server at "+host, p.via(host), host)
}

func (p proxy) controlPlane(spec *config.Spec) finding.List {
	found := p.server(spec.Endpoint.AdvertiseAddress)
	for _, prefix := range slices.Concat(spec.ServiceRanges(), spec.PodRanges()) {
		via := cmp.Or(p.via(prefix.Addr().Next().String()), p.via(lastAddress(prefix).String()))
		found = append(found, proxied("HTTPProxyCIDR", "the cluster's range "+prefix.String(), via, prefix.String())...)
	}
	// The API server calls webhooks by their Service's name.
	names := []string{".svc"}
	if endpoint, _ := config.SplitEndpoint(spec.Cluster.ControlPlaneEndpoint); endpoint != "" && endpoint != spec.Endpoint.AdvertiseAddress {
		names = append(names, endpoint)
	}
	if spec.ExternalEtcd() {
		for _, endpoint := range spec.Cluster.Etcd.External.Endpoints {
			if u, err := url.Parse(endpoint); err == nil && !slices.Contains(names, u.Hostname()) {
				names = append(names, u.Hostname())
			}
		}
	}
	var missing []string
	var via string
	for _, name := range names {
		host := name
		if name == ".svc" {
			host = "kubernetes.default.svc"
		}
		if through := p.via(host); through != "" {
			missing, via = append(missing, name), through
		}
	}
	return append(found, proxied("NoProxy", strings.Join(missing, ", "), via, strings.Join(missing, ","))...)
}

func lastAddress(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}
