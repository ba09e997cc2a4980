// Package stored opens what released builds wrote. Each folder in testdata is one build's, from a throw-away sandbox cluster.
package stored

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const release = "testdata/2e1e4d2/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// unpack gives a node that has the archive's files, in a temporary folder. The paths in a journal and in the list of placed files move there too.
func unpack(t *testing.T, path string) layout.Layout {
	l := layout.Layout{Drive: t.TempDir()}
	archive := tar.NewReader(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(path + ".tar.gz"))))))
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		content := must(io.ReadAll(archive))
		if strings.HasSuffix(header.Name, ".journal") || strings.HasSuffix(header.Name, "/files.json") {
			content = regexp.MustCompile(`"/(etc|var|usr|opt)/`).ReplaceAll(content, []byte(`"`+l.Drive+`/$1/`))
		}
		if err := atomicfile.Write(l.Path("/"+header.Name), content, header.FileInfo().Mode()); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func TestJournals(t *testing.T) {
	for operation, wrote := range map[node.Operation]string{
		node.Init: "/etc/kubernetes/pki/apiserver.crt", node.Join: "/var/lib/kubelet/config.yaml", node.Apply: "/etc/kubernetes/manifests/kube-scheduler.yaml",
		node.Renew: "/etc/kubernetes/scheduler.conf", node.Upgrade: "/etc/kubernetes/admin.conf", node.Restore: "/etc/kubernetes/manifests/etcd.yaml",
	} {
		t.Run(string(operation), func(t *testing.T) {
			l := unpack(t, release+string(operation))
			if found := node.UnfinishedWork(l, "slipway"); len(found) != 1 || !strings.Contains(found[0].Summary, "unfinished "+string(operation)) {
				t.Fatalf("found %v", found)
			}
			runner, path := &plan.Runner{Journal: must(plan.OpenJournal(operation.JournalPath(l), "", plan.ToSecrets))}, l.Path(wrote)
			v := runner.View("")
			written, _ := v.ReadFile(path)
			original := v.Original(path)
			if !v.Wrote(path) || bytes.Equal(written, original) {
				t.Fatalf("it does not know of its change to %s", wrote)
			}
			err := runner.RollbackFiles()
			if now, _ := v.ReadFile(path); err != nil || !bytes.Equal(now, original) {
				t.Errorf("%s was not put back: %v", wrote, err)
			}
		})
	}
}

func TestNodeState(t *testing.T) {
	l := unpack(t, release+"state")
	if err := atomicfile.Write(l.Kubeconfig(layout.KubeletConf), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	state := must(node.LoadState(l))
	if stored, again := must(os.ReadFile(node.StatePath(l))), must(json.MarshalIndent(state, "", "  ")); !bytes.Equal(stored, again) {
		t.Errorf("it stored\n%s\nand that reads as\n%s", stored, again)
	}
	if scheduler := must(os.ReadFile(l.Manifest(layout.Scheduler))); state.Rendered[layout.Layout{}.Manifest(layout.Scheduler)] != node.Hash(scheduler) {
		t.Error("a manifest that it wrote would count as edited")
	}
}

func TestBalancersList(t *testing.T) {
	var stored corev1.ConfigMapList
	if err := json.Unmarshal(must(os.ReadFile(release+"configmaps.json")), &stored); err != nil {
		t.Fatal(err)
	}
	listed, own := must(render.ParseStoredBackends(stored.Items[1].Data[render.BackendsKey])), balancer.OnDisk(plan.Disk(), unpack(t, release+"state"))
	if len(listed) != 1 || !slices.Equal(listed, own.Backends) || own.Image == "" {
		t.Errorf("the cluster lists %v, and the node has %+v", listed, own)
	}
}

func TestBackup(t *testing.T) {
	archive := must(backup.Open(t.Context(), release+"backup.tar.gz", nil))
	spec, found := config.StoredSpec(config.Facts{Offline: true}, archive.Config.Stored(), config.NodeRegistrationOptions{}, &config.APIEndpoint{AdvertiseAddress: archive.Node.Address})
	if spec == nil || !spec.Balanced() || spec.Settings.LoadBalancerImage == "" {
		t.Fatalf("its config reads as %+v: %v", spec, found)
	}
	if missing := backup.Missing(spec, archive.Files); missing != nil {
		t.Error(missing)
	}
	data := backup.Data{Member: etcd.LocalOf(must(render.ParseManifest(archive.Files[spec.Layout.Manifest(layout.Etcd)].Content))), Token: "test"}
	data.Member.DataDir = t.TempDir()
	if err := errors.Join(data.Stage(t.Context(), archive), data.Swap(".before")); err != nil {
		t.Fatal(err)
	}
	if nodes := must(etcd.RangeStopped(data.Member.DataDir, []string{"/registry/minions/"})); nodes["/registry/minions/cp1"] == nil {
		t.Errorf("its data has %d nodes, and not cp1", len(nodes))
	}
}

func TestBundlesManifest(t *testing.T) {
	manifest := must(bundle.ParseManifest(must(os.ReadFile(release+"bundle.json")), "the fixture"))
	if _, has := manifest.Program("kubelet"); !has || manifest.KubernetesVersion != "v1.34.3" || manifest.PauseImage() == "" {
		t.Errorf("it reads as %+v", manifest)
	}
}
