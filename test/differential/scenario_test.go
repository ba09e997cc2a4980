//go:build e2e && linux

package differential

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/release"
)

const initAll = "init --config /config.yaml --upload-certs " + noKubelet

// scenario is one input that both tools get.
type scenario struct {
	name string
	// everyVersion also runs it on the releases that get only a few scenarios.
	everyVersion bool
	// needs, if set, picks the releases that accept it.
	needs func(release.Release) bool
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

// settable reports whether a config may turn each of the gates on and off.
func settable(gates ...string) func(release.Release) bool {
	return func(r release.Release) bool {
		return !slices.ContainsFunc(gates, func(name string) bool {
			gate, known := r.FeatureGates()[name]
			return !known || gate.Locked
		})
	}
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
	cluster = strings.ReplaceAll(cluster, "$PREVIOUS", fmt.Sprintf("v1.%d.1", release.MinorsBetween("1.1", version)))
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
	if strings.Contains(s.registration, "name: node-labels") {
		keys = append(keys, "/var/lib/kubelet/kubeadm-flags.env: --node-labels")
	}
	if s.steps == nil {
		keys = append(keys,
			"/etc/kubernetes/admin.conf: users[0] user client-certificate-data subject",
			"/etc/kubernetes/manifests/kube-scheduler.yaml: spec containers[0] --leader-elect",
			"/var/lib/kubelet/kubeadm-flags.env: mode",
			"configmaps/kube-system/kubelet-config: data kubelet clusterDomain",
			"secrets/kube-system/kubeadm-certs: data ca.crt subject")
	}
	return keys
}
