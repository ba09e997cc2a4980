package stored

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
	"slipway/internal/shelf"
)

// fleetRelease is from a fleet of cp1 and w1, caught in a round of reboots, a trial and a rotation.
const fleetRelease = "testdata/4d71735/"

// configMaps serves the stored ConfigMaps of kube-system, by name.
type configMaps map[string]corev1.ConfigMap

func storedConfigMaps(t *testing.T) configMaps {
	var list corev1.ConfigMapList
	if err := json.Unmarshal(must(os.ReadFile(fleetRelease+"configmaps.json")), &list); err != nil {
		t.Fatal(err)
	}
	all := configMaps{}
	for _, item := range list.Items {
		all[item.Name] = item
	}
	return all
}

func (c configMaps) RoundTrip(r *http.Request) (*http.Response, error) {
	found, exists := c[path.Base(r.URL.Path)]
	if !exists {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody, Request: r}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(must(json.Marshal(found)))), Request: r}, nil
}

// wantWhole checks that a value holds every field of the JSON that it was read from. It may have gained others.
func wantWhole[T any](t *testing.T, stored []byte, read T) {
	t.Helper()
	var was, is any
	if err := json.Unmarshal(stored, &was); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(must(json.Marshal(read)), &is); err != nil {
		t.Fatal(err)
	}
	gained := cmp.FilterPath(func(p cmp.Path) bool {
		old, _ := p.Last().Values()
		_, isField := p.Last().(cmp.MapIndex)
		return isField && !old.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(was, is, gained); diff != "" {
		t.Errorf("what was stored (-) is not what is read (+):\n%s", diff)
	}
}

func readRecord[T any](t *testing.T, record kube.Record[T]) T {
	t.Helper()
	stored := storedConfigMaps(t)
	value := must(record.Read(t.Context(), kube.StandIn("the fixture", stored)))
	wantWhole(t, []byte(stored[string(record)].Data["record"]), value)
	return value
}

func storedSpec(t *testing.T) *config.Spec {
	stored := must(node.Stored(t.Context(), kube.StandIn("the fixture", storedConfigMaps(t))))
	endpoint := &config.APIEndpoint{AdvertiseAddress: "192.0.2.10"}
	spec, found := config.StoredSpec(config.Facts{Offline: true}, stored, config.NodeRegistrationOptions{Name: "cp1"}, endpoint)
	if spec == nil {
		t.Fatal(found)
	}
	return spec
}

func TestARotationUnderWay(t *testing.T) {
	for name, hasSecrets := range map[string]bool{"rotation": true, "rotation-worker": false} {
		t.Run(name, func(t *testing.T) {
			dir := unpack(t, fleetRelease+name).Path("/etc/kubernetes/pki")
			progress := must(rotation.Read(os.ReadFile, dir))
			wantWhole(t, must(os.ReadFile(rotation.Path(dir))), progress)
			if !progress.Underway() || !slices.Equal(progress.Subjects(), rotation.Subjects()) {
				t.Fatalf("it reads as stage %d of %v", progress.Done, progress.Subjects())
			}
			pair := progress.Pairs[rotation.CA]
			for _, ca := range []pki.Authority{must(pair.Old.Authority()), must(pair.New.Authority())} {
				if len(ca.Bundle) != 1 || (ca.Key != nil) != hasSecrets {
					t.Errorf("a CA has %d certificates; it has a key: %t", len(ca.Bundle), ca.Key != nil)
				}
			}
		})
	}
}

func TestATrialUnderWay(t *testing.T) {
	spec := storedSpec(t)
	if spec.Programs() != "v1.34.3" || spec.Release.Kubernetes() != "v1.33.4" {
		t.Errorf("it reads as %s acting as %s", spec.Programs(), spec.Release.Kubernetes())
	}
	const settings = `{"backups": {"keep": 3, "schedule": "daily", "to": "/var/backups/cluster"},
		"renewCertificates": true, "secretsEncryption": true, "trial": {"kubernetesVersion": "v1.34.3"}}`
	wantWhole(t, []byte(settings), spec.Settings)

	l := unpack(t, fleetRelease+"trial")
	for _, component := range []string{layout.APIServer, layout.ControllerManager, layout.Scheduler} {
		pod := must(render.ParseManifest(must(os.ReadFile(l.Manifest(component)))))
		if render.ImageTag(pod) != spec.Programs() || render.Emulated(pod) != spec.Release.Kubernetes() {
			t.Errorf("%s reads as %s acting as %q", component, render.ImageTag(pod), render.Emulated(pod))
		}
	}
}

func TestPlacedFiles(t *testing.T) {
	spec := storedSpec(t)
	spec.Layout = unpack(t, fleetRelease+"control-plane")
	// Only a file whose hash is the recorded one, and which is recorded as made by the fleet, goes when it leaves the list.
	changes := must(files.Set(nil).Plan(plan.Disk(), spec))
	if len(changes) != 1 {
		t.Fatalf("with no files it plans %+v", changes)
	}
	if file, _ := changes[0].(plan.File); !file.Remove || file.Path != spec.Layout.Path("/etc/example/motd") {
		t.Errorf("with no files it plans %+v", changes[0])
	}
}

func TestTheHistoryOfBackups(t *testing.T) {
	history := readRecord(t, shelf.Record)
	if history.Settings != node.Hash(*storedSpec(t).Settings.Backups) {
		t.Error("the same Settings would count as changed")
	}
	id := shelf.ClusterID("752c69dd-ea8d-4a23-ae52-e4f342e2a726") // the UID of its kube-system
	store := shelf.Folder(t.TempDir())
	if err := os.WriteFile(store.Place(path.Base(history.Last.Place)), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	items, err := shelf.List(t.Context(), store)
	if err != nil || len(items) != 1 || !items[0].Good || items[0].Cluster != id || !items[0].Time.Equal(history.Last.Time) {
		t.Errorf("%s is listed as %+v, with %v", history.Last.Place, items, err)
	}
}
