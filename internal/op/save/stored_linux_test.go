package save

import (
	"os"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/layout"
)

func TestAnEarlierReleasesClusterIDServesWithoutAnAPI(t *testing.T) {
	stored, err := os.ReadFile("../../../test/stored/testdata/4d71735/cluster-id")
	if err != nil {
		t.Fatal(err)
	}
	l := layout.Layout{Drive: t.TempDir()}
	if err := atomicfile.Write(l.Path("/var/lib/slipway/services/cluster-id"), stored, 0o600); err != nil {
		t.Fatal(err)
	}
	id, err := Scheduled{spec: &config.Spec{Layout: l}}.clusterID(t.Context())
	if err != nil || id != "752c69ddea8d" {
		t.Errorf("got %q and %v", id, err)
	}
}
