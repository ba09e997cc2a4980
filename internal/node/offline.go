package node

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// etcdReader asks the etcd that the API server used before any unfinished operation, then the local member, then opens that member's data,
// and then asks a member that has no quorum.
func etcdReader(ctx context.Context, v plan.View, l layout.Layout, moreServers []string) (*kube.Client, error) {
	server, err := render.ParseManifest(v.Original(l.Manifest(layout.APIServer)))
	if err != nil {
		return nil, err
	}
	return etcd.ConfigReader(etcd.PrefixOf(server), func(prefixes []string) (etcd.Values, error) {
		read := func(client *etcd.Client, err error) (etcd.Values, error) {
			if err != nil {
				return nil, err
			}
			client.Learn(moreServers)
			return client.Range(ctx, prefixes)
		}
		values, err := read(etcd.ForAPIServer(os.ReadFile, server))
		local, _ := etcd.ReadLocal(os.ReadFile, l)
		if err == nil {
			return values, nil
		}
		if local == nil {
			return readWithoutQuorum(ctx, server, prefixes, err)
		}
		credentials, localErr := etcd.StackedFiles(CertificatesDir(l)).Load(os.ReadFile)
		if values, localErr = read(etcd.New(local.ClientURLs, credentials), localErr); localErr != nil {
			values, localErr = etcd.RangeStopped(local.DataDir, prefixes)
		}
		if localErr != nil {
			return readWithoutQuorum(ctx, server, prefixes, errors.Join(err, localErr))
		}
		return values, nil
	})
}

// readWithoutQuorum is the last way, since that member may lack later writes. failure is that of the ways before it.
func readWithoutQuorum(ctx context.Context, server *corev1.Pod, prefixes []string, failure error) (etcd.Values, error) {
	client, err := etcd.ForAPIServer(os.ReadFile, server)
	if err == nil {
		client, err = client.Furthest(ctx)
	}
	if err != nil {
		return nil, failure
	}
	return client.Range(ctx, prefixes)
}

// StoredInEtcd finds the stored config among etcd's values. prefix is the API server's --etcd-prefix.
func StoredInEtcd(ctx context.Context, prefix string, read func(context.Context, []string) (etcd.Values, error)) (config.Stored, error) {
	reader, err := etcd.ConfigReader(prefix, func(prefixes []string) (etcd.Values, error) { return read(ctx, prefixes) })
	if err != nil {
		return config.Stored{}, err
	}
	return Stored(ctx, reader)
}

// SpecOnDisk asks nobody. An etcd host has its record, and a node has what its files show.
func (l Local) SpecOnDisk() (*config.Spec, error) {
	if l.EtcdHost != nil {
		return l.Spec(l.EtcdHost.Stored)
	}
	return l.Spec(StoredOnDisk(l.Facts))
}

// StoredOnDisk reads back, from the API server's manifest, where the certificates and etcd are.
func StoredOnDisk(facts config.Facts) config.Stored {
	cluster := config.ClusterConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: config.V1beta4, Kind: config.ClusterKind}}
	if pod := Manifest(plan.Disk(), facts.Layout, layout.APIServer); pod != nil {
		readBack(&cluster, pod, host.Exists(facts.Layout.Manifest(layout.Etcd)))
	}
	content, _ := config.Marshal(cluster) // a ClusterConfiguration always encodes
	return config.Stored{Cluster: string(content)}
}

func readBack(cluster *config.ClusterConfiguration, apiServer *corev1.Pod, runsEtcd bool) {
	flag := func(name string) string { return render.FlagValue(apiServer, name) }
	if cert := flag("kubelet-client-certificate"); path.IsAbs(cert) {
		cluster.CertificatesDir = path.Dir(cert)
	}
	servers := flag("etcd-servers")
	if onLoopback := strings.Contains(servers, "//127.0.0.1:") || strings.Contains(servers, "//[::1]:"); !runsEtcd && servers != "" &&
		(!onLoopback || !host.Exists(cluster.CertificatesDir+"/etcd/peer.crt")) {
		cluster.Etcd.External = &config.ExternalEtcd{
			Endpoints: strings.Split(servers, ","), CAFile: flag("etcd-cafile"), CertFile: flag("etcd-certfile"), KeyFile: flag("etcd-keyfile"),
		}
	}
}
