package check

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// pathUse is what a component does with the path in a flag.
type pathUse int

const (
	noPath pathUse = iota
	// needed files stop the component when they are missing.
	needed
	// optional files are read only in some setups.
	optional
	// log files are written, and without a volume are lost with the container.
	log
	// data folders are written, and hold the cluster's state.
	data
)

func useOf(flag string) pathUse {
	switch flag {
	case "audit-log-path":
		return log
	case "data-dir", "wal-dir":
		return data
	case "cloud-config":
		return optional
	case "runtime-config":
		return noPath
	case "config", "etcd-cafile", "etcd-certfile", "etcd-keyfile", "kubelet-certificate-authority", "kubelet-client-certificate",
		"kubelet-client-key", "tls-sni-cert-key", "allow-metric-labels-manifest", "service-account-signing-endpoint",
		"pv-recycler-pod-template-filepath-nfs", "pv-recycler-pod-template-filepath-hostpath", "discovery-cacert", "discovery-cert", "discovery-key":
		return needed
	}
	if strings.HasSuffix(flag, "-file") || strings.HasSuffix(flag, "-config") || strings.HasSuffix(flag, "kubeconfig") {
		return needed
	}
	return noPath
}

// pathsIn lists the paths in a flag's value. A container starts in the root folder.
func pathsIn(flag config.Arg) []string {
	values := []string{flag.Value}
	if flag.Name == "tls-sni-cert-key" {
		pair, _, _ := strings.Cut(flag.Value, ":")
		values = strings.Split(pair, ",")
	}
	var paths []string
	for _, value := range values {
		// "-" is standard output, "@" starts an abstract socket, and every container has a /dev and a /proc.
		file := path.Join("/", strings.TrimSpace(value))
		if value != "" && value != "-" && value[0] != '@' && !strings.Contains(value, "$(") && !within(file, "/dev") && !within(file, "/proc") {
			paths = append(paths, file)
		}
	}
	return paths
}

func within(file, dir string) bool {
	return strings.HasPrefix(file+"/", strings.TrimSuffix(path.Join("/", dir), "/")+"/")
}

func (p inspectedPod) volume(name string) (corev1.Volume, bool) {
	i := slices.IndexFunc(p.volumes, func(v corev1.Volume) bool { return v.Name == name })
	if i < 0 {
		return corev1.Volume{}, false
	}
	return p.volumes[i], true
}

// mountOf returns the innermost mount that holds a file.
func (p inspectedPod) mountOf(file string) (innermost corev1.VolumeMount, found bool) {
	for _, mount := range p.container.VolumeMounts {
		if _, backed := p.volume(mount.Name); backed && within(file, mount.MountPath) && len(mount.MountPath) > len(innermost.MountPath) {
			innermost, found = mount, true
		}
	}
	return innermost, found
}

func (p inspectedPod) mounts(r release.Release) finding.List {
	var found finding.List
	for _, flag := range p.flags {
		use := useOf(strings.ReplaceAll(flag.Name, "_", "-"))
		if use == noPath || r.Supports(p.component, release.Flag, flag.Name).Lacks {
			continue
		}
		for _, file := range pathsIn(flag.Arg) {
			switch mount, mounted := p.mountOf(file); {
			case !mounted:
				found = append(found, p.unmounted(flag, file, use))
			case mount.ReadOnly && (use == log || use == data):
				found = append(found, finding.Errorf(config.Invalid, "%s must write %s (--%s), but the volume %s is read-only", p.component, file, flag.Name, mount.Name).
					At(flag.place).Next("give that path a volume with readOnly: false"))
			}
		}
	}
	return found
}

func (p inspectedPod) unmounted(flag setting, file string, use pathUse) finding.Finding {
	f := finding.Errorf(config.Invalid, "%s's --%s names %s, which no volume mounts in its pod", p.component, flag.Name, file).At(flag.place)
	if use == log || use == data {
		f.Summary += ", so what is written there is lost at each restart"
	}
	if use == log || use == optional || p.foreign { // another image may hold the file
		f.Severity = finding.Warning
	}
	for _, mount := range p.container.VolumeMounts {
		if volume, _ := p.volume(mount.Name); volume.HostPath != nil && within(file, volume.HostPath.Path) {
			inPod := path.Join(mount.MountPath, strings.TrimPrefix(file, path.Clean(volume.HostPath.Path)))
			return f.Next("that is the host's path; inside the pod the volume %s puts it at %s", mount.Name, inPod)
		}
	}
	if p.component == layout.Etcd {
		if flag.Name == "data-dir" {
			return f.Next("set etcd.local.dataDir instead, which is mounted")
		}
		return f.Next("add a volume and its mount with a patch of etcd")
	}
	_, field := extraArgs(&config.ClusterConfiguration{}, p.component)
	// A whole folder of the host's, such as /etc/kubernetes, would show the pod more than it needs, but a log is rotated in its folder.
	mount := "{name: " + flag.Name + ", hostPath: " + file + ", mountPath: " + file + ", pathType: File, readOnly: true}"
	if use == log {
		mount = "{name: " + flag.Name + ", hostPath: " + path.Dir(file) + ", mountPath: " + path.Dir(file) + ", pathType: DirectoryOrCreate}"
	}
	return f.Next("add to %s: %s", strings.Replace(field, "extraArgs", "extraVolumes", 1), mount)
}
