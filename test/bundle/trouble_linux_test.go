//go:build e2e

package bundle_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/test/outside"
)

// count is how many of the requests have a prefix and a suffix.
func count(requests []string, prefix, suffix string) (matches int) {
	for _, request := range requests {
		if strings.HasPrefix(request, prefix) && strings.HasSuffix(request, suffix) {
			matches++
		}
	}
	return matches
}

// limitOnce answers one request with 429, and fails the test if the next comes before the pause is over.
func limitOnce(t *testing.T, world *outside.World, pattern string, pause time.Duration) {
	limited := make(chan time.Time, 1)
	world.Inject(t, pattern, 1, func(answer http.ResponseWriter, r *http.Request, usual http.Handler) {
		limited <- time.Now()
		outside.RateLimit(pause)(answer, r, usual)
	})
	world.Inject(t, pattern, 1, func(answer http.ResponseWriter, r *http.Request, usual http.Handler) {
		if waited := time.Since(<-limited); waited < pause {
			t.Errorf("%s asked for a pause of %s, and got %s", pattern, pause, waited)
		}
		usual.ServeHTTP(answer, r)
	})
}

func testPassingTrouble(t *testing.T, o operator) {
	limitOnce(t, o.world, `^github\.com/.*/runc\.sha256sum$`, 3*time.Second)
	limitOnce(t, o.world, `^ghcr\.io/.*/manifests/v`, 3*time.Second)
	o.world.Inject(t, `^dl\.k8s\.io/.*/kubelet$`, 2, outside.Status(http.StatusServiceUnavailable))
	o.world.Inject(t, `^storage\.dl\.k8s\.io/.*/kubectl$`, 1, outside.CutOff())
	o.world.Inject(t, `^storage\.dl\.k8s\.io/.*/kubeadm$`, 1, outside.Slow(2*time.Second))
	o.world.Inject(t, `^storage\.github\.com/.*\.tgz$`, 1, outside.CutOff())
	o.world.Inject(t, `^auth\.docker\.io/token$`, 1, outside.Status(http.StatusBadGateway))
	o.world.Inject(t, `^region\.registry\.k8s\.io/v2/pause/manifests/`, 1, outside.Status(http.StatusInternalServerError))
	// HTTP/2 reports a request that is dropped before its answer in a way of its own.
	o.world.Inject(t, `^github\.com/.*/runc\.a`, 1, func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	// The first blob is the image's config, and the second its layer.
	o.world.Inject(t, `^storage\.docker\.io/`, 1, outside.Slow(0))
	o.world.Inject(t, `^storage\.docker\.io/`, 1, outside.CutOff())

	made, output := o.create()
	wantContains(t, output, "again in 3s: 429", "kubelet again in 2s: 503", "kubectl again in 1s: the download broke off", "3.2-alpine again in 1s: the download broke off")
	if downloads := count(o.world.TakeRequests(), "storage.dl.k8s.io/", "/kubeadm"); downloads != 1 {
		t.Errorf("the slow download was begun %d times", downloads)
	}
	wantTheWorldsImages(t, o.world, made)
	wantContains(t, o.world.Slipway(t, o.home, "bundle", "verify", "k8s.tar").Succeed(), "match their checksums")
}

func testLastingLimit(t *testing.T, o operator) {
	o.world.Inject(t, `^docker\.io/.*/manifests/`, outside.Always, outside.RateLimit(6*time.Hour))
	wantRefusal(t, o.try(), "the rate limit is reached", "6h0m0s", "later", "put a login", "--image-mirror docker.io=HOST")
	if tries := count(o.world.TakeRequests(), "docker.io/", "/3.2-alpine"); tries != 1 {
		t.Errorf("the registry was asked %d times", tries)
	}
}

func testMovingTag(t *testing.T, o operator) {
	first, _ := o.create()
	o.world.TakeRequests()
	o.create()
	for _, request := range o.world.TakeRequests() {
		if !strings.Contains(request, outside.DockerHub) || strings.Contains(request, "/blobs/") {
			t.Errorf("with all parts in the cache, slipway asked for %s", request)
		}
	}
	o.world.Rebuild(t, config.DefaultBalancerImage)

	t.Run("while the registry refuses", func(t *testing.T) {
		o.world.Inject(t, `^storage\.docker\.io/`, outside.Always, outside.RateLimit(time.Hour))
		made, output := operator{t, o.world, o.home}.create()
		wantContains(t, output, "warning: the bundle gets the cache's "+config.DefaultBalancerImage)
		if !slices.Equal(checksums(made), checksums(first)) {
			t.Errorf("got %+v, want %+v", made.Files, first.Files)
		}
	})

	made, _ := o.create()
	wantTheWorldsImages(t, o.world, made)
	if slices.Equal(checksums(made), checksums(first)) {
		t.Error("the bundle has not changed")
	}
}

func testLockAndMovingTag(t *testing.T, o operator) {
	const repository = "--image-repository=registry.example.com"
	pinned, _ := o.create(repository, "--write-lock=bundles.lock")
	o.world.Rebuild(t, config.DefaultBalancerImage)
	o.create(repository)

	o.world.TakeRequests()
	made, _ := o.create(repository, "--lock=bundles.lock")
	if requests := o.world.TakeRequests(); len(requests) > 0 || !slices.Equal(checksums(made), checksums(pinned)) {
		t.Errorf("slipway asked for %q, and gave %+v in place of %+v", requests, made.Files, pinned.Files)
	}
	withEmptyCache := newOperator(t, o.world)
	wantRefusal(t, withEmptyCache.try("--lock", filepath.Join(o.home, "bundles.lock")), "images/haproxy.tar: got sha256:", "--write-lock")
}

func checksums(made *bundle.Bundle) (sums []string) {
	for _, file := range made.Files {
		sums = append(sums, file.SHA256)
	}
	return sums
}
