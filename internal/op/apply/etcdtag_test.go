package apply

import (
	"cmp"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// etcdNode is a control plane's files, taken through applies and upgrades as far as etcd's manifest goes.
type etcdNode struct {
	t       *testing.T
	local   node.Local
	layout  layout.Layout
	cluster string
}

func newEtcdNode(t *testing.T, version string, bundled release.BundledTags) *etcdNode {
	n := &etcdNode{t: t, layout: layout.Layout{Drive: t.TempDir()}, local: node.Local{
		Facts:    config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///run/c.sock", BundledTags: bundled},
		Endpoint: &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443},
	}}
	n.upgrade(version, "")
	return n
}

func (n *etcdNode) spec(version, tag string) *config.Spec {
	n.cluster = clusterDocument + "kubernetesVersion: " + version + "\netcd: {local: {imageTag: '" + tag + "'}}\n"
	return n.stored()
}

func (n *etcdNode) stored() *config.Spec {
	spec, err := n.local.Spec(config.Stored{Cluster: n.cluster})
	if err != nil {
		n.t.Fatal(err)
	}
	spec.Layout = n.layout
	return spec
}

// write returns the tag that etcd then has.
func (n *etcdNode) write(v plan.View, spec *config.Spec) string {
	if old := node.Manifest(v, n.layout, layout.Etcd); old != nil {
		spec = staticpod.NotBelow(spec, old)
	}
	pod, err := render.StaticPod(spec, layout.Etcd)
	if err != nil {
		n.t.Fatal(err)
	}
	file, err := staticpod.File(n.layout, pod)
	if err := cmp.Or(err, atomicfile.Write(file.Path, file.Content, 0o600)); err != nil {
		n.t.Fatal(err)
	}
	return render.ImageTag(pod)
}

func (n *etcdNode) upgrade(version, tag string) string {
	return n.write(plan.Disk(), n.spec(version, tag))
}

func (n *etcdNode) apply(tag string) (after, warnings string) {
	c := &change{Options: Options{Options: node.Options{Program: "slipway"}}, file: &config.File{}, local: n.local, stored: n.stored()}
	c.shared = n.spec(c.stored.Release.Kubernetes(), tag)
	v := (&plan.Runner{DryRun: true, Report: func(event plan.Event) { warnings += event.Finding.Summary }}).View(node.Preflight)
	c.wanted = c.forNode(v, c.shared, false)
	if refused := c.refuseVersions(v); refused != nil {
		n.t.Fatal(refused)
	}
	c.warnOfLimits(v)
	return n.write(v, c.wanted), warnings
}

func (n *etcdNode) wantApply(tag, want, warning string) {
	n.t.Helper()
	if got, warnings := n.apply(tag); got != want || !strings.Contains(warnings, warning) || warning == "" && warnings != "" {
		n.t.Errorf("applying the tag %q gives %s and the warnings %q, want %s and %q", tag, got, warnings, want, warning)
	}
}

func (n *etcdNode) wantUpgrade(version, tag, want string) {
	n.t.Helper()
	if got := n.upgrade(version, tag); got != want {
		n.t.Errorf("the upgrade to %s gives etcd %s, want %s", version, got, want)
	}
}

func TestTheWayThroughALaterEtcdPatch(t *testing.T) {
	n := newEtcdNode(t, "v1.36.3", nil)
	n.wantApply("3.6.11-0", "3.6.11-0", "")
	n.wantApply("", "3.6.11-0", "")
	n.wantUpgrade("v1.36.3", "", "3.6.11-0")
	n.wantUpgrade("v1.37.2", "", "3.7.0-0")
}

func TestATagThatOutlivesTheUpgrade(t *testing.T) {
	n := newEtcdNode(t, "v1.36.3", nil)
	n.wantApply("3.6.11-0", "3.6.11-0", "")
	n.wantUpgrade("v1.37.2", "3.6.11-0", "3.6.11-0")
	n.wantApply("", "3.6.11-0", "stays at 3.6.11-0 until an upgrade moves it")
	n.wantUpgrade("v1.37.2", "", "3.7.0-0")
}

func TestABundlesEtcdOutlivesTheRecordOfIt(t *testing.T) {
	n := newEtcdNode(t, "v1.37.2", release.BundledTags{"v1.37.98": {Etcd: "3.7.9-0", CoreDNS: "v1.14.9", Pause: "3.10.2"}})
	n.wantUpgrade("v1.37.98", "", "3.7.9-0")
	n.wantApply("", "3.7.9-0", "")
	n.local.Facts.BundledTags = nil
	n.wantApply("", "3.7.9-0", "")
	n.wantUpgrade("v1.37.99", "", "3.7.9-0")
}
