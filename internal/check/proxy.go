package check

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/ranges"
	"slipway/internal/shell"
)

// proxy chooses a request's proxy as every Go program does. The control plane's pods inherit these variables.
type proxy struct{ httpproxy.Config }

func proxyOf(env []corev1.EnvVar) proxy {
	values := map[string]string{}
	for _, variable := range env {
		values[variable.Name] = variable.Value
	}
	get := func(name string) string { return cmp.Or(values[name], values[strings.ToLower(name)]) }
	return proxy{httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}}
}

// via is the proxy that HTTPS to a host goes through, without its password, or "".
func (p proxy) via(host string) string {
	through, err := p.ProxyFunc()(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, "443")})
	if err != nil || through == nil {
		return ""
	}
	return through.Host
}

const addressProxied, rangeProxied, nameProxied = "HTTPProxy", "HTTPProxyCIDR", "NoProxy"

// noProxyEntry is something that NO_PROXY should have. It is tried with a host that it covers.
type noProxyEntry struct{ check, text, covers string }

// bypass gives one warning for all the entries that are missing, named after the first.
func (p proxy) bypass(entries []noProxyEntry, more string) finding.List {
	var missing []string
	var via, check string
	for _, entry := range entries {
		if through := p.via(entry.covers); through != "" && entry.covers != "" && !slices.Contains(missing, entry.text) {
			missing, via, check = append(missing, entry.text), through, cmp.Or(check, entry.check)
		}
	}
	if missing == nil {
		return nil
	}
	line := strings.Trim(p.NoProxy+","+strings.Join(missing, ","), ",")
	return finding.List{finding.Warnf(check, "connections to %s would go through the proxy %s%s", strings.Join(missing, ", "), via, more).
		Next("unless that is meant, first run: export NO_PROXY=%s", shell.Quote(line))}
}

func (p proxy) server(host string) finding.List {
	return p.bypass([]noProxyEntry{{addressProxied, host, host}}, "")
}

func (p proxy) controlPlane(spec *config.Spec) finding.List {
	endpoint, _ := config.SplitEndpoint(spec.Cluster.ControlPlaneEndpoint)
	entries := []noProxyEntry{{addressProxied, spec.Endpoint.AdvertiseAddress, spec.Endpoint.AdvertiseAddress}}
	for _, prefix := range slices.Concat(spec.AllServiceRanges(), spec.PodRanges()) {
		entries = append(entries, noProxyEntry{rangeProxied, prefix.String(), prefix.Addr().Next().String()}, noProxyEntry{rangeProxied, prefix.String(), ranges.Last(prefix).String()})
	}
	if spec.ExternalEtcd() {
		for _, member := range spec.Cluster.Etcd.External.Endpoints {
			entries = append(entries, noProxyEntry{nameProxied, config.HostOf(member), config.HostOf(member)})
		}
	}
	// The API server calls webhooks by their Service's name.
	return p.bypass(append(entries, noProxyEntry{nameProxied, endpoint, endpoint}, noProxyEntry{nameProxied, ".svc", "kubernetes.default.svc"}), ", and this shell's proxy settings are saved in the manifests")
}

// ServicesProxied warns of new Service ranges in which an API server would reach webhooks only through a proxy.
func ServicesProxied(spec *config.Spec, added ranges.List) finding.List {
	if !spec.ControlPlane {
		return nil
	}
	var entries []noProxyEntry
	for _, prefix := range added {
		entries = append(entries, noProxyEntry{rangeProxied, prefix.String(), ranges.Last(prefix).String()})
	}
	env := slices.Concat(spec.Facts.ProxyEnv, spec.Cluster.APIServer.ExtraEnvs)
	found := proxyOf(env).bypass(entries, ", when the API server makes them")
	for i := range found {
		found[i] = found[i].Next("unless that is meant, add that to NO_PROXY in apiServer.extraEnvs")
	}
	return found
}
