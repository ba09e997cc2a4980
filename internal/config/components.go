package config

import (
	"net/netip"
	"path"
	"reflect"

	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"slipway/internal/layout"
)

// kubeProxyKubeconfig is where the kube-proxy DaemonSet mounts its credentials.
const kubeProxyKubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"

// kubeletDefaults returns what kubeadm sets when the user does not.
func (s *Spec) kubeletDefaults() Document {
	return Document{
		"apiVersion": KubeletAPIVersion,
		"kind":       KubeletKind,
		"authentication": map[string]any{
			"anonymous": map[string]any{"enabled": false},
			"webhook":   map[string]any{"enabled": true},
			"x509":      map[string]any{"clientCAFile": path.Join(s.Cluster.CertificatesDir, "ca.crt")},
		},
		"authorization":      map[string]any{"mode": "Webhook"},
		"cgroupDriver":       "systemd",
		"clusterDNS":         []any{s.DNSIP().String()},
		"clusterDomain":      s.Cluster.Networking.DNSDomain,
		"healthzBindAddress": "127.0.0.1",
		"healthzPort":        int64(10248),
		"staticPodPath":      layout.Layout{}.ManifestsDir(),
	}
}

// defaultedKubelet, like kubeadm, also spells out the fields that have no empty form, so that a JSON patch can replace them.
func (s *Spec) defaultedKubelet(given Document) Document {
	empty := zeroOf(reflect.TypeFor[kubelet.KubeletConfiguration]()).(map[string]any)
	if !s.Release.KubeletCrashLoopBackOff() {
		delete(empty, "crashLoopBackOff")
	}
	return Document(overlay(overlay(empty, s.kubeletDefaults()), given.Clone())).With(true, "rotateCertificates")
}

func (s *Spec) defaultedKubeProxy(given Document) Document {
	bind := netip.IPv4Unspecified()
	if addr, _ := netip.ParseAddr(s.Endpoint.AdvertiseAddress); addr.Is6() {
		bind = netip.IPv6Unspecified()
	}
	defaults := Document{
		"apiVersion":       KubeProxyAPIVersion,
		"kind":             KubeProxyKind,
		"bindAddress":      bind.String(),
		"clientConnection": map[string]any{"kubeconfig": kubeProxyKubeconfig},
		"clusterCIDR":      s.Cluster.Networking.PodSubnet,
		"mode":             s.Release.KubeProxyDefaultMode(),
	}
	empty := zeroOf(reflect.TypeFor[kubeproxy.KubeProxyConfiguration]()).(map[string]any)
	return overlay(overlay(empty, defaults), given.Clone())
}

// overlay writes top into base, which it returns. An empty text does not replace a default.
func overlay(base, top map[string]any) map[string]any {
	for key, value := range top {
		inner, isMap := value.(map[string]any)
		below, belowIsMap := base[key].(map[string]any)
		switch {
		case isMap && belowIsMap:
			overlay(below, inner)
		case value != "" || base[key] == nil:
			base[key] = value
		}
	}
	return base
}
