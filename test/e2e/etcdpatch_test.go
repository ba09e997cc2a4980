//go:build e2e && long && linux

package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"slipway/test/harness"
)

const (
	earlyEtcd      = "3.5.21"
	earlyEtcdImage = "registry.k8s.io/etcd:3.5.21-0"
	etcdPatchImage = "registry.k8s.io/etcd:3.5.32-0"
	// beforeEtcd36 is the Kubernetes whose etcd has the tag of earlyEtcdImage.
	beforeEtcd36 = "1.33.4"
)

// hostsWithEarlyEtcd have the real release under its tag, where the bundle has a later one.
func hostsWithEarlyEtcd(t *testing.T, lab *harness.Lab, names ...string) []*harness.Host {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	program, err := os.ReadFile(harness.Server(t, "etcd-"+earlyEtcd))
	check(err)
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	check(archive.WriteHeader(&tar.Header{Name: "usr/local/bin/etcd", Mode: 0o755, Size: int64(len(program))}))
	_, err = archive.Write(program)
	check(errors.Join(err, archive.Close()))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	check(err)
	tag := name.MustParseReference(earlyEtcdImage).(name.Tag)
	image, err := tarball.ImageFromPath(filepath.Join(lab.Bundle(beforeEtcd36).Dir, "images/etcd.tar"), &tag)
	check(err)
	image, err = mutate.AppendLayers(image, layer)
	check(err)
	file := filepath.Join(t.TempDir(), "etcd.tar")
	check(tarball.WriteToFile(file, tag, image))

	hosts := lab.Hosts(names, harness.SSH(), harness.Version(beforeEtcd36), harness.AlsoVersions(prebuiltTo))
	for _, h := range hosts {
		h.Upload(file, "/root/etcd.tar")
		h.Run("ctr", "--namespace=k8s.io", "images", "import", "/root/etcd.tar")
	}
	return hosts
}

// wantPatchFirst looks at what the members said of themselves, each time that one had restarted.
func wantPatchFirst(t *testing.T, output string, patched int) {
	t.Helper()
	before, _, moved := strings.Cut(output, "etcd 3.6.17 is healthy")
	if !moved || strings.Count(before, "etcd 3.5.36 is healthy") != patched {
		t.Errorf("want %d members at the patch release, and only then one at 3.6:\n%s", patched, output)
	}
}

func TestALoneEtcdPassesThroughItsPatchRelease(t *testing.T) {
	cp := hostsWithEarlyEtcd(t, harness.New(t), "cp1")[0]
	initCluster(cp, "slipway", "")
	cp.Kubectl("create", "configmap", "from-before")
	wantContains(t, cp.Run("slipway", "etcd", "status"), earlyEtcd)
	upgrade := []string{"slipway", "upgrade", "apply", prebuiltTo, "--yes", "--ignore-preflight-errors=ControlPlaneNodesReady"}
	wantContains(t, cp.Try("slipway", "upgrade", "plan", prebuiltTo).Stdout, "etcd first goes to 3.5.32-0")

	cp.Run("ctr", "--namespace=k8s.io", "images", "tag", etcdPatchImage, "example.com/aside:1")
	cp.Run("ctr", "--namespace=k8s.io", "images", "rm", etcdPatchImage)
	wantRefusal(t, cp.Try(upgrade...), "[EtcdVersion]", etcdPatchImage)
	wantContains(t, cp.ReadFile(etcdManifest), earlyEtcdImage)
	cp.Run("ctr", "--namespace=k8s.io", "images", "tag", "example.com/aside:1", etcdPatchImage)

	// The manifest then names a release that has not run yet.
	killed := cp.Start(upgrade...)
	harness.Eventually(t, time.Minute, func() error {
		if !strings.Contains(killed.Output(), "write "+etcdManifest) {
			return errors.New(killed.Output())
		}
		return nil
	})
	killed.Kill()
	wantPatchFirst(t, cp.Run(upgrade...), 1)
	wantControlPlaneAt(t, cp, prebuiltTo)
	cp.Kubectl("get", "configmap", "from-before")
}

func TestEveryMemberPassesThroughEtcdsPatchRelease(t *testing.T) {
	lab := harness.New(t)
	hosts := hostsWithEarlyEtcd(t, lab, "cp1", "cp2", "cp3")
	balancer := "loadBalancer: {image: \"" + harness.HAProxyImage + "\"}\n"
	f := fleetFile{lab: lab, fleet: balancer, settings: "podNetwork: flannel\n"}
	for _, h := range hosts {
		f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
	}
	f.apply(t)
	writer := startSteadyWriter(t, lab, hosts...)
	wantRefusal(t, hosts[0].Try("slipway", "upgrade", "apply", prebuiltTo, "--yes"), "[EtcdVersion]", earlyEtcd, "`slipway upgrade etcd-patch` on cp2, cp3")
	wantContains(t, hosts[2].Run("slipway", "upgrade", "etcd-patch"), "etcd on cp3 runs 3.5.36")
	if again := hosts[2].Run("slipway", "upgrade", "etcd-patch"); strings.Contains(again, "write ") {
		t.Errorf("the second run changed something:\n%s", again)
	}

	// A trial leaves etcd alone, so the patch release comes at its end.
	f.version, f.fleet = prebuiltTo, balancer+"rollout: {reversible: true}\n"
	f.apply(t)
	wantContains(t, hosts[0].ReadFile(etcdManifest), earlyEtcdImage)
	f.fleet = balancer
	wantPatchFirst(t, f.apply(t), 2)
	wantStatus(t, f.start(t, "diff").Wait(), 0)
	writer.finishWithNoneRefused(t)
}
