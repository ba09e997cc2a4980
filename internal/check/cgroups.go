package check

import (
	"strconv"
	"strings"

	"slipway/internal/finding"
)

func (m *machine) hasCgroupV2() bool { return m.exists("/sys/fs/cgroup/cgroup.controllers") }

// cgroupVersion is an error only where the kubelet would refuse to start.
func (m *machine) cgroupVersion(n *subject, kubelet *kubeletSettings) finding.List {
	const flag, field, move = "fail-cgroupv1", "failCgroupV1", "boot it with systemd.unified_cgroup_hierarchy=1"
	if n.layout.Windows() || m.hasCgroupV2() {
		return nil
	}
	fails, err := strconv.ParseBool(kubelet.text(flag, field))
	if err != nil {
		fails = n.release.KubeletFailsOnCgroupV1()
	}
	if !fails {
		return finding.List{finding.Warnf(systemVerification, "this host has cgroup v1, which Kubernetes is phasing out").Next("when you can, %s", move)}
	}
	return finding.List{finding.Errorf("CgroupV1", "this host has cgroup v1, on which the %s kubelet does not start unless %s is false", n.release.Kubelet(), field).
		At(kubelet.place(flag, field)).
		Next("%s; or set %s: false in the KubeletConfiguration, with `slipway apply` if the cluster exists", move, field)}
}

// aboutCgroupV1 picks out the system validators' own notice. It cannot see the kubelet's settings, so cgroupVersion speaks in its place.
func aboutCgroupV1(warning error) bool {
	return strings.HasPrefix(warning.Error(), "cgroups v1 support is")
}
