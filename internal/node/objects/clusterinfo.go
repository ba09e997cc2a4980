package objects

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// ClusterInfoPath is the ConfigMap in which a joining node finds the cluster.
func ClusterInfoPath() kube.Path {
	return kube.ConfigMaps.In(metav1.NamespacePublic).Named(render.ClusterInfoName)
}

// PlanClusterInfo publishes the address and the CA that the admin kubeconfig has. It signs them with the tokens
// as the controller manager will, so that a join need not wait the five seconds that that takes to start.
func PlanClusterInfo(ctx context.Context, v plan.View, spec *config.Spec, adminKubeconfig string, tokens []config.BootstrapToken) ([]plan.Change, error) {
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(adminKubeconfig)
	if err != nil {
		return nil, err
	}
	if kubeconfig == nil {
		return nil, finding.Errorf("", "cluster-info takes its address and CA from %s, which does not exist", adminKubeconfig).
			Next("make it with `%s init phase kubeconfig admin`", spec.Program)
	}
	if err := clientcmdapi.FlattenConfig(kubeconfig); err != nil {
		return nil, err
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, err
	}
	// A single phase may run without the config that names the endpoint.
	published := *spec
	published.Cluster.ControlPlaneEndpoint = strings.TrimPrefix(cluster.Server, "https://")
	objects, err := render.ClusterInfo(&published, cluster.CertificateAuthorityData)
	if err != nil {
		return nil, err
	}
	info := objects[0].(*corev1.ConfigMap).Data
	for _, token := range tokens {
		if !slices.Contains(token.Usages, "signing") || token.Expires != nil && token.Expires.Time.Before(time.Now()) {
			continue
		}
		id, secret, _ := strings.Cut(token.Token, ".")
		if info[bootstrapapi.JWSSignatureKeyPrefix+id], err = jws.ComputeDetachedSignature(info[render.ClusterInfoKey], id, secret); err != nil {
			return nil, err
		}
	}
	return kube.Apply(ctx, v, objects...)
}

// PlanAnnounce replaces an outdated address in cluster-info.
func PlanAnnounce(ctx context.Context, v plan.View, wanted string, outdated func(server string) bool) ([]plan.Change, error) {
	return kube.Edit(ctx, v, ClusterInfoPath(), func(info *corev1.ConfigMap) {
		kubeconfig, err := clientcmd.Load([]byte(info.Data[render.ClusterInfoKey]))
		if err != nil { // it was of no use to a joining node before, either
			return
		}
		for _, cluster := range kubeconfig.Clusters {
			if outdated(cluster.Server) {
				info.Data[render.ClusterInfoKey] = WithServer(info.Data[render.ClusterInfoKey], cluster.Server, wanted)
				// A joining node waits for a missing signature, but gives up at a wrong one.
				maps.DeleteFunc(info.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
			}
		}
	})
}

// WithServer edits a kubeconfig as text, which leaves the rest as its author wrote it.
func WithServer(kubeconfig, from, to string) string { return strings.ReplaceAll(kubeconfig, from, to) }

// EditClusterInfoCA changes the CAs that joining nodes find. One that cannot be read was of no use to them before, either.
func EditClusterInfoCA(info *corev1.ConfigMap, edit func(bundle []byte) []byte) {
	if kubeconfig, err := clientcmd.Load([]byte(info.Data[render.ClusterInfoKey])); err == nil && len(kubeconfig.Clusters) > 0 {
		for _, cluster := range kubeconfig.Clusters {
			cluster.CertificateAuthorityData = edit(cluster.CertificateAuthorityData)
		}
		if content, err := clientcmd.Write(*kubeconfig); err == nil {
			info.Data[render.ClusterInfoKey] = string(content)
		}
	}
}
