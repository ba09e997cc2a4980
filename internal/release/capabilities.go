package release

import "k8s.io/apimachinery/pkg/util/version"

// sincePatch reports a change that was made in the given minor and patch, or carried back to those listed.
// Every minor after the last one listed has it.
func sincePatch(v *version.Version, firstPatch map[uint]uint) bool {
	var last uint
	for minor := range firstPatch {
		last = max(last, minor)
	}
	patch, listed := firstPatch[v.Minor()]
	return listed && v.Patch() >= patch || since(v, last+1, 0)
}

// EtcdExperimentalFlags reports that etcd's corruption check and progress interval are still --experimental-* flags.
func (r Release) EtcdExperimentalFlags() bool { return r.etcd.Minor() < 6 }

// EtcdSupported is false for an etcd below 3.6 once kubeadm no longer writes its flags.
func (r Release) EtcdSupported() bool { return !r.EtcdExperimentalFlags() || !since(r.kubeadm, 36, 0) }

// PodInfraFlag reports that the kubelet is given --pod-infra-container-image.
func (r Release) PodInfraFlag() bool { return !since(r.kubeadm, 35, 0) && !since(r.kubelet, 35, 0) }

// FlexVolumeMount reports that the controller manager mounts the flex-volume folder.
func (r Release) FlexVolumeMount() bool { return !since(r.kubeadm, 36, 0) }

// KubeletClientBinding reports that the API server's kubelet client certificate has no organization,
// and gets its rights from the ClusterRoleBinding kubeadm:apiserver-kubelet-client.
func (r Release) KubeletClientBinding() bool {
	return sincePatch(r.kubeadm, map[uint]uint{33: 12, 34: 8, 35: 5, 36: 1})
}

// ExtraArgsKeepOrder reports that the user's arguments follow the sorted defaults in the order written.
func (r Release) ExtraArgsKeepOrder() bool {
	return sincePatch(r.kubeadm, map[uint]uint{32: 12, 33: 8, 34: 4, 35: 1})
}

// KubeProxyDefaultMode is what an empty mode is written as.
func (r Release) KubeProxyDefaultMode() string {
	if since(r.kubeadm, 37, 0) {
		return "iptables"
	}
	return ""
}

// IPVSDeprecated reports that kube-proxy's ipvs mode draws a warning.
func (r Release) IPVSDeprecated() bool { return since(r.kubeadm, 37, 0) }

// KubeletFailsOnCgroupV1 is the kubelet's default for failCgroupV1.
func (r Release) KubeletFailsOnCgroupV1() bool { return since(r.kubelet, 35, 0) }

// ChecksRuntimeVersion reports that preflight has the ContainerRuntimeVersion check.
func (r Release) ChecksRuntimeVersion() bool { return since(r.kubeadm, 35, 0) }

// KubeletNeedsRuntimeConfig reports a kubelet that does not start on a runtime without the CRI RuntimeConfig call.
func (r Release) KubeletNeedsRuntimeConfig() bool { return since(r.kubelet, 38, 0) }

// KubeadmReadsV1beta3 reports that kubeadm itself still reads v1beta3 files.
func (r Release) KubeadmReadsV1beta3() bool { return !since(r.kubeadm, 37, 0) }

// EtcdHTTPEndpoints reports that external etcd has the httpEndpoints field.
func (r Release) EtcdHTTPEndpoints() bool { return since(r.kubeadm, 35, 0) }

// KubeProxyPatchTarget reports that kubeproxydaemonset is a patch target.
func (r Release) KubeProxyPatchTarget() bool { return since(r.kubeadm, 37, 0) }

// InitUsesLocalEndpoint reports that init talks to this node's API server and not to controlPlaneEndpoint.
func (r Release) InitUsesLocalEndpoint() bool {
	return sincePatch(r.kubeadm, map[uint]uint{35: 5, 36: 1})
}

// KubeletNewerThanControlPlane reports a kubelet of a later minor than the control plane, which is never supported.
func (r Release) KubeletNewerThanControlPlane() bool {
	return r.kubelet.Minor() > r.controlPlane.Minor()
}

// KubeletTooOld reports a kubelet more than three minors behind the control plane.
func (r Release) KubeletTooOld() bool { return KubeletFallsBehind(r.Kubelet(), r.Kubernetes()) }

// ControlPlaneNewerThanKubeadm reports a control plane of a later minor than the kubeadm release.
func (r Release) ControlPlaneNewerThanKubeadm() bool {
	return r.controlPlane.Minor() > r.kubeadm.Minor()
}

// ControlPlaneTooOldForKubeadm reports a control plane more than one minor behind the kubeadm release.
func (r Release) ControlPlaneTooOldForKubeadm() bool {
	return r.controlPlane.Minor()+1 < r.kubeadm.Minor()
}

// KubeletCrashLoopBackOff reports that the kubelet config which kubeadm writes has the crashLoopBackOff key.
func (r Release) KubeletCrashLoopBackOff() bool { return since(r.kubeadm, 32, 0) }

// ECDSAP384 reports that kubeadm knows the ECDSA-P384 key algorithm.
func (r Release) ECDSAP384() bool { return since(r.kubeadm, 34, 0) }

// PlanEtcdUpgradeOption reports that kubeadm's upgrade plan has the etcdUpgrade option.
func (r Release) PlanEtcdUpgradeOption() bool { return since(r.kubeadm, 33, 0) }

// ServerFilesStrict reports an API server that exits on an unknown field in its admission, egress and tracing configs.
func (r Release) ServerFilesStrict() bool { return since(r.controlPlane, 32, 0) }

// ServerReads is false for a version of a config file's kind that is newer than the API server.
func (r Release) ServerReads(apiVersion, kind string) bool {
	firstWithV1 := map[string]uint{"AuthorizationConfiguration": 32, "AuthenticationConfiguration": 34, "TracingConfiguration": 34}
	return apiVersion != "v1" || since(r.controlPlane, firstWithV1[kind], 0)
}
