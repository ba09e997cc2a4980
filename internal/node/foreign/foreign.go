// Package foreign finds the parts of a node that are another tool's, or that slipway does not understand. It only reads.
package foreign

import (
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// The files by which Kubespray's kubelet is known.
const (
	KubesprayFlags  = "/etc/kubernetes/kubelet.env"
	KubesprayConfig = "/etc/kubernetes/kubelet-config.yaml"
	KubeletUnit     = "/etc/systemd/system/kubelet.service"
)

// KubesprayEtcdCA is how an etcd is known to be Kubespray's.
const KubesprayEtcdCA = "/etc/ssl/etcd/ssl/ca.pem"

// kubesprayProxies has the config of each proxy that Kubespray can give a worker, by its pod's label k8s-app.
var kubesprayProxies = map[string]string{"kube-haproxy": "/etc/haproxy/haproxy.cfg", "kube-nginx": "/etc/nginx/nginx.conf"}

// Find lists a node's parts. What a fleet has placed is the fleet's, and is left out.
func Find(local node.Local) ([]condition.Part, error) {
	l, controlPlane := local.Facts.Layout, local.Endpoint != nil
	placed, err := files.Listed(plan.Disk(), l)
	if err != nil {
		return nil, err
	}
	parts := slices.Concat(findKubelet(local.Facts.Kubelet), StaticPods(l, controlPlane))
	if controlPlane {
		parts = append(parts, Timers("/")...)
	} else if !slices.ContainsFunc(parts, func(p condition.Part) bool { return p.Kind == condition.LocalProxy }) {
		parts = append(parts, findOtherProxy(l, placed)...)
	}
	return slices.DeleteFunc(parts, func(p condition.Part) bool {
		return p.Kind != condition.OtherKubelet && slices.Contains(placed, p.Path)
	}), nil
}

func findKubelet(kubelet config.KubeletFiles) []condition.Part {
	part := condition.Part{Kind: condition.OtherKubelet, Path: kubelet.ConfigFile}
	switch {
	case !kubelet.OtherConfig && !kubelet.OtherFlags:
		return nil
	case kubelet.ConfigFile == KubesprayConfig && host.Exists(KubesprayFlags):
		part.Tool = condition.Kubespray
	case !kubelet.OtherConfig:
		part.Name = "for its flags"
	}
	return []condition.Part{part}
}

// StaticPods lists those that slipway does not write.
func StaticPods(l layout.Layout, controlPlane bool) []condition.Part {
	var own []string
	for _, component := range append(layout.StaticPods(), layout.Balancer) {
		own = append(own, l.Manifest(component))
	}
	var parts []condition.Part
	entries, _ := os.ReadDir(l.ManifestsDir()) // a worker need not have the folder
	for _, entry := range entries {
		file := path.Join(l.ManifestsDir(), entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || slices.Contains(own, file) {
			continue
		}
		if pod := readPod(file); pod != nil {
			parts = append(parts, partOf(pod, file, controlPlane))
		}
	}
	return parts
}

// readPod gives nil for a file that the kubelet does not run either.
func readPod(file string) *corev1.Pod {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil
	}
	pod, err := render.ParseManifest(content)
	if err != nil {
		return nil
	}
	return pod
}

func partOf(pod *corev1.Pod, file string, controlPlane bool) condition.Part {
	part := condition.Part{Kind: condition.OtherPod, Name: pod.Name, Path: file}
	switch {
	case kubesprayProxies[pod.Labels["k8s-app"]] != "":
		part.Kind, part.Tool = condition.LocalProxy, condition.Kubespray
	case controlPlane && pod.Spec.HostNetwork && slices.ContainsFunc(pod.Spec.Containers, mayChangeAddresses):
		part.Kind = condition.AddressPod
	}
	return part
}

func mayChangeAddresses(container corev1.Container) bool {
	rights := container.SecurityContext
	if rights == nil {
		return false
	}
	return rights.Privileged != nil && *rights.Privileged || rights.Capabilities != nil && slices.Contains(rights.Capabilities.Add, "NET_ADMIN")
}

// ProxyConfig is the file that Kubespray's proxy in a manifest reads, or "".
func ProxyConfig(manifest string) string {
	if pod := readPod(manifest); pod != nil {
		return kubesprayProxies[pod.Labels["k8s-app"]]
	}
	return ""
}

// findOtherProxy finds a worker that dials loopback, where something must lead on.
// A static pod of the fleet's is taken to be that.
func findOtherProxy(l layout.Layout, placed []string) []condition.Part {
	client, err := kube.FromFile(l.Kubeconfig(layout.KubeletConf))
	if err != nil { // doctor reports the file
		return nil
	}
	address := strings.TrimPrefix(client.Server(), "https://")
	hasOwnPod := slices.ContainsFunc(placed, func(file string) bool { return path.Dir(file) == l.ManifestsDir() })
	if !IsLoopback(client.Server()) || address == config.BalancerEndpoint || host.Exists(l.Manifest(layout.Balancer)) || hasOwnPod {
		return nil
	}
	return []condition.Part{{Kind: condition.LocalProxy, Name: address}}
}

// IsLoopback reports a URL that leads to the host that dials it.
func IsLoopback(url string) bool {
	name := config.HostOf(url)
	address, _ := netip.ParseAddr(name) // a name gives the zero address
	return name == "localhost" || address.IsLoopback()
}
