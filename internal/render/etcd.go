package render

import (
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"slipway/internal/config"
	"slipway/internal/layout"
)

const (
	etcdClientPort  = 2379
	etcdPeerPort    = 2380
	etcdMetricsPort = 2381
)

// AnnotationEtcdName is on the pod of a member that keeps a name of its own. It tells that name from a hand edit,
// and it goes wherever the manifest goes: into a backup, and away with a reset.
const AnnotationEtcdName = "slipway/etcd-member-name"

// EtcdMember is one entry of etcd's --initial-cluster.
type EtcdMember struct {
	Name    string
	PeerURL string
}

// EtcdPod renders etcd with its patches applied. With no members it starts a new cluster;
// otherwise it joins the members, of which this node is one.
func (h Host) EtcdPod(spec *config.Spec, members []EtcdMember) (*corev1.Pod, error) {
	if spec.ExternalEtcd() {
		return nil, errors.New("this cluster uses external etcd, so no node runs an etcd pod")
	}
	local := localEtcd(spec)
	mounts := hostMounts{}
	mounts.add("etcd-data", local.DataDir, corev1.HostPathDirectoryOrCreate, writable)
	mounts.add("etcd-certs", pki(spec, "etcd"), corev1.HostPathDirectoryOrCreate, writable)
	c := component{
		name:        layout.Etcd,
		annotations: map[string]string{AnnotationEtcdClientURLs: etcdURL(spec.Endpoint.AdvertiseAddress, etcdClientPort)},
		args:        mergeArgs(spec, etcdArgs(spec, members), local.ExtraArgs),
		env:         mergeEnv(local.ExtraEnvs),
		requests:    cpu("100m"),
		health:      etcdHealth(spec),
	}
	if name := spec.Facts.EtcdName; name != "" {
		c.annotations[AnnotationEtcdName] = name
	}
	c.requests[corev1.ResourceMemory] = resource.MustParse("100Mi")
	c.mounts, c.volumes = mounts.sorted()
	// JSON patches address mounts by position, and kubeadm lists the data first.
	slices.Reverse(c.mounts)
	return h.pod(spec, c)
}

func localEtcd(spec *config.Spec) config.LocalEtcd {
	if local := spec.Cluster.Etcd.Local; local != nil {
		return *local
	}
	return config.LocalEtcd{}
}

func etcdArgs(spec *config.Spec, members []EtcdMember) map[string]string {
	clientURL := etcdURL(spec.Endpoint.AdvertiseAddress, etcdClientPort)
	peerURL := etcdURL(spec.Endpoint.AdvertiseAddress, etcdPeerPort)
	args := map[string]string{
		"name":                        spec.EtcdName(),
		"data-dir":                    localEtcd(spec).DataDir,
		"advertise-client-urls":       clientURL,
		"listen-client-urls":          etcdURL(loopback(spec), etcdClientPort) + "," + clientURL,
		"initial-advertise-peer-urls": peerURL,
		"listen-peer-urls":            peerURL,
		"listen-metrics-urls":         "http://" + net.JoinHostPort(loopback(spec), strconv.Itoa(etcdMetricsPort)),
		"initial-cluster":             spec.EtcdName() + "=" + peerURL,
		"cert-file":                   pki(spec, "etcd/server.crt"),
		"key-file":                    pki(spec, "etcd/server.key"),
		"trusted-ca-file":             pki(spec, "etcd/ca.crt"),
		"client-cert-auth":            "true",
		"peer-cert-file":              pki(spec, "etcd/peer.crt"),
		"peer-key-file":               pki(spec, "etcd/peer.key"),
		"peer-trusted-ca-file":        pki(spec, "etcd/ca.crt"),
		"peer-client-cert-auth":       "true",
		"snapshot-count":              "10000",
	}
	if spec.Release.EtcdExperimentalFlags() {
		args["experimental-initial-corrupt-check"] = "true"
		args["experimental-watch-progress-notify-interval"] = "5s"
	} else {
		args["feature-gates"] = "InitialCorruptCheck=true"
		args["watch-progress-notify-interval"] = "5s"
	}
	if len(members) > 0 {
		entries := make([]string, len(members))
		for i, member := range members {
			entries[i] = member.Name + "=" + member.PeerURL
		}
		args["initial-cluster"] = strings.Join(entries, ",")
		args["initial-cluster-state"] = "existing"
	}
	return args
}

// etcdHealth probes the first metrics URL, which needs no client certificate.
func etcdHealth(spec *config.Spec) health {
	h := health{
		scheme: corev1.URISchemeHTTP, host: loopback(spec), port: etcdMetricsPort,
		live: "/livez", ready: "/readyz", startup: "/readyz",
	}
	first, _, _ := strings.Cut(argOr(localEtcd(spec).ExtraArgs, "listen-metrics-urls", ""), ",")
	metrics, err := url.Parse(first)
	if err != nil {
		return h
	}
	if metrics.Scheme == "https" {
		h.scheme = corev1.URISchemeHTTPS
	}
	if metrics.Hostname() != "" {
		h.host = metrics.Hostname()
	}
	if port, err := strconv.ParseUint(metrics.Port(), 10, 16); err == nil && port > 0 {
		h.port = int32(port)
	}
	return h
}

func etcdURL(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// loopback is of the same family as the node's advertised address.
func loopback(spec *config.Spec) string {
	if strings.Contains(spec.Endpoint.AdvertiseAddress, ":") {
		return "::1"
	}
	return "127.0.0.1"
}
