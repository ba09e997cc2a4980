package backup

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/render"
)

const (
	incompleteFinding = "BackupIncomplete"
	// largestFile bounds what is held in memory. Keys and settings are a thousandth of it.
	largestFile = 8 << 20
)

func below(file string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(file+"/", path.Clean(dir)+"/") })
}

// volatile reports a path that is of no use after a boot, or on another host.
func volatile(file string) bool {
	return below(file, "/proc", "/sys", "/dev", "/run", "/var/run", "/var/log",
		"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/localtime", "/etc/machine-id", "/etc/passwd", "/etc/group")
}

// Shared reports a path at which the host's packages keep files too, so that a restore only fills a gap there.
func Shared(file string) bool {
	return below(file, "/usr", "/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates")
}

// collector gathers files from the host whose root folder is root.
type collector struct {
	root     string
	files    Files
	findings finding.List
}

// Collect reads a control plane's keys, kubeconfigs, static pods and kubelet settings, and the files that those refer to.
// root is "/" but in tests. The findings may be warnings only.
func Collect(root string, l layout.Layout, certificatesDir string) (Files, finding.List) {
	c := &collector{root: root, files: Files{}}
	c.addTree(certificatesDir)
	for _, k := range pki.Kubeconfigs() {
		c.follow(l.Kubeconfig(k.File), onHost)
	}
	c.add(l.KubeletInstanceConfig())
	c.follow(l.KubeletConfig(), onHost)
	c.add(l.KubeletFlags())
	c.followFlags(render.ParseKubeletFlags(c.files[l.KubeletFlags()].Content), onHost)

	entries, _ := os.ReadDir(filepath.Join(root, l.ManifestsDir())) // the caller misses the API server's manifest
	for _, entry := range entries {
		c.addPod(l, l.ManifestsDir()+"/"+entry.Name())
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
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		mounted := func(inside string) string { return render.HostPath(pod, container, inside) }
		flags := render.Flags(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}})
		c.followFlags(flags, mounted)
		for _, mount := range container.VolumeMounts {
			if !slices.ContainsFunc(flags, func(flag config.Arg) bool { return writesTo(flag) && flag.Value == mount.MountPath }) {
				c.follow(mount.MountPath, mounted)
			}
		}
		for _, variable := range container.Env {
			c.follow(variable.Value, mounted)
		}
	}
}

func writesTo(flag config.Arg) bool {
	return slices.Contains([]string{"audit-log-path", "log-file", "log-outputs"}, flag.Name)
}

// resolver gives the host's path for one that a program sees, or "".
type resolver func(inside string) string

func onHost(inside string) string { return inside }

func (c *collector) followFlags(flags []config.Arg, resolve resolver) {
	for _, flag := range flags {
		if writesTo(flag) {
			continue
		}
		// A list, or tls-sni-cert-key's CERT,KEY:NAMES.
		for word := range strings.FieldsFuncSeq(flag.Value, func(r rune) bool { return r == ',' || r == ':' }) {
			c.follow(word, resolve)
		}
		c.follow(flag.Value, resolve)
		if flag.Name == "encryption-provider-config" {
			c.warnOfKMS(resolve(path.Clean(flag.Value)))
		}
	}
}

// follow adds a file and, if it is YAML or JSON, those that it names: an admission config leads to a kubeconfig, and that to a key.
func (c *collector) follow(inside string, resolve resolver) {
	if !path.IsAbs(inside) {
		return
	}
	file := resolve(path.Clean(inside))
	if file == "" || volatile(file) || !c.add(file) {
		return
	}
	walkYAML(c.files[file].Content, func(_, text string) {
		if !path.IsAbs(text) {
			text = path.Join(path.Dir(inside), text)
		}
		c.follow(text, resolve)
	})
}

func (c *collector) warnOfKMS(file string) {
	usesKMS := false
	walkYAML(c.files[file].Content, func(key, _ string) { usesKMS = usesKMS || key == "endpoint" })
	if usesKMS {
		c.findings = append(c.findings, finding.Warnf(incompleteFinding, "%s uses a KMS plugin, whose keys no backup holds", file).
			Next("see that the plugin and its keys will be there for a restore; without them Secrets cannot be read"))
	}
}

// walkYAML visits each text in a mapping, with the nearest key above it. Other content has none.
func walkYAML(content []byte, visit func(key, text string)) {
	var walk func(key string, value any)
	walk = func(key string, value any) {
		switch value := value.(type) {
		case string:
			visit(key, value)
		case []any:
			for _, item := range value {
				walk(key, item)
			}
		case map[string]any:
			for key, item := range value {
				walk(key, item)
			}
		}
	}
	var document map[string]any
	if yaml.Unmarshal(content, &document) == nil {
		walk("", document)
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
	file.UID, file.GID = ownerOf(info)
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
	needed := []string{l.KubeletConfig()}
	for _, component := range spec.Components() {
		needed = append(needed, l.Manifest(component))
	}
	for _, k := range pki.Kubeconfigs() {
		if k.File != layout.SuperAdminConf {
			needed = append(needed, l.Kubeconfig(k.File))
		}
	}
	for _, file := range pki.SharedFiles(spec) {
		if !file.Optional && file.Path != "" {
			needed = append(needed, file.Path)
		}
	}
	for _, path := range needed {
		if _, held := files[path]; !held {
			found = append(found, finding.Errorf("BackupIncomplete", "there is no %s, which a restore would need", path).
				Next("put it back, or take the backup on another control plane"))
		}
	}
	return found
}
