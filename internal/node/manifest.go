package node

import (
	"cmp"
	"context"
	"os"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Manifest returns nil for a manifest that is missing or broken.
func Manifest(v plan.View, l layout.Layout, component string) *corev1.Pod {
	content, err := v.ReadFile(l.Manifest(component))
	if err != nil {
		return nil
	}
	pod, _ := render.ParseManifest(content)
	return pod
}

// Manifests are all the node's static pods, the operator's own too.
func Manifests(read func(string) ([]byte, error), l layout.Layout) []*corev1.Pod {
	var pods []*corev1.Pod
	entries, _ := os.ReadDir(l.ManifestsDir()) // a new host has no such folder
	for _, entry := range entries {
		content, _ := read(path.Join(l.ManifestsDir(), entry.Name()))
		pod, err := render.ParseManifest(content)
		if err == nil && !strings.HasPrefix(entry.Name(), ".") { // the kubelet runs no other
			pods = append(pods, pod)
		}
	}
	return pods
}

// MountedFolder is the host's path behind a volume in a component's manifest, or "".
func MountedFolder(v plan.View, l layout.Layout, component, name string) string {
	if pod := Manifest(v, l, component); pod != nil {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == name && volume.HostPath != nil {
				return volume.HostPath.Path
			}
		}
	}
	return ""
}

// CertificatesDir is the folder that the API server mounts, or else the usual one.
func CertificatesDir(l layout.Layout) string {
	return cmp.Or(MountedFolder(plan.Disk(), l, layout.APIServer, "k8s-certs"), l.PKIDir())
}

// EtcdPrefix is where the API server keeps its keys. An etcd host goes by the config in its record.
func EtcdPrefix(v plan.View, l layout.Layout) string {
	if server := Manifest(v, l, layout.APIServer); server != nil {
		return etcd.PrefixOf(server)
	}
	if record, _ := ReadEtcdHost(l); record != nil { // whoever opens the host reports a damaged record
		file, _ := config.Load(render.KubeadmConfigName, []byte(record.Stored.Cluster))
		if file != nil && file.Cluster != nil {
			prefix, _ := config.ArgValue(file.Cluster.APIServer.ExtraArgs, "etcd-prefix")
			return cmp.Or(prefix, etcd.DefaultPrefix)
		}
	}
	return etcd.DefaultPrefix
}

// EtcdPrefixOf is EtcdPrefix for an etcd host too, which has no API server's manifest to tell.
func EtcdPrefixOf(spec *config.Spec) string {
	if prefix, set := config.ArgValue(spec.Cluster.APIServer.ExtraArgs, "etcd-prefix"); set && spec.EtcdHost {
		return prefix
	}
	return EtcdPrefix(plan.Disk(), spec.Layout)
}

// EtcdStrain warns of an etcd that is nearly full, or on a slow disk.
func EtcdStrain(ctx context.Context, spec *config.Spec, health etcd.Health) finding.List {
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil { // whoever asked for the health has reported it
		return nil
	}
	return client.Strain(ctx, health, EtcdPrefixOf(spec), spec.Program)
}

// EtcdClientOf gives the files with which an API server dials etcd. server may be nil.
func EtcdClientOf(server *corev1.Pod) config.EtcdClientFiles {
	if server == nil {
		return config.EtcdClientFiles{}
	}
	return config.EtcdClientFiles{Cert: render.FlagValue(server, "etcd-certfile"), Key: render.FlagValue(server, "etcd-keyfile")}
}
