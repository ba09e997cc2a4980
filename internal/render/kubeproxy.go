package render

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/patch"
)

const kubeProxyDir = "/var/lib/kube-proxy"

// The server's line is left unquoted because well-known recipes replace it with sed.
// It is built from a validated host and port.
const kubeProxyKubeconfig = `apiVersion: v1
kind: Config
clusters:
- cluster:
    certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    server: %s
  name: default
contexts:
- context:
    cluster: default
    namespace: default
    user: default
  name: default
current-context: default
users:
- name: default
  user:
    tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token`

// KubeProxy is the kube-proxy addon, patched where the release has a target for it.
func KubeProxy(spec *config.Spec) ([]runtime.Object, error) {
	data, err := config.Marshal(spec.KubeProxy)
	if err != nil {
		return nil, err
	}
	stored := configMap(KubeProxyName, map[string]string{
		KubeProxyConfigKey: strings.TrimSuffix(string(data), "\n"),
		"kubeconfig.conf":  fmt.Sprintf(kubeProxyKubeconfig, spec.ControlPlaneURL()),
	})
	stored.Labels = map[string]string{"app": KubeProxyName}
	if !spec.KubeProxyProvided {
		markGenerated(stored)
	}
	daemonSet := kubeProxyDaemonSet(spec)
	if spec.Release.KubeProxyPatchTarget() {
		if daemonSet, err = patched(spec, patch.KubeProxyDaemonSet, daemonSet); err != nil {
			return nil, err
		}
	}
	return append(readable(stored, KubeProxyName, group(groupBootstrappers)),
		serviceAccount(KubeProxyName),
		clusterRoleBinding("kubeadm:node-proxier", "system:node-proxier", serviceAccountSubject(KubeProxyName)),
		daemonSet,
	), nil
}

func kubeProxyDaemonSet(spec *config.Spec) *appsv1.DaemonSet {
	const lock, modules = "/run/xtables.lock", "/lib/modules"
	nodeName := corev1.EnvVar{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"},
	}}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name:            KubeProxyName,
			Image:           spec.Image(config.KubeProxyImage),
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command: []string{
				"/usr/local/bin/kube-proxy", "--config=" + kubeProxyDir + "/" + KubeProxyConfigKey, "--hostname-override=$(NODE_NAME)",
			},
			Env:             append([]corev1.EnvVar{nodeName}, mergeEnv(spec.Facts.ProxyEnv)...),
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: KubeProxyName, MountPath: kubeProxyDir},
				{Name: "xtables-lock", MountPath: lock},
				{Name: "lib-modules", MountPath: modules, ReadOnly: true},
			},
		}},
		HostNetwork:        true,
		NodeSelector:       linuxOnly(),
		PriorityClassName:  nodeCritical,
		ServiceAccountName: KubeProxyName,
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Volumes: []corev1.Volume{
			{Name: KubeProxyName, VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: KubeProxyName}},
			}},
			{Name: "xtables-lock", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: lock, Type: new(corev1.HostPathFileOrCreate)},
			}},
			{Name: "lib-modules", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: modules}}},
		},
	}
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: inSystem(KubeProxyName, appLabel(KubeProxyName)),
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: appLabel(KubeProxyName)},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType},
			Template:       corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabel(KubeProxyName)}, Spec: pod},
		},
	}
}
