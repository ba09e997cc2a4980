package render

import (
	"fmt"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/release"
)

// ResolvedConf lists the real name servers of a host that runs systemd-resolved.
const ResolvedConf = "/run/systemd/resolve/resolv.conf"

// KubeletConfig is this node's config.yaml: the cluster's document, adapted to the node, then patched.
func KubeletConfig(spec *config.Spec) ([]byte, error) {
	doc := spec.Facts.Inherited.Under(spec.Kubelet).Clone()
	if spec.Layout.Windows() {
		adaptToWindows(spec.Layout, doc)
	} else {
		adaptResolver(spec, doc)
	}
	data, err := config.Marshal(doc)
	if err != nil {
		return nil, err
	}
	if data, err = patch.Apply(spec.Facts.Patches, patch.KubeletConfiguration, data); err != nil {
		return nil, err
	}
	// kubeadm merges the instance config last, so no patch can part the kubelet from the node's criSocket.
	instance := patch.File{Name: patch.KubeletConfiguration + ".yaml", Data: KubeletInstanceConfig(spec)}
	return patch.Apply([]patch.File{instance}, patch.KubeletConfiguration, data)
}

// KubeletInstanceConfig is instance-config.yaml, or nil when the socket goes into the kubelet's flags.
func KubeletInstanceConfig(spec *config.Spec) []byte {
	if !nodeLocalSocket(spec) {
		return nil
	}
	return fmt.Appendf(nil, "containerRuntimeEndpoint: %q\n", spec.Node.CRISocket)
}

func nodeLocalSocket(spec *config.Spec) bool { return spec.Gate(release.NodeLocalCRISocket) }

// adaptResolver keeps pods away from systemd-resolved's stub, which listens on the node's loopback.
func adaptResolver(spec *config.Spec, doc map[string]any) {
	current, set := doc["resolvConf"]
	chosenHere := spec.Source != nil && spec.Source.Kubelet["resolvConf"] == ResolvedConf
	switch {
	case spec.Facts.SystemdResolved && !set:
		doc["resolvConf"] = ResolvedConf
	case !spec.Facts.SystemdResolved && current == ResolvedConf && !chosenHere:
		// kubeadm copies this path from the first node to the whole cluster. Here it does not exist, and no pod would start.
		delete(doc, "resolvConf")
	}
}

func adaptToWindows(node layout.Layout, doc map[string]any) {
	addDrive := func(parent map[string]any, key string) {
		if path, ok := parent[key].(string); ok {
			parent[key] = node.Path(path)
		}
	}
	for _, key := range []string{"staticPodPath", "podLogsDir", "tlsCertFile", "tlsPrivateKeyFile", "volumePluginDir"} {
		addDrive(doc, key)
	}
	authentication, _ := doc["authentication"].(map[string]any)
	x509, _ := authentication["x509"].(map[string]any)
	addDrive(x509, "clientCAFile")

	// Left unset, each of these takes a default that needs Linux.
	doc["resolvConf"] = ""
	doc["cgroupsPerQOS"] = false
	doc["enforceNodeAllocatable"] = []string{}
}
