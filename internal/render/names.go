// Package render turns a resolved Spec into what kubeadm would write for it: static pods,
// the kubelet's files and API objects. It does no I/O.
package render

import "slipway/internal/config"

// Keys of labels, taints and annotations that kubeadm and other tools read.
const (
	// LabelControlPlane is also the key of the control plane's taint.
	LabelControlPlane             = config.ControlPlaneTaint
	LabelExcludeFromLoadBalancers = "node.kubernetes.io/exclude-from-external-load-balancers"

	AnnotationCRISocket      = "kubeadm.alpha.kubernetes.io/cri-socket"
	AnnotationEtcdClientURLs = "kubeadm.kubernetes.io/etcd.advertise-client-urls"
	AnnotationAPIEndpoint    = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	AnnotationConfigHash     = "kubeadm.kubernetes.io/component-config.hash"
)

// Names of objects, each followed by the key of its data. All but cluster-info are in kube-system.
const (
	KubeadmConfigName  = "kubeadm-config"
	KubeadmConfigKey   = "ClusterConfiguration"
	KubeletConfigName  = "kubelet-config"
	KubeletConfigKey   = "kubelet"
	KubeProxyName      = "kube-proxy"
	KubeProxyConfigKey = "config.conf"
	SlipwayConfigName  = "slipway-config"
	SlipwayConfigKey   = "Settings"
	CoreDNSName        = "coredns"
	CoreDNSKey         = "Corefile"
	ClusterInfoName    = "cluster-info"
	ClusterInfoKey     = "kubeconfig"
	UploadedCertsName  = "kubeadm-certs"
)

const (
	groupNodes         = "system:nodes"
	groupBootstrappers = config.DefaultTokenGroup
	groupClusterAdmins = "kubeadm:cluster-admins"
)
