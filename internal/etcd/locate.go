package etcd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// Local is this node's member, as its manifest describes it.
type Local struct {
	Name                 string
	PeerURLs, ClientURLs []string
	// MetricsURL is the first at which it serves its metrics without TLS, or "".
	MetricsURL string
	// DataDir and WALDir are paths on the host. WALDir is empty when the log is in its usual place.
	DataDir, WALDir string
	// Joined lists the cluster that it first joined. It is nil for the member that founded one.
	Joined []render.EtcdMember
}

// LogDir is where the member's write-ahead log is.
func (l Local) LogDir() string { return cmp.Or(l.WALDir, filepath.Join(l.DataDir, "member", "wal")) }

// LocalOf reads an etcd pod.
func LocalOf(pod *corev1.Pod) Local {
	flag := func(name string) string { return render.FlagValue(pod, name) }
	onHost := func(inside string) string {
		return cmp.Or(render.HostPath(pod, render.MainContainer(pod), inside), inside)
	}
	local := Local{
		Name:       flag("name"),
		PeerURLs:   splitList(flag("initial-advertise-peer-urls")),
		ClientURLs: splitList(flag("advertise-client-urls")),
		DataDir:    onHost(flag("data-dir")),
		WALDir:     onHost(flag("wal-dir")),
	}
	for _, address := range splitList(flag("listen-metrics-urls")) {
		if local.MetricsURL == "" && strings.HasPrefix(address, "http://") {
			local.MetricsURL = address
		}
	}
	if flag("initial-cluster-state") == "existing" {
		for _, entry := range splitList(flag("initial-cluster")) {
			name, peerURL, _ := strings.Cut(entry, "=")
			local.Joined = append(local.Joined, render.EtcdMember{Name: name, PeerURL: peerURL})
		}
	}
	return local
}

// ReadLocal reads the node's etcd manifest. It returns nil when there is none.
func ReadLocal(read func(path string) ([]byte, error), l layout.Layout) (*Local, error) {
	content, err := read(l.Manifest(layout.Etcd))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	pod, err := render.ParseManifest(content)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: l.Manifest(layout.Etcd), Err: err}
	}
	local := LocalOf(pod)
	return &local, nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// Announced returns the client URLs that the cluster's etcd pods announce.
func Announced(ctx context.Context, api *kube.Client) ([]string, error) {
	pods, err := kube.List[corev1.Pod](ctx, api, kube.Pods.System().Labelled("component=etcd,tier=control-plane"))
	if err != nil {
		return nil, err
	}
	var endpoints []string
	for _, pod := range pods {
		endpoints = append(endpoints, splitList(pod.Annotations[render.AnnotationEtcdClientURLs])...)
	}
	if len(endpoints) > 0 {
		return endpoints, nil
	}
	// A new cluster's kubelet can take a minute to publish its static pods.
	servers, err := kube.List[discoveryv1.EndpointSlice](ctx, api,
		kube.Collection(discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice")).In("default").Labelled(discoveryv1.LabelServiceName+"=kubernetes"))
	for _, slice := range servers {
		for _, server := range slice.Endpoints {
			for _, address := range server.Addresses {
				endpoints = append(endpoints, config.EtcdClientURL(address))
			}
		}
	}
	if err == nil && len(endpoints) == 0 {
		err = errors.New("no etcd pod in kube-system has the annotation " + render.AnnotationEtcdClientURLs)
	}
	return endpoints, err
}

// ForNode returns a client for the etcd that a control-plane node uses, stacked or external.
// It works while the API or the node's own member is down; api may be nil.
func ForNode(ctx context.Context, read func(path string) ([]byte, error), spec *config.Spec, api *kube.Client) (*Client, error) {
	if external := spec.Cluster.Etcd.External; external != nil {
		credentials, err := Files{CA: external.CAFile, Cert: spec.EtcdClient().Cert, Key: spec.EtcdClient().Key}.Load(read)
		client := New(external.Endpoints, credentials)
		if spec.HostedEtcd() { // a recovery that was cut off may have left only lost members in the stored config
			content, _ := read(spec.Layout.Manifest(layout.APIServer))
			if server, err := render.ParseManifest(content); err == nil {
				client.Learn(ServersOf(server))
			}
		}
		return client, err
	}
	credentials, err := StackedFiles(spec.Cluster.CertificatesDir).Load(read)
	if err != nil {
		return nil, err
	}
	local, err := ReadLocal(read, spec.Layout)
	if err != nil {
		return nil, err
	}
	client := New(nil, credentials)
	if local != nil {
		client.Learn(local.ClientURLs)
		for _, member := range local.Joined {
			if peer, err := url.Parse(member.PeerURL); err == nil && !slices.Contains(local.PeerURLs, member.PeerURL) {
				client.Learn([]string{config.EtcdClientURL(peer.Hostname())})
			}
		}
	}
	if api != nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		announced, _ := Announced(ctx, api) // the manifest's addresses will do
		client.Learn(announced)
	}
	return client, nil
}

// DefaultPrefix is an API server's --etcd-prefix unless it is given one.
const DefaultPrefix = "/registry"

// ServersOf lists the addresses that the API server in a manifest dials.
func ServersOf(server *corev1.Pod) []string {
	return splitList(render.FlagValue(server, "etcd-servers"))
}

// DialsElsewhere reports an API server that knows a member on another host. own is this host's, and may be nil.
func DialsElsewhere(server *corev1.Pod, own *Local) bool {
	return slices.ContainsFunc(ServersOf(server), func(address string) bool { return !isOwn(address, own) })
}

// DialsOwn reports an API server that knows this host's member.
func DialsOwn(server *corev1.Pod, own Local) bool {
	return slices.ContainsFunc(ServersOf(server), func(address string) bool { return isOwn(address, &own) })
}

func isOwn(address string, own *Local) bool {
	host := config.HostOf(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback() || own != nil && slices.Contains(own.ClientURLs, address)
}

// ForAPIServer returns a client that reaches etcd as the API server in a manifest does.
func ForAPIServer(read func(path string) ([]byte, error), server *corev1.Pod) (*Client, error) {
	flag := func(name string) string { return render.FlagValue(server, name) }
	credentials, err := Files{CA: flag("etcd-cafile"), Cert: flag("etcd-certfile"), Key: flag("etcd-keyfile")}.Load(read)
	return New(ServersOf(server), credentials), err
}

// PrefixOf is where the API server in a manifest keeps its keys.
func PrefixOf(server *corev1.Pod) string {
	return cmp.Or(render.FlagValue(server, "etcd-prefix"), DefaultPrefix)
}

// HealthOf asks the etcd of ForNode about its members.
func HealthOf(ctx context.Context, read func(path string) ([]byte, error), spec *config.Spec, api *kube.Client) (Health, error) {
	client, err := ForNode(ctx, read, spec, api)
	if err != nil {
		return nil, err
	}
	return client.Health(ctx)
}
