package upgrade

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/ui"
)

func TestBundlesFromMirrorsAreHeldToTheLock(t *testing.T) {
	t.Setenv("SLIPWAY_CACHE", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	dir := t.TempDir()
	another := bundle.Manifest{Source: bundle.Upstream, KubernetesVersion: surveytest.Older, Arch: "amd64"}
	if err := another.WriteLock(filepath.Join(dir, "bundles.lock")); err != nil {
		t.Fatal(err)
	}
	f := surveytest.Built("c1")
	f.Fleet.File.Name = filepath.Join(dir, "fleet.yaml")
	f.Fleet.UpgradePath = &config.UpgradePath{ReleaseMirror: mirror.URL, RuntimeMirror: mirror.URL, ImageMirror: mirror.URL, Lock: "bundles.lock"}
	p := &Planner{fleet: f.Snapshot, journey: &Journey{}}
	session := &engine.Session{Options: engine.Options{Report: func(ui.Event) {}}}

	err := p.makeBundle(t.Context(), session, surveytest.Newer, &bundle.Bundle{Manifest: another})
	if err == nil || !strings.Contains(err.Error(), "does not pin Kubernetes "+surveytest.Newer) {
		t.Errorf("got %v", err)
	}
}
