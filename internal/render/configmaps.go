package render

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
)

// KubeadmConfig is the stored ClusterConfiguration, and the right of nodes to read it.
func KubeadmConfig(spec *config.Spec) []runtime.Object {
	stored := configMap(KubeadmConfigName, map[string]string{KubeadmConfigKey: string(spec.StoredCluster())})
	return readable(stored, "kubeadm:nodes-kubeadm-config", group(groupBootstrappers), group(groupNodes))
}

// KubeletConfigMap is the kubelet config that all nodes share, and their right to read it.
// It holds no patch and nothing local to this node.
func KubeletConfigMap(spec *config.Spec) ([]runtime.Object, error) {
	data, err := config.Marshal(spec.Kubelet)
	if err != nil {
		return nil, err
	}
	stored := configMap(KubeletConfigName, map[string]string{KubeletConfigKey: string(data)})
	if !spec.KubeletProvided {
		markGenerated(stored)
	}
	return readable(stored, "kubeadm:kubelet-config", group(groupNodes), group(groupBootstrappers)), nil
}

// SlipwayConfig is slipway's own settings, apart from all that kubeadm reads, and the right of nodes to read them.
func SlipwayConfig(spec *config.Spec) ([]runtime.Object, error) {
	data, err := config.Marshal(&spec.Settings)
	if err != nil {
		return nil, err
	}
	stored := configMap(SlipwayConfigName, map[string]string{SlipwayConfigKey: string(data)})
	return readable(stored, "slipway:nodes-slipway-config", group(groupBootstrappers), group(groupNodes)), nil
}

// ClusterInfo is the public ConfigMap through which a joining node finds the cluster's CA.
// The controller manager adds the tokens' signatures to it.
func ClusterInfo(spec *config.Spec, caPEM []byte) ([]runtime.Object, error) {
	data, err := yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config",
		Clusters: []clientcmdv1.NamedCluster{{
			Cluster: clientcmdv1.Cluster{Server: spec.ControlPlaneURL(), CertificateAuthorityData: caPEM},
		}},
	})
	if err != nil {
		return nil, err
	}
	info := configMap(ClusterInfoName, map[string]string{ClusterInfoKey: string(data)})
	info.Namespace = metav1.NamespacePublic
	return readable(info, "kubeadm:bootstrap-signer-clusterinfo", user("system:anonymous")), nil
}

func configMap(name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: coreKind("ConfigMap"), ObjectMeta: inSystem(name, nil), Data: data}
}

func readable(configMap *corev1.ConfigMap, role string, subjects ...rbacv1.Subject) []runtime.Object {
	return append([]runtime.Object{configMap}, readers(role, configMap.Namespace, "configmaps", configMap.Name, subjects...)...)
}

func serviceAccount(name string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{TypeMeta: coreKind("ServiceAccount"), ObjectMeta: inSystem(name, nil)}
}

func coreKind(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func inSystem(name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: labels}
}

// ConfigHash is the value of AnnotationConfigHash. While it matches a ConfigMap's data,
// kubeadm takes the config in it as generated, not written by a user.
func ConfigHash(data map[string]string) string {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(data)) {
		text = append(text, data[key]...)
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}

func markGenerated(configMap *corev1.ConfigMap) {
	configMap.Annotations = map[string]string{AnnotationConfigHash: ConfigHash(configMap.Data)}
}
