package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/pull"
)

var (
	// opensAWay matches the paths of files that can lead a runtime to a registry.
	opensAWay = regexp.MustCompile(`^/etc/(containerd/|containers/|docker/|systemd/|hosts$|resolv\.conf$|environment$)`)
	// exposing matches the kinds that give a workload an address.
	exposing = regexp.MustCompile(`^Service$|Ingress|Gateway|Route|VirtualService|HTTPProxy`)
)

// doubt says why a registry that no host reaches now may be reached when its images are pulled. It is "" if nothing speaks for that.
func (p Planner) doubt(goal Goal, registry string) string {
	for _, endpoint := range pull.Endpoints(registry, p.registries()) {
		if host, _, _ := net.SplitHostPort(endpoint); p.isInside(host) || isExposed(goal.Objects, host) {
			return host + " may be the cluster's own, and come with this plan"
		}
	}
	for _, h := range p.fleet.Present() {
		for _, file := range h.Files {
			if opensAWay.MatchString(file.Path) {
				return "the fleet places " + file.Path + ", which may open a way"
			}
		}
	}
	if len(p.fleet.Unlisted()) > 0 {
		return "the nodes that the file does not list were not asked"
	}
	return ""
}

// isInside reports the name or the address of a host, or of a Service.
func (p Planner) isInside(host string) bool {
	cluster := p.fleet.Fleet.File.Cluster
	if cluster == nil && p.fleet.Answers() {
		cluster = &p.fleet.Cluster.Spec.Cluster
	}
	spec := config.Spec{Cluster: *cmp.Or(cluster, &config.ClusterConfiguration{})}
	spec.Cluster.Networking.ServiceSubnet = cmp.Or(spec.Cluster.Networking.ServiceSubnet, config.DefaultServiceSubnet)
	if settings := p.fleet.Fleet.File.Settings; settings != nil {
		spec.Settings = *settings
	} else if p.fleet.Answers() {
		spec.Settings = p.fleet.Cluster.Spec.Settings
	}

	address, _ := netip.ParseAddr(host) // no range contains a name
	labels := strings.Split(host, ".")
	return address.IsLoopback() || labels[len(labels)-1] == "localhost" || slices.Contains(labels, "svc") ||
		slices.ContainsFunc(spec.AllServiceRanges(), func(services netip.Prefix) bool { return services.Contains(address) }) ||
		p.fleet.Present().Any(func(h *survey.Host) bool {
			return host == h.Address || host == h.Facts.Address || host == h.Facts.Name || labels[0] == h.Facts.Name
		})
}

func isExposed(objects []check.Manifest, host string) bool {
	return slices.ContainsFunc(objects, func(manifest check.Manifest) bool {
		if !exposing.MatchString(manifest.Object.GetKind()) {
			return false
		}
		text, _ := json.Marshal(manifest.Object.Object) // it was decoded from YAML
		return bytes.Contains(text, []byte(host))
	})
}
