package config

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

const (
	// BalancerEndpoint, as the controlPlaneEndpoint, gives every node a load balancer of its own at that address.
	// It is not 127.0.0.1, where clusters that other tools built have balancers that are not slipway's to manage.
	BalancerEndpoint = "127.0.64.43:7443"
	// DefaultBalancerImage is HAProxy's official image, from a branch with long-term support.
	DefaultBalancerImage = "docker.io/library/haproxy:3.2-alpine"
)

// Balanced reports whether the cluster's nodes reach the API through balancers of their own.
func (s *Spec) Balanced() bool { return s.Cluster.ControlPlaneEndpoint == BalancerEndpoint }

// BalancerImage is the image of those balancers.
func (s *Spec) BalancerImage() string {
	return cmp.Or(s.Settings.LoadBalancerImage, DefaultBalancerImage)
}

// MirroredBalancerImage is what a cluster with an imageRepository of its own stores when it first gets balancers, and else "".
// It is not BalancerImage's default, since clusters that stored nothing run the image from Docker Hub.
func (s *Spec) MirroredBalancerImage() string {
	if image := s.Cluster.Mirrored(DefaultBalancerImage); s.Balanced() && image != DefaultBalancerImage {
		return image
	}
	return ""
}

// OutsideURL is the address for those who are not nodes of the cluster, or not yet.
func (s *Spec) OutsideURL() string {
	if s.Balanced() && s.ControlPlane {
		return s.LocalAPIURL()
	}
	return s.ControlPlaneURL()
}

// LoopbackAddress is where a URL leads on the host that dials it. It is zero for a URL that leads elsewhere.
func LoopbackAddress(server string) netip.AddrPort {
	host, port := SplitEndpoint(strings.TrimSuffix(strings.TrimPrefix(server, "https://"), "/"))
	if host == "localhost" {
		host = "127.0.0.1"
	}
	address, err := netip.ParseAddrPort(net.JoinHostPort(strings.Trim(host, "[]"), cmp.Or(port, "443")))
	if err != nil || !address.Addr().IsLoopback() {
		return netip.AddrPort{}
	}
	return address
}

var imageName = regexp.MustCompile(`^[a-zA-Z0-9][\w.:-]*(/[a-z0-9][\w.-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?$`)

// IsImageName reports whether text has the form of an image's name.
func IsImageName(text string) bool { return imageName.MatchString(text) }
