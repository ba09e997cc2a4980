package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/release"
)

// VersionSkew names the findings about an upgrade's versions. No flag ignores them; some yield to --force.
const VersionSkew = "VersionSkew"

// Allowed is what the operator permits beyond the usual skew rules.
type Allowed struct{ Force, Candidates, Experimental bool }

// forceable makes a finding an error that --force turns into a warning.
func (a Allowed) forceable(f finding.Finding) finding.Finding {
	if a.Force {
		f.Severity = finding.Warning
		return f
	}
	f.Remedy += "; or pass --force"
	return f
}

// Skew applies kubeadm's rules to a move from the versions that the API servers run, by node, to a target.
// kubelets has the version of each node's kubelet.
func Skew(servers, kubelets map[string]string, target release.Release, allowed Allowed) finding.List {
	var found finding.List
	to := target.Kubernetes()
	// A build that is no release yet may be on its way to any minor.
	strict := func(f finding.Finding) finding.Finding {
		if target.Stability() != release.Stable {
			return allowed.forceable(f)
		}
		return f
	}
	for _, from := range slices.Compact(slices.Sorted(maps.Values(servers))) {
		switch minors := release.MinorsBetween(from, to); {
		case minors > 1 || minors < -1:
			found = append(found, strict(finding.Errorf(VersionSkew, "the control plane of %s is at %s, more than one minor from %s", having(servers, from), from, to).
				Next("move every control plane one minor at a time")))
		case minors < 0:
			found = append(found, finding.Warnf(VersionSkew, "going from %s to %s is a downgrade, which Kubernetes does not support; etcd keeps its version", from, to).
				Next("take a backup first"))
		}
	}
	ahead := finding.Errorf(VersionSkew, "%s is newer than kubeadm %s, whose defaults are in use", to, target.Kubeadm()).
		Next("unset %s and kubeadmVersion, so that the defaults follow the target", config.KubeadmVersionEnv)
	switch {
	case target.ControlPlaneNewerThanKubeadm():
		found = append(found, strict(ahead))
	case release.Older(target.Kubeadm(), to):
		found = append(found, allowed.forceable(ahead))
	case target.ControlPlaneTooOldForKubeadm():
		found = append(found, finding.Errorf(VersionSkew, "%s is more than one minor behind kubeadm %s", to, target.Kubeadm()).Next("%s", ahead.Remedy))
	}
	switch stability := target.Stability(); {
	case stability == release.Candidate && !allowed.Candidates && !allowed.Experimental:
		found = append(found, allowed.forceable(finding.Errorf(VersionSkew, "%s is a release candidate", to).Next("pass --allow-release-candidate-upgrades")))
	case stability == release.Experimental && !allowed.Experimental:
		found = append(found, allowed.forceable(finding.Errorf(VersionSkew, "%s is an unstable build", to).Next("pass --allow-experimental-upgrades")))
	}
	for _, kubelet := range slices.Compact(slices.Sorted(maps.Values(kubelets))) {
		switch with := target.WithKubelet(kubelet); {
		case with.KubeletTooOld():
			found = append(found, allowed.forceable(finding.Errorf(VersionSkew, "the kubelet of %s is at %s, and would be more than three minors behind %s", having(kubelets, kubelet), kubelet, to).
				Next("upgrade those kubelets first")))
		case with.KubeletNewerThanControlPlane():
			found = append(found, allowed.forceable(finding.Errorf(VersionSkew, "the kubelet of %s is at %s, a later minor than %s", having(kubelets, kubelet), kubelet, to).
				Next("install a %s kubelet there first", target.Minor())))
		}
	}
	return found
}

// UpgradeUnknown is Unknown for a target, where --force also goes on.
func UpgradeUnknown(next *config.Spec, allowed Allowed) finding.List {
	if allowed.Force {
		return Unknown(next).Ignoring([]string{kubernetesVersionCheck})
	}
	return Unknown(next)
}

func having(versions map[string]string, version string) string {
	return someOf(slices.DeleteFunc(slices.Sorted(maps.Keys(versions)), func(node string) bool { return versions[node] != version }))
}

// UpgradeConfig reports the flags and gates that the target lacks. Its kubelet is taken to follow the control plane.
func UpgradeConfig(next *config.Spec) finding.List {
	target := next.Release.WithKubelet(next.Release.Kubernetes())
	found := Unsupported(next, target)
	for i := range found {
		found[i].SetBy = cmp.Or(found[i].SetBy, "the cluster's stored config, or "+next.Layout.KubeletFlags())
	}
	for _, gate := range slices.Sorted(maps.Keys(next.Cluster.FeatureGates)) {
		if _, known := target.FeatureGates()[gate]; !known && next.ControlPlane {
			found = append(found, finding.Errorf(config.Invalid, "kubeadm %s has no feature gate %s", target.KubeadmMinor(), gate).
				At("the cluster's ClusterConfiguration  featureGates["+gate+"]").
				Next("remove it: `kubectl -n kube-system edit configmap kubeadm-config`"))
		}
	}
	if next.ControlPlane && !next.ExternalEtcd() && !target.EtcdSupported() {
		found = append(found, finding.Errorf(config.Invalid, "kubeadm %s needs etcd 3.6 or later", target.KubeadmMinor()).
			At("the cluster's ClusterConfiguration  etcd.local.imageTag").Next("remove the tag, or name a newer one"))
	}
	return found
}

// UpgradeHost checks this machine against the target's needs of the kernel, cgroups and the runtime.
func UpgradeHost(ctx context.Context, next *config.Spec) finding.List {
	return thisMachine().upgradeHost(ctx, next)
}

func (m *machine) upgradeHost(ctx context.Context, next *config.Spec) finding.List {
	n := subjectOf(next, nil)
	n.release = n.release.WithKubelet(n.release.Kubernetes())
	found := run(ctx, platformChecks(m, n), []probe{m.runtime(n, next.Node.CRISocket, nil)})
	return slices.Concat(found, m.cgroupVersion(n, m.plannedKubelet(next)), m.refusedServiceFlags(n.release))
}

// Room reports a disk on which a folder cannot take more bytes and still leave etcd enough to write.
func Room(dir string, bytes int64) finding.List {
	return thisMachine().room(dir, uint64(bytes)+etcdRoom)
}
