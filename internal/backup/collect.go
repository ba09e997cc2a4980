package backup

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/readers"
	"slipway/internal/render"
	"slipway/internal/userfile"
)

const (
	incompleteFinding = "BackupIncomplete"
	// largestFile is the most that a flag's file may have, so a backup holds every file that apply accepts.
	largestFile = userfile.MaxListSize
)

// Shared reports a path at which the host's packages keep files too, so that a restore only fills a gap there.
func Shared(file string) bool {
	return readers.Below(file, "/usr", "/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates")
}

// collector gathers files from the host whose root folder is root.
type collector struct {
	root     string
	files    Files
	findings finding.List
}

// Collect reads a control plane's keys, kubeconfigs, static pods and kubelet settings, and the files that those refer to.
// root is "/" but in tests, and more are further files to take. The findings may be warnings only.
func Collect(root string, l layout.Layout, certificatesDir string, more ...string) (Files, finding.List) {
	c := &collector{root: root, files: Files{}}
	open := readers.Open(c.open)
	c.addTree(certificatesDir)
	for _, k := range pki.Kubeconfigs() {
		open.File(l.Kubeconfig(k.File))
	}
	c.add(l.KubeletInstanceConfig())
	open.File(l.KubeletConfig())
	c.add(l.KubeletFlags())
	open.Flags(render.ParseKubeletFlags(c.files[l.KubeletFlags()].Content))

	entries, _ := os.ReadDir(filepath.Join(root, l.ManifestsDir())) // the caller misses the API server's manifest
	for _, entry := range entries {
		c.addPod(l, l.ManifestsDir()+"/"+entry.Name())
	}
	for _, file := range more {
		c.open(file)
	}
	return c.files, c.findings
}

// addPod leaves out a stray copy of a component's manifest: restored beside the real one, it might be the one that runs.
func (c *collector) addPod(l layout.Layout, manifest string) {
	if strings.HasPrefix(path.Base(manifest), ".") || !c.add(manifest) {
		return
	}
	pod, err := render.ParseManifest(c.files[manifest].Content)
	if err != nil {
		return
	}
	if own := l.Manifest(pod.Name); own != manifest && slices.Contains(layout.StaticPods(), pod.Name) {
		delete(c.files, manifest)
		c.findings = append(c.findings, finding.Warnf("DuplicateManifest", "%s is left out, since the manifest of %s is %s", manifest, pod.Name, own).
			Next("move it out of %s; the kubelet loads every file there whose name does not start with a dot", l.ManifestsDir()))
		return
	}
	readers.Open(c.open).Pod(pod)
	if file := render.FlagValue(pod, "encryption-provider-config"); file != "" {
		c.warnOfKMS(render.HostPath(pod, render.MainContainer(pod), file))
	}
}

func (c *collector) open(file string) []byte {
	if readers.Volatile(file) || !c.add(file) {
		return nil
	}
	return c.files[file].Content
}

func (c *collector) warnOfKMS(file string) {
	if encryption.UsesKMS(c.files[file].Content) {
		c.findings = append(c.findings, finding.Warnf(incompleteFinding, "%s uses a KMS plugin, whose keys no backup holds", file).
			Next("see that the plugin and its keys will be there for a restore; without them Secrets cannot be read"))
	}
}

// addTree follows links to folders too, as far as any PKI folder nests.
func (c *collector) addTree(dir string) {
	const deepest = 4
	var walk func(dir string, depth int)
	walk = func(dir string, depth int) {
		entries, err := os.ReadDir(filepath.Join(c.root, dir))
		if err != nil {
			c.unreadable(dir, err)
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			if info, err := os.Stat(filepath.Join(c.root, name)); err == nil && info.IsDir() && depth < deepest {
				walk(name, depth+1)
			} else {
				c.add(name)
			}
		}
	}
	walk(dir, 0)
}

// add reports whether it took a file that it did not have. A link counts as what it leads to.
func (c *collector) add(name string) bool {
	onDisk := filepath.Join(c.root, name)
	info, err := os.Stat(onDisk)
	if _, held := c.files[name]; held || err != nil || !info.Mode().IsRegular() {
		if errors.Is(err, fs.ErrPermission) {
			c.unreadable(name, err)
		}
		return false
	}
	if info.Size() > largestFile {
		c.findings = append(c.findings, finding.Warnf(incompleteFinding, "%s is left out, since it is larger than %d MiB", name, largestFile>>20).
			Next("if a control plane needs it, keep a copy, and put it in place before a restore"))
		return false
	}
	content, readErr := os.ReadFile(onDisk)
	folder, folderErr := os.Stat(filepath.Dir(onDisk))
	if err := errors.Join(readErr, folderErr); err != nil {
		c.unreadable(name, err)
		return false
	}
	file := File{Mode: info.Mode().Perm(), FolderMode: folder.Mode().Perm(), Content: content}
	file.UID, file.GID = host.OwnerOf(info)
	c.files[name] = file
	return true
}

func (c *collector) unreadable(name string, err error) {
	c.findings = append(c.findings, finding.Errorf(incompleteFinding, "cannot read %s, which a restore would need", name).Quoting(err.Error()).
		Next("mend it, and run the same command again"))
}

// Missing names what no restore could do without, while there is still time to mend it.
func Missing(spec *config.Spec, files Files) (found finding.List) {
	l := spec.Layout
	var needed []string
	if file := spec.KubeletConfigFile(); file != "" {
		needed = append(needed, file)
	}
	for _, component := range spec.Components() {
		needed = append(needed, l.Manifest(component))
	}
	for _, k := range pki.Kubeconfigs() {
		if k.File != layout.SuperAdminConf {
			needed = append(needed, l.Kubeconfig(k.File))
		}
	}
	for _, file := range pki.SharedFiles(withOwnEtcdClient(spec, files)) {
		if !file.Optional && file.Path != "" {
			needed = append(needed, file.Path)
		}
	}
	if spec.HostedEtcd() { // a restored control plane signs its own member's certificates
		ca, _ := pki.CertificateNamed(pki.EtcdCA)
		needed = append(needed, ca.KeyPath(spec.Cluster.CertificatesDir))
	}
	for _, path := range needed {
		if _, held := files[path]; !held {
			found = append(found, finding.Errorf("BackupIncomplete", "there is no %s, which a restore would need", path).
				Next("put it back, or take the backup on another control plane"))
		}
	}
	return found
}

// withOwnEtcdClient names the files with which the backup's API server dials an external etcd. They may be named after its node.
func withOwnEtcdClient(spec *config.Spec, files Files) *config.Spec {
	server, err := render.ParseManifest(files[spec.Layout.Manifest(layout.APIServer)].Content)
	if err != nil || !spec.ExternalEtcd() {
		return spec
	}
	own, external := *spec, *spec.Cluster.Etcd.External
	external.CertFile = render.HostPath(server, render.MainContainer(server), render.FlagValue(server, "etcd-certfile"))
	external.KeyFile = render.HostPath(server, render.MainContainer(server), render.FlagValue(server, "etcd-keyfile"))
	own.Cluster.Etcd.External = &external
	return &own
}
