package check

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/render"
)

// pathCheck spells a check's name as kubeadm does, such as FileAvailable--etc-kubernetes-kubelet.conf.
func pathCheck(kind, path string) string { return kind + "-" + strings.ReplaceAll(path, "/", "-") }

func (n *subject) alreadyANode() string {
	return "this host is, or was, a node; to wipe that node and start again, run '" + n.program + " reset'"
}

func (m *machine) fileAvailable(n *subject, path string) finding.List {
	if path == "" || !m.exists(path) || n.wrote(path) {
		return nil
	}
	return finding.List{finding.Errorf(pathCheck("FileAvailable", path), "%s already exists", path).Next("%s", n.alreadyANode())}
}

func (m *machine) etcdDirAvailable(n *subject, dir string) finding.List {
	name := pathCheck("DirAvailable", dir)
	entries, err := m.readDir(dir)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return finding.List{finding.Errorf(name, "etcd's data folder %s cannot be read", dir).Quoting(err.Error()).
			Next("make it a folder that root can read, or set etcd.local.dataDir to another")}
	case len(entries) > 0 && !n.wrote(n.layout.Manifest(layout.Etcd)):
		return finding.List{finding.Errorf(name, "etcd's data folder %s is not empty: it holds %s", dir, entries[0].Name()).
			Next("it may be a cluster's only copy of its data: move it away, or set etcd.local.dataDir to an empty folder")}
	}
	return nil
}

// manifests reads every file that the kubelet would load as a pod, by path.
func (m *machine) manifests(n *subject) map[string]*corev1.Pod {
	pods := map[string]*corev1.Pod{}
	entries, _ := m.readDir(n.layout.ManifestsDir())
	for _, entry := range entries {
		path := n.layout.ManifestsDir() + "/" + entry.Name()
		if pod, err := render.ParseManifest([]byte(m.text(path))); err == nil && !strings.HasPrefix(entry.Name(), ".") {
			pods[path] = pod
		}
	}
	return pods
}

// SecondManifests finds the control plane's pods that two files describe.
func SecondManifests(l layout.Layout) finding.List {
	return thisMachine().secondManifests(&subject{layout: l}, nil).With(finding.Error)
}

// secondManifests finds pods that two files describe, counting the components whose files are yet to be written.
func (m *machine) secondManifests(n *subject, planned []string) finding.List {
	files := map[string][]string{}
	for _, component := range planned {
		files[metav1.NamespaceSystem+"/"+component] = []string{n.layout.Manifest(component)}
	}
	pods := m.manifests(n)
	for _, path := range slices.Sorted(maps.Keys(pods)) {
		pod := cmp.Or(pods[path].Namespace, metav1.NamespaceDefault) + "/" + pods[path].Name
		if !slices.Contains(files[pod], path) {
			files[pod] = append(files[pod], path)
		}
	}
	var found finding.List
	for _, pod := range slices.Sorted(maps.Keys(files)) {
		if len(files[pod]) < 2 {
			continue
		}
		f := finding.Errorf("DuplicateManifest", "the pod %s has more than one manifest, and the kubelet may run either: %s", pod, strings.Join(files[pod], ", ")).
			Next("move the copy out of %s; the kubelet loads every file there whose name does not start with a dot", n.layout.ManifestsDir())
		if !slices.Contains(layout.StaticPods(), strings.TrimPrefix(pod, metav1.NamespaceSystem+"/")) {
			f.Severity = finding.Warning
		}
		found = append(found, f)
	}
	return found
}

// etcdDataDir is where the node's etcd keeps its data, or "" when it runs none.
func (m *machine) etcdDataDir(n *subject) string {
	pod, runs := m.manifests(n)[n.layout.Manifest(layout.Etcd)]
	if !runs {
		return ""
	}
	dir, _ := render.Flag(pod, "data-dir")
	return dir
}

// kubeletServer is the host of the API server that the kubelet talks to, or "".
func (m *machine) kubeletServer(n *subject) string {
	kubeconfig, err := clientcmd.Load([]byte(m.text(n.layout.Kubeconfig(layout.KubeletConf))))
	if err != nil {
		return ""
	}
	if cluster, _, err := pki.Current(kubeconfig); err == nil {
		if server, err := url.Parse(cluster.Server); err == nil {
			return server.Hostname()
		}
	}
	return ""
}
