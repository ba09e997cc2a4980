package check

import (
	"slipway/internal/config"
	"slipway/internal/finding"
)

const (
	kubeletVersionCheck    = "KubeletVersion"
	kubernetesVersionCheck = "KubernetesVersion"
)

func kubeletPresent(n *subject, facts config.Facts) finding.List {
	if facts.KubeletVersion != "" {
		return nil
	}
	return finding.List{finding.Errorf(kubeletVersionCheck, "no kubelet on the PATH answers 'kubelet --version'").
		Next("%s of the cluster's minor version", n.wording("install the kubelet", "put on the PATH the kubelet.exe"))}
}

// versions applies the skew rules. kubeadm refuses a kubelet newer than the control plane on init, but lets it join.
func versions(spec *config.Spec, newerKubelet finding.Severity) finding.List {
	r, place := spec.Release, spec.Place(config.ClusterKind, "kubernetesVersion")
	found := Unknown(spec)
	if r.ControlPlaneNewerThanKubeadm() && !r.Untested() {
		found = append(found, finding.Warnf(kubernetesVersionCheck, "Kubernetes %s is newer than kubeadm %s, whose defaults are in use", r.Kubernetes(), r.Kubeadm()).
			At(place).Next("unset %s and kubeadmVersion, so that the defaults follow the cluster's version", config.KubeadmVersionEnv))
	}
	install := "install a " + r.Minor() + " kubelet"
	switch {
	case r.KubeletNewerThanControlPlane():
		f := finding.Errorf(kubeletVersionCheck, "the kubelet is %s, a later minor than the control plane's %s", r.Kubelet(), r.Kubernetes()).At(place).Next("%s", install)
		f.Severity = newerKubelet
		found = append(found, f)
	case r.KubeletTooOld():
		found = append(found, finding.Errorf(kubeletVersionCheck, "the kubelet is %s, more than three minors behind the control plane's %s", r.Kubelet(), r.Kubernetes()).
			At(place).Next("%s", install))
	}
	return found
}
