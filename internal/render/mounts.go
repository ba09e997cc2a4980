package render

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
)

const (
	readOnly = true
	writable = false

	systemCADir = "/etc/ssl/certs"
)

// hostMounts holds a pod's mounts by name, so that an extra volume replaces a default of the same name.
type hostMounts map[string]config.HostPathMount

func (m hostMounts) add(name, hostPath string, kind corev1.HostPathType, readOnly bool) {
	m[name] = config.HostPathMount{Name: name, HostPath: hostPath, MountPath: hostPath, PathType: kind, ReadOnly: readOnly}
}

// trustMounts gives a component the cluster's certificates and the CAs that the host trusts.
func trustMounts(spec *config.Spec) hostMounts {
	m := hostMounts{}
	m.add("k8s-certs", spec.Cluster.CertificatesDir, corev1.HostPathDirectoryOrCreate, readOnly)
	m.add("ca-certs", systemCADir, corev1.HostPathDirectoryOrCreate, readOnly)
	for _, dir := range spec.Facts.CACertDirs {
		m.add(strings.ReplaceAll(strings.Trim(dir, "/"), "/", "-"), dir, corev1.HostPathDirectoryOrCreate, readOnly)
	}
	return m
}

// addExternalEtcd mounts the folders of etcd's client files, unless another mount holds them already.
func (m hostMounts) addExternalEtcd(spec *config.Spec) {
	external := spec.Cluster.Etcd.External
	if external == nil {
		return
	}
	var dirs []string
	for _, file := range []string{external.CAFile, external.CertFile, external.KeyFile} {
		if path.IsAbs(file) {
			dirs = append(dirs, path.Dir(file))
		}
	}
	slices.Sort(dirs) // a folder comes before those inside it
	added := 0
	for _, dir := range dirs {
		if !m.covers(dir) {
			m.add("etcd-certs-"+strconv.Itoa(added), dir, corev1.HostPathDirectoryOrCreate, readOnly)
			added++
		}
	}
}

func (m hostMounts) covers(dir string) bool {
	for _, mount := range m {
		if strings.HasPrefix(dir+"/", path.Clean(mount.MountPath)+"/") {
			return true
		}
	}
	return false
}

func (m hostMounts) sorted() ([]corev1.VolumeMount, []corev1.Volume) {
	var mounts []corev1.VolumeMount
	var volumes []corev1.Volume
	for _, name := range slices.Sorted(maps.Keys(m)) {
		mount := m[name]
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly})
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: mount.HostPath, Type: &mount.PathType},
		}})
	}
	return mounts, volumes
}
