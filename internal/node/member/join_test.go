package member

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/etcd/etcdtest"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const joinerPeerURL = "https://192.0.2.11:2380"

// etcdBench is the node cp2, with its files in a folder, and a cluster for it to join.
type etcdBench struct {
	*etcdtest.Cluster
	t      *testing.T
	spec   *config.Spec
	api    *kube.Client
	onNote func()
}

func newEtcdBench(t *testing.T, members ...string) *etcdBench {
	t.Parallel()
	b := &etcdBench{Cluster: etcdtest.New(t, members...), t: t}
	file, _ := config.Load("", []byte(`{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 192.0.2.11}}`))
	var found finding.List
	b.spec, found = file.InitSpec(config.Facts{Program: "slipway", Offline: true, Hostname: "cp2"})
	b.must(found.Err())
	root := filepath.ToSlash(t.TempDir())
	b.spec.Layout, b.spec.Cluster.CertificatesDir, b.spec.Cluster.Etcd.Local.DataDir = layout.Layout{Drive: root}, root+"/pki", root+"/etcd"

	key, err := pki.NewKey(config.ECDSAP256)
	b.must(err)
	ca, err := pki.NewAuthority("etcd-ca", key, time.Now(), time.Hour)
	b.must(err)
	keyPEM, err := pki.EncodeKey(key)
	b.must(err)
	files := etcd.StackedFiles(b.spec.Cluster.CertificatesDir)
	for path, content := range map[string][]byte{files.CA: pki.EncodeCerts(ca.Cert()), files.Cert: pki.EncodeCerts(ca.Cert()), files.Key: keyPEM} {
		b.must(atomicfile.Write(path, content, 0o600))
	}

	pods := corev1.PodList{Items: make([]corev1.Pod, 1)}
	pods.Items[0].Annotations = map[string]string{render.AnnotationEtcdClientURLs: b.Endpoint(members[0])}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(pods) }))
	t.Cleanup(server.Close)
	b.api, err = kube.New(&rest.Config{Host: server.URL})
	b.must(err)
	return b
}

func (b *etcdBench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// run carries one step out, and returns how many changes it made.
func (b *etcdBench) run(planner func(context.Context, plan.View, *config.Spec, *kube.Client) ([]plan.Change, error)) (changes int, err error) {
	runner := &plan.Runner{Report: func(e plan.Event) {
		if e.Kind == plan.Changed {
			changes++
		} else if e.Kind == plan.Noted && b.onNote != nil {
			b.onNote()
		}
	}}
	err = runner.Run(b.t.Context(), []plan.Step{{Name: "etcd", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return planner(ctx, v, b.spec, b.api)
	}}})
	return changes, err
}

func (b *etcdBench) join() int {
	b.t.Helper()
	changes, err := b.run(PlanJoin)
	b.must(err)
	return changes
}

func (b *etcdBench) wal(folder string) string {
	return filepath.Join(b.spec.Cluster.Etcd.Local.DataDir, folder, "wal", "0.wal")
}

// boot does what the node's etcd does once it has a manifest.
func (b *etcdBench) boot() {
	b.must(atomicfile.Write(b.wal("member"), []byte("data"), 0o600))
	b.Start(joinerPeerURL, "cp2")
}

func (b *etcdBench) want(what string, got []string, want ...string) {
	b.t.Helper()
	if !slices.Equal(got, want) {
		b.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (b *etcdBench) initialCluster() (names []string) {
	local, err := etcd.ReadLocal(os.ReadFile, b.spec.Layout)
	b.must(err)
	for _, member := range local.Joined {
		names = append(names, member.Name)
	}
	return names
}

func TestEtcdJoinCarriesOnAtEveryStage(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	b.join()
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL+" learner")
	b.want("--initial-cluster", b.initialCluster(), "cp1", "cp2")
	for _, next := range []func(){
		func() {},
		b.boot,
		func() {
			b.must(WithLearner(t.Context(), (&plan.Runner{}).View(""), b.spec, b.api, (*etcd.Client).Promote))
		},
		func() { b.Add(etcdtest.PeerURL("cp3"), true) },
	} {
		next()
		if changes := b.join(); changes != 0 {
			t.Fatalf("with members %v, running again made %d changes", b.List(), changes)
		}
	}
	_, err := b.run(PlanDropLearner)
	b.must(err)
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL, etcdtest.PeerURL("cp3")+" learner")
}

func TestEtcdJoinListsWhoJoinedWhileItWaited(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	other := etcdtest.PeerURL("cp3")
	b.Add(other, true)
	b.onNote = func() {
		b.Start(other, "cp3")
		b.must(etcd.New([]string{b.Endpoint("cp1")}, nil).Promote(t.Context(), []string{other}))
	}
	b.join()
	b.want("--initial-cluster", b.initialCluster(), "cp1", "cp3", "cp2")
}

func TestDroppedLearnersDataIsMovedAside(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	b.join()
	b.boot()
	_, err := b.run(PlanDropLearner)
	b.must(err)
	b.want("members", b.List(), etcdtest.PeerURL("cp1"))
	b.join()
	kept, _ := filepath.Glob(b.wal("member.removed-*"))
	if len(kept) != 1 || host.Exists(b.wal("member")) {
		t.Fatalf("the old data is not aside: %v", kept)
	}
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL+" learner")
}

func TestLearnerAtACorrectedAddressIsReplaced(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	b.join()
	b.spec.Endpoint.AdvertiseAddress = "192.0.2.12"
	b.join()
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), "https://192.0.2.12:2380 learner")
	b.want("--initial-cluster", b.initialCluster(), "cp1", "cp2")
}

func TestEtcdJoinRefusesAnotherMachinesMember(t *testing.T) {
	for name, peerURL := range map[string]string{"cp2": "https://192.0.2.99:2380", "old": joinerPeerURL} {
		t.Run(name, func(t *testing.T) {
			b := newEtcdBench(t, "cp1")
			b.Add(peerURL, false)
			b.Start(peerURL, name)
			changes, err := b.run(PlanJoin)
			if changes != 0 || err == nil || !strings.Contains(finding.From(err)[0].Remedy, "slipway etcd remove-member "+name) {
				t.Fatalf("%d changes, and %v", changes, err)
			}
		})
	}
}
