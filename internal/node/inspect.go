package node

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// reachTimeout is how long an API server gets to answer before the files on disk are used instead.
const reachTimeout = 4 * time.Second

// Inspected is a node as far as it can be known, with or without its cluster.
type Inspected struct {
	Spec *config.Spec
	// FromDisk says that Spec holds only what the node's files show, and defaults for the rest.
	FromDisk bool
	// API is nil when no API server answers.
	API *kube.Client
	// Findings say what stood in the way.
	Findings finding.List
}

// Inspect is existingSpec for a node that may be broken. An empty kubeconfig means the best that the node has.
func Inspect(ctx context.Context, program, kubeconfig string) (Inspected, error) {
	l := host.Layout()
	hasManifest := func(component string) bool { return exists(l.Manifest(component)) }
	controlPlane := slices.ContainsFunc(diagnose.StaticPods(), hasManifest)
	if !controlPlane && !exists(l.KubeletConfig()) && !exists(l.Kubeconfig(layout.KubeletConf)) {
		return Inspected{}, finding.Errorf("", "this machine is not a node: it has neither %s nor %s", l.Kubeconfig(layout.KubeletConf), l.KubeletConfig()).
			Next("to check it before it becomes one, add --dry-run to its `%s join` command, or to init on the first node", program)
	}
	local, err := ReadLocal(ctx, program)
	if err != nil && local.Facts.Hostname == "" {
		return Inspected{}, err
	}
	if controlPlane && local.Endpoint == nil { // its API server's manifest is broken or gone, which is for the caller to find
		local.Endpoint = &config.APIEndpoint{}
	}

	var node Inspected
	if kubeconfig != "" {
		if _, err := kube.FromFile(kubeconfig); err != nil {
			return node, err
		}
	}
	node.API, node.Findings = reach(ctx, local, kubeconfig)
	if node.API != nil {
		stored, err := Stored(ctx, node.API)
		if err == nil {
			node.Spec, err = local.Spec(stored)
		}
		if err == nil {
			return node, nil
		}
		node.Findings = append(node.Findings, finding.Warnf(storedConfigCheck, "the cluster's stored config cannot be used, so joins and upgrades will fail").
			Quoting(err.Error()).Next("mend the ConfigMaps kubeadm-config and kubelet-config in kube-system"))
	}
	node.FromDisk = true
	node.Spec, err = local.Spec(storedOnDisk(local.Facts))
	return node, err
}

// reach tries the node's kubeconfigs, each at its own server and then at the node's own API server.
func reach(ctx context.Context, local Local, kubeconfig string) (*kube.Client, finding.List) {
	l, paths := local.Facts.Layout, []string{kubeconfig}
	if kubeconfig == "" {
		paths = slices.DeleteFunc([]string{l.Kubeconfig(layout.AdminConf), l.Kubeconfig(layout.KubeletConf)}, func(path string) bool { return !exists(path) })
	}
	if len(paths) == 0 {
		return nil, finding.List{finding.Errorf("APIUnreachable", "this node has no %s, so it has not finished joining", l.Kubeconfig(layout.KubeletConf)).
			Next("run the same init or join command again")}
	}
	var found finding.List
	var tried []string
	for _, path := range paths {
		client, err := kube.FromFile(path)
		if err != nil {
			found = append(found, finding.Errorf("APIUnreachable", "%s cannot be used", path).Quoting(err.Error()).Next("restore the file from a backup"))
			continue
		}
		servers := []string{client.Server()}
		if local.Endpoint != nil && local.Endpoint.AdvertiseAddress != "" {
			servers = append(servers, apiURL(*local.Endpoint))
		}
		for _, server := range slices.Compact(servers) {
			if slices.Contains(tried, server) {
				continue
			}
			err := ping(ctx, client.At(server))
			if err == nil {
				return client.At(server), found
			}
			if apierrors.IsUnauthorized(err) || strings.Contains(err.Error(), "remote error: tls") {
				found = append(found, finding.Errorf("APIUnreachable", "%s does not accept the credentials in %s", server, path).Quoting(err.Error()).
					Next("see `%s certs check-expiration`", local.Facts.Program))
				break
			}
			tried = append(tried, server)
			found = append(found, finding.Errorf("APIUnreachable", "the API server at %s does not answer", server).Quoting(err.Error()).
				Next("run `%s doctor` on the control planes; if they are healthy, check the load balancer and the network on the way", local.Facts.Program))
		}
	}
	return nil, found
}

// ping reads an object, since /version answers even without etcd. A refusal to show it is an answer too.
func ping(ctx context.Context, client *kube.Client) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	_, err := client.Raw(ctx, kube.ConfigMaps.System().Named(render.KubeadmConfigName))
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("no answer within " + reachTimeout.String())
	}
	return err
}

// storedOnDisk reads back, from the API server's manifest, where the certificates and etcd are.
func storedOnDisk(facts config.Facts) config.Stored {
	cluster := config.ClusterConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: config.V1beta4, Kind: config.ClusterKind}}
	if pod := readManifest(diskView(), facts.Layout, layout.APIServer); pod != nil {
		readBack(&cluster, pod, exists(facts.Layout.Manifest(layout.Etcd)))
	}
	content, _ := config.Marshal(cluster) // a ClusterConfiguration always encodes
	return config.Stored{Cluster: string(content)}
}

func readBack(cluster *config.ClusterConfiguration, apiServer *corev1.Pod, runsEtcd bool) {
	flag := func(name string) string { return flagOf(apiServer, name) }
	if cert := flag("kubelet-client-certificate"); path.IsAbs(cert) {
		cluster.CertificatesDir = path.Dir(cert)
	}
	servers := flag("etcd-servers")
	if onLoopback := strings.Contains(servers, "//127.0.0.1:") || strings.Contains(servers, "//[::1]:"); !runsEtcd && servers != "" &&
		(!onLoopback || !exists(cluster.CertificatesDir+"/etcd/peer.crt")) {
		cluster.Etcd.External = &config.ExternalEtcd{
			Endpoints: strings.Split(servers, ","), CAFile: flag("etcd-cafile"), CertFile: flag("etcd-certfile"), KeyFile: flag("etcd-keyfile"),
		}
	}
}
