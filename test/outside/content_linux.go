package outside

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/lock"
)

// contentRevision is part of the cached content's name. Raise it when the files or the images change.
const contentRevision = "2"

// OtherArch is the architecture whose programs are placeholders.
func OtherArch() string {
	if runtime.GOARCH == "arm64" {
		return "amd64"
	}
	return "arm64"
}

// ensureContent returns the folder in the cache that holds all that the sites serve. It is made once for each packages bundle.
func ensureContent(t testing.TB, version string) string {
	programs, err := bundle.Ensure(t.Context(), bundle.Options{
		Version:  version,
		Source:   bundle.Packages,
		Progress: func(line string) { t.Log(line) },
	})
	must(t, err)
	cache := filepath.Join(bundle.DefaultCacheDir(), "outside")
	must(t, os.MkdirAll(cache, 0o755))
	unlock, err := lock.InCache(t.Context(), filepath.Join(cache, ".lock"), lock.Forever)
	must(t, err)
	defer unlock()

	dir := filepath.Join(cache, filepath.Base(programs.Dir)+"-"+contentRevision)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	partial := filepath.Join(cache, ".partial")
	must(t, os.RemoveAll(partial))
	writeKubernetes(t, filepath.Join(partial, Releases), programs)
	writeRuntime(t, filepath.Join(partial, GitHub), programs)
	writeImages(t, filepath.Join(partial, imagesFolder), programs)
	must(t, os.Rename(partial, dir))
	return dir
}
