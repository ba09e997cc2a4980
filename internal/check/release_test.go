package check

import (
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/release"
)

func controlPlaneOf(t *testing.T, version, cluster string, bundled release.BundledTags) *config.Spec {
	t.Helper()
	facts := testFacts()
	facts.KubeletVersion, facts.BundledTags = version, bundled
	return initSpec(t, initFile("kubernetesVersion: "+version+"\n"+cluster, ""), facts)
}

func TestEndOfLife(t *testing.T) {
	on := func(version, moment string, want ...string) {
		t.Helper()
		now, err := time.Parse(time.DateTime, moment)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, EndOfLife(targetRelease(t, version, ""), now), want...)
	}
	on("v1.34.3", "2026-10-27 23:59:59")
	on("v1.34.3", "2026-10-28 00:00:00", "warning EndOfLife: Kubernetes 1.34 ... on 2026-10-27 ... use 1.35 or later")
	on("v1.31.4", "2026-12-27 12:00:00", "on 2025-11-11 ... use 1.35 or later")
	on("v1.35.4", "2026-12-27 12:00:00")
	on("v1.35.4", "2027-03-01 12:00:00", "on 2027-02-28 ... use 1.36 or later")
	on("v1.37.2", "2040-01-01 12:00:00", "on 2027-10-28 ... get a newer slipway")
	on("v1.99.0", "2040-01-01 12:00:00")
}

func TestWhatIsNotKnownOfAReleaseIsNamed(t *testing.T) {
	tags := release.Tags{Etcd: "3.8.1-0", CoreDNS: "v1.15.0", Pause: "3.11"}
	bundled := release.BundledTags{"v1.37.99": tags, "v1.38.0": tags}
	const pinnedEtcd = "etcd: {local: {imageTag: 3.7.4-0}}\n"

	expect(t, Unknown(controlPlaneOf(t, release.Reference, "", nil)))
	expect(t, Unknown(controlPlaneOf(t, "v1.37.99", "", bundled)))
	expect(t, Unknown(controlPlaneOf(t, "v1.37.98", "", bundled)), "warning ImageTags: v1.37.98 ... of "+release.Reference+" are assumed: etcd 3.7. ... CoreDNS ... pause")
	expect(t, Unknown(controlPlaneOf(t, "v1.37.99", pinnedEtcd, nil)), "are assumed: CoreDNS")
	expect(t, Unknown(controlPlaneOf(t, "v1.37.99", pinnedEtcd+"dns: {imageTag: v1.15.0}", nil)))

	next := controlPlaneOf(t, "v1.38.0", "", nil)
	expect(t, Unknown(next), "error KubernetesVersion ... not v1.38.0 ... --ignore-preflight-errors=KubernetesVersion ... image tags: not known ... removed flags and gates ... manifests ... end of life")
	expect(t, Unknown(controlPlaneOf(t, "v1.38.0", "", bundled)), "error ... the bundle's are used, etcd 3.8.1-0")
	expect(t, UnknownMinor(next), "warning KubernetesVersion")
	expect(t, UpgradeUnknown(next, Allowed{}), "error KubernetesVersion")
	expect(t, UpgradeUnknown(next, Allowed{Force: true}), "warning KubernetesVersion")
	// Nothing else may stand in the way that the finding gives.
	expect(t, Skew(map[string]string{"cp1": release.Reference}, map[string]string{"cp1": release.Reference}, next.Release, Allowed{}))
	expect(t, append(UpgradeConfig(next), Config(next)...))
}

func members(versions ...string) etcd.Health {
	var health etcd.Health
	for i, version := range versions {
		health = append(health, etcd.MemberHealth{Member: etcd.Member{Name: "cp" + string(rune('1'+i))}, Version: version})
	}
	return health
}

func TestUpgradeEtcd(t *testing.T) {
	to134, to137 := controlPlaneOf(t, "v1.34.3", "", nil), controlPlaneOf(t, "v1.37.2", "", nil)
	expect(t, UpgradeEtcd(to134, members("3.5.32"), "3.5.21-0", "3.6.5-0"))
	expect(t, UpgradeEtcd(to134, members("3.5.21"), "3.5.21-0", "3.5.24-0"))
	expect(t, UpgradeEtcd(to137, members("3.5.32"), "3.5.32-0", "3.7.0-0"), "error ... more than one minor")
	expect(t, UpgradeEtcd(to137, nil, "3.5.32-0", "3.7.0-0"), "etcd on cp1 is at 3.5.32-0")
	expect(t, UpgradeEtcd(to137, nil, "custom", "3.7.0-0"))
}

func TestEveryMemberTakesEtcdsPatchBeforeAnyMovesOn(t *testing.T) {
	expect(t, EtcdPatchMissing(nil, "3.5.21-0", "3.6.5-0"))
	expect(t, EtcdPatchMissing(members("3.5.21"), "3.5.21-0", "3.5.24-0"))
	expect(t, EtcdPatchMissing(members("3.5.32", "3.5.26"), "3.5.26-0", "3.6.5-0"), "error EtcdVersion: etcd on cp2 is at 3.5.26 ... 3.5.32 or later ... upgrade etcd-patch` on cp2,")

	// What a member runs counts, and the tag only where it does not say.
	expect(t, EtcdPatchMissing(members("3.6.17"), "3.6.8-0", "3.7.0-0"))
	expect(t, EtcdPatchMissing(members("3.6.17", ""), "3.6.8-0", "3.7.0-0"), "etcd on cp2 is at 3.6.8-0 ... 3.6.11 or later")

	// kubeadm has moved one member already.
	expect(t, EtcdPatchMissing(members("3.6.8", "3.7.0"), "3.6.8-0", "3.7.0-0"))
}

func TestAnEtcdThatStaysBehindIsNamed(t *testing.T) {
	const pin = "etcd: {local: {imageTag: 3.6.11-0}}"
	pinned, free := controlPlaneOf(t, "v1.37.2", pin, nil), controlPlaneOf(t, "v1.37.2", "", nil)
	expect(t, UpgradeEtcd(pinned, members("3.6.11"), "3.6.11-0", "3.6.11-0"), "warning EtcdBehind ... holds etcd at 3.6.11-0 ... comes with 3.7. ... remove the tag")
	expect(t, UpgradeEtcd(controlPlaneOf(t, "v1.36.3", pin, nil), members("3.6.11"), "3.6.11-0", "3.6.11-0"))
	expect(t, EtcdLeftBehind(pinned, members("3.6.11")))
	expect(t, EtcdLeftBehind(free, members("3.7.4", "")))
	expect(t, EtcdLeftBehind(free, members("3.7.4", "3.6.11")), "warning EtcdBehind: etcd on cp2 stays at 3.6.11 ... `slipway upgrade apply v1.37.2` ... `slipway upgrade node`")
}
