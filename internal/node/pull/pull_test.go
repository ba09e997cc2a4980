package pull

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/cri"
	"slipway/internal/netprobe"
)

type fakeRuntime struct {
	images     map[string]cri.Image
	containers []cri.Container
	failure    error
	pulled     []string
	removed    []string
}

func (r *fakeRuntime) Image(_ context.Context, name string) (*cri.Image, error) {
	if image, found := r.images[name]; found {
		return &image, nil
	}
	return nil, nil
}

func (r *fakeRuntime) ImageIDs(context.Context) (ids []string, err error) {
	for _, image := range r.images {
		ids = append(ids, image.ID)
	}
	return ids, nil
}

func (r *fakeRuntime) Pull(_ context.Context, name string) error {
	r.pulled = append(r.pulled, name)
	return r.failure
}

func (r *fakeRuntime) RemoveImage(_ context.Context, id string) error {
	r.removed = append(r.removed, id)
	return nil
}

func (r *fakeRuntime) Containers(context.Context, string) ([]cri.Container, error) {
	return r.containers, nil
}

func TestOnlyWhatATestHasBroughtIsRemoved(t *testing.T) {
	runtime := &fakeRuntime{images: map[string]cri.Image{"old": {ID: "old"}}}
	file := filepath.Join(t.TempDir(), "borrowed.json")
	if err := (Loans{runtime, file}).Borrow(t.Context(), "old", "new", "alias", "pinned", "used", "never-pulled"); err != nil {
		t.Fatal(err)
	}
	runtime.images["new"] = cri.Image{ID: "new"}
	runtime.images["alias"] = cri.Image{ID: "old"}
	runtime.images["pinned"] = cri.Image{ID: "pinned", Pinned: true}
	runtime.images["used"] = cri.Image{ID: "used", Tags: []string{"used:1"}}
	runtime.images["another's"] = cri.Image{ID: "another's"}
	runtime.containers = []cri.Container{{Namespace: "default", Image: "used:1"}, {Namespace: netprobe.NamespacePrefix + "x", Image: "new"}}

	for range 2 {
		if err := (Loans{runtime, file}).Return(t.Context()); err != nil || !slices.Equal(runtime.removed, []string{"new"}) {
			t.Fatalf("removed %q: %v", runtime.removed, err)
		}
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("the note is still there")
	}
}

func TestATrialMovesNoTag(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	runtime := &fakeRuntime{images: map[string]cri.Image{
		"busybox:1":       {Digests: []string{"example.com/other" + digest, "docker.io/library/busybox" + digest}},
		"example.com/a:1": {},
	}}
	for image, want := range map[string]Outcome{"busybox:1": Pulled, "example.com/a:1": Imported} {
		if got := Try(t.Context(), runtime, image); got.Outcome != want {
			t.Errorf("%s: got %+v, want %s", image, got, want)
		}
	}
	if !slices.Equal(runtime.pulled, []string{"docker.io/library/busybox" + digest}) {
		t.Errorf("pulled %q", runtime.pulled)
	}
}

func TestATrialTellsARefusalFromSilence(t *testing.T) {
	for says, want := range map[string]Outcome{
		`failed to resolve reference "example.com/a:1": example.com/a:1: not found`:               Absent,
		`unexpected status from HEAD request to https://example.com/v2/a: 401 Unauthorized`:       Denied,
		`Head "https://example.com/v2/a/manifests/sha256:401403404": dial tcp: i/o timeout`:       Failed,
		`Get "https://store.example.com/blob?X-Amz-Signature=s3cret&expires=1": connection reset`: Failed,
	} {
		got := Try(t.Context(), &fakeRuntime{failure: errors.New(says)}, "example.com/a:1")
		if got.Outcome != want || strings.Contains(got.Says, "s3cret") {
			t.Errorf("%s: got %+v, want %s", says, got, want)
		}
	}
}
