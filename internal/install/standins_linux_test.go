package install

import (
	"slices"
	"testing"

	"slipway/internal/bundle"
)

func TestStandInsAreOnlyForASandbox(t *testing.T) {
	for _, c := range []struct{ standIns, inSandbox, refused bool }{
		{standIns: true, refused: true},
		{standIns: true, inSandbox: true},
		{},
	} {
		if found := CheckStandIns(bundle.Manifest{SandboxOnly: c.standIns}, c.inSandbox); (found.Err() != nil) != c.refused {
			t.Errorf("%+v: got %v", c, found)
		}
	}
}

func TestImagesAreComparedByDigest(t *testing.T) {
	const same, other, unrecorded, missing = registry + "same:1", registry + "other:1", registry + "unrecorded:1", registry + "missing:1"
	store := newRuntime()
	store.images = map[string]labels{same: {}, other: {}, unrecorded: {}}
	files := []bundle.File{
		{Images: []string{same}, ImageID: "sha256:of-" + same},
		{Images: []string{other}, ImageID: "sha256:real"},
		{Images: []string{unrecorded}},
		{Images: []string{missing}, ImageID: "sha256:real"},
	}
	i := &installer{bundle: &bundle.Bundle{Manifest: bundle.Manifest{Files: files}}, runtime: store}
	if got := i.otherImages(t.Context()); !slices.Equal(got, []string{other}) {
		t.Errorf("these have other content: %v", got)
	}
	for n, want := range []bool{true, false, true, false} {
		if held, err := i.hasImages(t.Context(), files[n]); held != want || err != nil {
			t.Errorf("%s is held: %t, %v", files[n].Images[0], held, err)
		}
	}
}
