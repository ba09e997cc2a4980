package upgrade

import (
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey/surveytest"
)

func TestABundleMustNameItsImagesAsTheClusterDoes(t *testing.T) {
	const own = "registry.example.com/k8s"
	for name, c := range map[string]struct {
		cluster, bundled string
		installed, warns bool
	}{
		"the usual names":          {cluster: "registry.k8s.io"},
		"more names than needed":   {bundled: own},
		"the cluster's names":      {cluster: own, bundled: own},
		"Docker Hub's short names": {cluster: "ada", bundled: "docker.io/ada"},
		"only the usual names":     {cluster: own, warns: true},
		"another cluster's names":  {cluster: own, bundled: "example.com", warns: true},
		"nothing to install":       {cluster: own, installed: true},
	} {
		f := surveytest.Built("c1")
		h := f.Host("c1")
		manifest := bundle.Manifest{KubernetesVersion: h.Facts.Kubelet, ImageRepository: c.bundled}
		h.Supply = inventory.SupplyOf(&bundle.Bundle{Manifest: manifest}, "k8s.tar", "fleet.yaml:3")
		p, found := Choose(f.Snapshot, &Journey{}, nil)
		if found != nil {
			t.Fatal(found)
		}
		h.Facts.Joined = c.installed
		p.Cluster.ImageRepository = c.cluster
		found = p.CheckImageNames()
		if warns := len(found) == 1 && strings.HasSuffix(found[0].Remedy, "--image-repository "+own); warns != c.warns || len(found) > 1 {
			t.Errorf("%s: got %v", name, found)
		}
	}
}
