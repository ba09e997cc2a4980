//go:build e2e && linux

package differential

import (
	"cmp"
	"fmt"
	"strings"
)

const initAll = "init --config /config.yaml --upload-certs " + noKubelet

// scenario is one input that both tools get.
type scenario struct {
	name string
	// everyVersion also runs it on the releases before the reference.
	everyVersion bool
	// init, cluster and registration are YAML for the InitConfiguration, the ClusterConfiguration
	// and, on one line, the nodeRegistration. more holds further documents.
	init, cluster, registration, more string
	v1beta3                           bool
	// node and pkiDir repeat what the config says, when it is not the default.
	node, pkiDir string
	files        map[string]string
	env          []string
	// steps are the tool's command lines, each with an optional "> FILE", or "rm PATH". The default is initAll.
	steps []string
	// program is the name that slipway runs under, when not its own.
	program     string
	differences []difference
}

func (s scenario) config(version string) string {
	apiVersion, cluster := "v1beta4", s.cluster
	if s.v1beta3 {
		apiVersion = "v1beta3"
	} else if !strings.Contains(cluster, "encryptionAlgorithm") {
		cluster += "\nencryptionAlgorithm: ECDSA-P256" // RSA keys are slow to make
	}
	if !strings.Contains(cluster, "kubernetesVersion") {
		cluster += "\nkubernetesVersion: " + version
	}
	registration := s.registration
	if !strings.Contains(registration, "criSocket") {
		registration = "criSocket: 'unix:///run/containerd/containerd.sock', " + registration
	}
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/%[1]s
kind: InitConfiguration
certificateKey: %q
nodeRegistration: {%s}
%s
---
apiVersion: kubeadm.k8s.io/%[1]s
kind: ClusterConfiguration
%[5]s
%s`, apiVersion, certificateKey, registration, s.init, cluster, s.more)
}

// landmarks are facts that kubeadm's run must show, one of each kind.
func (s scenario) landmarks() []string {
	keys := []string{cmp.Or(s.pkiDir, "/etc/kubernetes/pki") + "/apiserver.key: algorithm"}
	if s.files["/join.yaml"] != "" {
		keys = []string{"/var/lib/kubelet/config.yaml: containerRuntimeEndpoint"}
	}
	if s.steps == nil {
		keys = append(keys,
			"/etc/kubernetes/admin.conf: users[0] user client-certificate-data subject",
			"/etc/kubernetes/manifests/kube-scheduler.yaml: spec containers[0] --leader-elect",
			"/var/lib/kubelet/kubeadm-flags.env: --pod-infra-container-image",
			"configmaps/kube-system/kubelet-config: data kubelet clusterDomain",
			"secrets/kube-system/kubeadm-certs: data ca.crt subject")
	}
	return keys
}
