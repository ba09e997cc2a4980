package node

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// planRendered applies what one of render's functions returns.
func planRendered(ctx context.Context, v plan.View, spec *config.Spec, objects func(*config.Spec) ([]runtime.Object, error)) ([]plan.Change, error) {
	rendered, err := objects(spec)
	if err != nil {
		return nil, err
	}
	return kube.Apply(ctx, v, rendered...)
}

// planStoredConfig uploads the ClusterConfiguration and slipway's own settings.
func planStoredConfig(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	own, err := render.SlipwayConfig(spec)
	if err != nil {
		return nil, err
	}
	offerForInheritance(spec, own)
	return kube.Apply(ctx, v, slices.Concat(render.KubeadmConfig(spec), own)...)
}

func clusterInfoPath() kube.Path {
	return kube.ConfigMaps.In(metav1.NamespacePublic).Named(render.ClusterInfoName)
}

// planClusterInfo publishes the address and the CA that the admin kubeconfig has. It signs them with the tokens
// as the controller manager will, so that a join need not wait the five seconds that that takes to start.
func planClusterInfo(ctx context.Context, v plan.View, spec *config.Spec, adminKubeconfig string, tokens []config.BootstrapToken) ([]plan.Change, error) {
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

// planCoreDNS keeps what operators tune: the number of replicas, and a Corefile that they edited.
func planCoreDNS(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Cluster.DNS.Disabled {
		return nil, nil
	}
	objects, err := render.CoreDNS(spec)
	if err != nil {
		return nil, err
	}
	deployment, err := kube.Read[appsv1.Deployment](ctx, v, kube.Deployments.System().Named(render.CoreDNSName))
	if err != nil {
		return nil, err
	}
	configMap, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.CoreDNSName))
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		switch wanted := object.(type) {
		case *appsv1.Deployment:
			if deployment != nil {
				wanted.Spec.Replicas = deployment.Spec.Replicas
			}
		case *corev1.ConfigMap:
			if configMap != nil && withoutDomain(configMap.Data[render.CoreDNSKey]) != withoutDomain(wanted.Data[render.CoreDNSKey]) {
				wanted.Data = configMap.Data
			}
		}
	}
	return kube.Apply(ctx, v, objects...)
}

// withoutDomain takes the one setting out of a Corefile that comes from the config.
func withoutDomain(corefile string) string {
	return regexp.MustCompile(`(kubernetes|disable success|disable denial) \S+`).ReplaceAllString(corefile, "$1")
}

func planKubeProxy(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Cluster.Proxy.Disabled {
		return nil, nil
	}
	return planRendered(ctx, v, spec, render.KubeProxy)
}

// planControlPlaneMark labels and taints this node.
func planControlPlaneMark(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return editNode(ctx, v, spec, "label and taint it as a control plane", func(node *corev1.Node) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, render.LabelControlPlane, "")
		metav1.SetMetaDataLabel(&node.ObjectMeta, render.LabelExcludeFromLoadBalancers, "")
		for _, taint := range spec.Node.Taints {
			if at := slices.IndexFunc(node.Spec.Taints, func(old corev1.Taint) bool { return old.MatchTaint(&taint) }); at >= 0 {
				node.Spec.Taints[at].Value = taint.Value
			} else {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
		}
	})
}

// planSocketAnnotation records the runtime's socket on the Node, for releases that look for it there.
func planSocketAnnotation(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Gate(release.NodeLocalCRISocket) {
		return nil, nil
	}
	return editNode(ctx, v, spec, "annotate it with the runtime's socket", func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, render.AnnotationCRISocket, spec.Node.CRISocket)
	})
}

// editNode follows a step that waits for the Node, so only a dry run finds none.
func editNode(ctx context.Context, v plan.View, spec *config.Spec, purpose string, edit func(*corev1.Node)) ([]plan.Change, error) {
	path := kube.Nodes.Named(spec.Node.Name)
	node, err := v.Object(ctx, string(path))
	if err == nil && node == nil {
		v.Notef("once the Node %s is registered: %s", spec.Node.Name, purpose)
	}
	if err != nil || node == nil {
		return nil, err
	}
	return kube.Edit(ctx, v, path, edit)
}

func apiTimeout(spec *config.Spec) time.Duration { return spec.Timeouts.KubernetesAPICall.Duration }
