package check

import (
	"cmp"
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/release"
)

const (
	// EtcdVersionCheck names the findings about the way from one etcd to the next.
	EtcdVersionCheck = "EtcdVersion"
	etcdTagField     = "etcd.local.imageTag"
	// EtcdBehindCheck names the warnings of an etcd that stays older than its Kubernetes release's.
	EtcdBehindCheck = "EtcdBehind"
)

// memberVersions has what each member says that it runs. One that does not say is taken to run a tag, unless that is empty.
func memberVersions(health etcd.Health, tag string) map[string]string {
	versions := map[string]string{}
	for _, member := range health {
		if version := cmp.Or(member.Version, tag); version != "" {
			versions[member.Label()] = version
		}
	}
	return versions
}

// UpgradeEtcd judges a move of the local etcd between two image tags, on the way to next.
func UpgradeEtcd(next *config.Spec, health etcd.Health, fromTag, toTag string) finding.List {
	var found finding.List
	versions := memberVersions(health, fromTag)
	if len(health) == 0 {
		versions[next.Node.Name] = fromTag
	}
	for _, from := range slices.Compact(slices.Sorted(maps.Values(versions))) {
		if release.MinorsBetween(from, toTag) > 1 {
			found = append(found, finding.Errorf(EtcdVersionCheck, "etcd on %s is at %s, more than one minor behind %s", having(versions, from), from, toTag).
				Next("set %s to a release of the minor between (`kubectl -n kube-system edit configmap kubeadm-config`), and run `%s upgrade apply` with the present Kubernetes version",
					etcdTagField, next.Program))
		}
	}
	tags, _ := next.Tags()
	if release.Older(toTag, tags.Etcd) && next.Cluster.Etcd.Local.ImageTag != "" {
		found = append(found, finding.Warnf(EtcdBehindCheck, "%s holds etcd at %s, and Kubernetes %s comes with %s", etcdTagField, toTag, next.Release.Kubernetes(), tags.Etcd).
			At("the cluster's ClusterConfiguration  "+etcdTagField).
			Next("to have the upgrade move etcd too, first remove the tag with `slipway apply -f FILE`; that alone changes no member"))
	}
	return found
}

// EtcdPatchMissing refuses the first move to etcd's next minor while other members lack the patch release that its guide asks for.
// A member that does not say what it runs is taken to run fromTag.
func EtcdPatchMissing(others etcd.Health, fromTag, toTag string) finding.List {
	var found finding.List
	versions := memberVersions(others, fromTag)
	for _, from := range slices.Compact(slices.Sorted(maps.Values(versions))) {
		if release.MinorsBetween(from, toTag) == 0 {
			return nil // the minors are mixed already, and the way out is forward
		}
		if patch := release.EtcdFirst(from, toTag); patch != "" {
			found = append(found, finding.Errorf(EtcdVersionCheck, "etcd on %s is at %s, and its upgrade guide asks that every member runs %s or later before any runs %s",
				having(versions, from), from, patch, toTag).
				Next("run `slipway upgrade etcd-patch` on %s, one at a time; then run this command again", having(versions, from)))
		}
	}
	return found
}

// EtcdLeftBehind warns of members that run an earlier minor than the release's, although no tag holds them there.
func EtcdLeftBehind(spec *config.Spec, health etcd.Health) finding.List {
	var found finding.List
	versions := memberVersions(health, "")
	for _, version := range slices.Compact(slices.Sorted(maps.Values(versions))) {
		found = append(found, EtcdStays(spec, having(versions, version), version)...)
	}
	return found
}

// EtcdStays is EtcdLeftBehind for the members that are at one version or tag.
func EtcdStays(spec *config.Spec, members, version string) finding.List {
	tags, _ := spec.Tags()
	if local := spec.Cluster.Etcd.Local; local == nil || local.ImageTag != "" || release.MinorsBetween(version, tags.Etcd) < 1 {
		return nil
	}
	return finding.List{finding.Warnf(EtcdBehindCheck, "etcd on %s stays at %s until an upgrade moves it, and Kubernetes %s comes with %s", members, version, spec.Release.Kubernetes(), tags.Etcd).
		Next("run `%s upgrade apply %s` on one control plane, and `%[1]s upgrade node` on each other one", spec.Program, spec.Release.Kubernetes())}
}
