package check

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
)

const containerdConfig = "/etc/containerd/config.toml"

// runtime asks the container runtime once. With no kubelet settings, the cgroup driver is left for later.
func (m *machine) runtime(n *subject, socket string, kubelet *kubeletSettings) probe {
	return func(ctx context.Context) finding.List {
		status, err := m.runtimeStatus(ctx, socket)
		switch {
		case errors.Is(err, cri.ErrNoCRI):
			return finding.List{m.noCRI(n, socket, err)}
		case err != nil:
			return finding.List{finding.Errorf("CRI", "no container runtime answers at %s", socket).Quoting(err.Error()).
				Next("%s with --cri-socket or criSocket", n.wording(
					"install and start containerd, CRI-O or cri-dockerd, or name the right socket",
					"install containerd and run 'Start-Service containerd', or name the right pipe"))}
		case !status.Runtime.Ready:
			return finding.List{finding.Errorf("CRI", "%s says that it is not ready", status.Name).Quoting(status.Runtime.Message).
				Next("read the runtime's log, mend it and restart it")}
		}
		found := runtimeVersion(n, status)
		if kubelet != nil {
			found = append(found, m.cgroupDriver(n, status, kubelet)...)
		}
		return found
	}
}

var disabledCRI = regexp.MustCompile(`(?m)^\s*disabled_plugins\s*=\s*\[[^\]]*["'.]cri["'][^\]]*\]`)

// noCRI keeps the name CRI, under which kubeadm reports this cause too.
func (m *machine) noCRI(n *subject, socket string, err error) finding.Finding {
	file := n.wording(containerdConfig, n.layout.Path(`\Program Files\containerd\config.toml`))
	if line := disabledCRI.FindString(m.text(file)); line != "" {
		return finding.Errorf("CRI", "containerd's CRI plugin is disabled").Quoting(err.Error()).
			At(file + "  " + strings.Join(strings.Fields(line), " ")).
			Next("take cri out of disabled_plugins, and restart containerd")
	}
	return finding.Errorf("CRI", "the runtime at %s does not serve CRI v1: its CRI plugin is disabled, failed to load, or is too old", socket).Quoting(err.Error()).
		Next("look for cri in the runtime's log and in its disabled_plugins; containerd must be 1.6 or later")
}

func runtimeVersion(n *subject, status cri.Status) finding.List {
	if status.HasRuntimeConfig || !n.release.ChecksRuntimeVersion() {
		return nil
	}
	f := finding.Warnf("ContainerRuntimeVersion", "%s %s lacks the CRI call RuntimeConfig, which the kubelet needs from 1.38", status.Name, status.Version).
		Next("upgrade the runtime: containerd has the call from 2.0")
	if n.release.KubeletNeedsRuntimeConfig() {
		f.Severity = finding.Error
	}
	return finding.List{f}
}

// KubeletUsesSystemdDriver reports the cgroup driver in the settings that a node's kubelet is to get.
func KubeletUsesSystemdDriver(spec *config.Spec) bool {
	return thisMachine().plannedKubelet(spec).text("cgroup-driver", "cgroupDriver") == "systemd"
}

func (m *machine) cgroupDriver(n *subject, status cri.Status, kubelet *kubeletSettings) finding.List {
	driver := cmp.Or(kubelet.text("cgroup-driver", "cgroupDriver"), "cgroupfs")
	adopts, set := kubelet.document.FeatureGates()["KubeletCgroupDriverFromCRI"]
	if n.layout.Windows() || status.CgroupDriver == "" || status.CgroupDriver == driver || status.HasRuntimeConfig && (adopts || !set) {
		return nil
	}
	f := finding.Errorf("CgroupDriver", "the kubelet's cgroup driver is %s, but %s uses %s", driver, status.Name, status.CgroupDriver).
		At(kubelet.place("cgroup-driver", "cgroupDriver"))
	if driver != "systemd" {
		f.Summary += ", so no pod can start"
		return finding.List{f.Next("set cgroupDriver: %s in the KubeletConfiguration", status.CgroupDriver)}
	}
	// On cgroup v1 this pair works, badly. On v2, systemd takes the pods' controllers away and they keep restarting.
	if !m.hasCgroupV2() {
		f.Severity = finding.Warning
	}
	return finding.List{f.Next("give the runtime the systemd driver and restart it (containerd: SystemdCgroup = true in runc's options in %s)", containerdConfig)}
}
