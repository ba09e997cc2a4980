package render

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// HostPath follows a path in a container through its innermost mount. It is "" for one that is not on the host.
func HostPath(pod *corev1.Pod, container corev1.Container, inside string) (found string) {
	longest := 0
	for _, mount := range container.VolumeMounts {
		point := path.Clean(mount.MountPath)
		rest, below := strings.CutPrefix(path.Clean(inside)+"/", point+"/")
		if !below || len(point) < longest {
			continue
		}
		longest, found = len(point), ""
		if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil }); i >= 0 {
			found = path.Join(pod.Spec.Volumes[i].HostPath.Path, mount.SubPath, rest)
		}
	}
	return found
}
