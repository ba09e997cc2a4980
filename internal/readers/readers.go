// Package readers works out which of a host's files a program reads: those that its flags and mounts name,
// and those that these name in turn, as an admission config leads to a kubeconfig, and that to a key. It does no I/O.
package readers

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/render"
)

// Open is given each path on the host that may be meant. It returns the content to search further,
// which is nil for a file that is missing or that it has been given before.
type Open func(file string) []byte

// Pod visits what a pod's containers read.
func (open Open) Pod(pod *corev1.Pod) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		mounted := func(inside string) string { return render.HostPath(pod, container, inside) }
		flags := render.Flags(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}})
		open.followFlags(flags, mounted)
		for _, mount := range container.VolumeMounts {
			if !slices.ContainsFunc(flags, func(flag config.Arg) bool { return writesTo(flag) && flag.Value == mount.MountPath }) {
				open.follow(mount.MountPath, mounted)
			}
		}
		for _, variable := range container.Env {
			open.follow(variable.Value, mounted)
		}
	}
}

// Flags visits what a program on the host reads through its flags.
func (open Open) Flags(flags []config.Arg) { open.followFlags(flags, onHost) }

// File visits a file on the host, and what it names.
func (open Open) File(file string) { open.follow(file, onHost) }

// Collect lists the existing files that visit reaches.
func Collect(read func(string) ([]byte, error), visit func(Open)) (files []string) {
	visit(func(file string) []byte {
		if slices.Contains(files, file) || Volatile(file) {
			return nil
		}
		content, err := read(file)
		if err == nil {
			files = append(files, file)
		}
		return content
	})
	return files
}

// Below reports whether a path is one of the folders, or in one.
func Below(file string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(file+"/", path.Clean(dir)+"/") })
}

// Volatile reports a path that is of no use after a boot, or on another host.
func Volatile(file string) bool {
	return Below(file, "/proc", "/sys", "/dev", "/run", "/var/run", "/var/log",
		"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/localtime", "/etc/machine-id", "/etc/passwd", "/etc/group")
}

func writesTo(flag config.Arg) bool {
	return slices.Contains([]string{"audit-log-path", "log-file", "log-outputs"}, flag.Name)
}

// resolver gives the host's path for one that a program sees, or "".
type resolver func(inside string) string

func onHost(inside string) string { return inside }

func (open Open) followFlags(flags []config.Arg, resolve resolver) {
	for _, flag := range flags {
		if writesTo(flag) {
			continue
		}
		// A list, or tls-sni-cert-key's CERT,KEY:NAMES.
		for word := range strings.FieldsFuncSeq(flag.Value, func(r rune) bool { return r == ',' || r == ':' }) {
			open.follow(word, resolve)
		}
		open.follow(flag.Value, resolve)
	}
}

func (open Open) follow(inside string, resolve resolver) {
	if !path.IsAbs(inside) {
		return
	}
	file := resolve(path.Clean(inside))
	if file == "" {
		return
	}
	WalkYAML(open(file), func(_, text string) {
		if !path.IsAbs(text) {
			text = path.Join(path.Dir(inside), text)
		}
		open.follow(text, resolve)
	})
}

// WalkYAML visits each text in a mapping, with the nearest key above it. Other content has none.
func WalkYAML(content []byte, visit func(key, text string)) {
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
