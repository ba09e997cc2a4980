package restore

import (
	"maps"
	"slices"
	"testing"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/nodetest"
	"slipway/internal/release"
	"slipway/internal/render"
)

func TestARestoredAPIServerDialsItsOwnMember(t *testing.T) {
	stacked := nodetest.ControlPlaneAt(t, "v1.34.3")
	stacked.Cluster.Etcd.Local.ExtraArgs = []config.Arg{{Name: "quota-backend-bytes", Value: "4096"}}
	hosted := stacked.WithEtcdAt([]string{"https://192.0.2.31:2379", "https://192.0.2.32:2379"})
	usual := release.TagOf(stacked.Image(layout.Etcd))
	for name, c := range map[string]struct {
		stored        *config.Spec
		version, want string
	}{
		"etcd hosts":                   {hosted, "3.6.1", usual},
		"etcd hosts at an older minor": {hosted, "3.5.21", "3.5.21-0"},
		"half way back":                {stacked, "3.6.1", usual},
	} {
		archive := &backup.Archive{Manifest: backup.Manifest{Files: backup.Files{}}}
		archive.Etcd.Snapshot = &backup.Snapshot{Version: c.version}
		state := node.State{Rendered: map[string]string{}}
		for _, component := range c.stored.Components() {
			source := c.stored
			if component == layout.APIServer {
				source = hosted
			}
			pod, err := render.StaticPod(source, component)
			if err != nil {
				t.Fatal(err)
			}
			content, _ := render.Manifest(pod)
			archive.Files.Replace(stacked.Layout.Manifest(component), content)
			state.Rendered[stacked.Layout.Manifest(component)] = node.Hash(content)
		}
		r := &run{spec: c.stored, archive: archive, files: maps.Clone(archive.Files), state: state}
		if err := r.fitPods(); err != nil {
			t.Fatal(err)
		}
		if err := r.fitEtcd(); err != nil {
			t.Fatal(err)
		}
		if dialled := etcd.ServersOf(r.pods[layout.APIServer]); !slices.Equal(dialled, []string{"https://127.0.0.1:2379"}) {
			t.Errorf("%s: it dials %v", name, dialled)
		}
		own := r.pods[layout.Etcd]
		if render.ImageTag(own) != c.want || render.FlagValue(own, "quota-backend-bytes") != "4096" {
			t.Errorf("%s: its member is %+v", name, render.MainContainer(own))
		}
		for _, component := range []string{layout.APIServer, layout.Etcd} {
			if path := stacked.Layout.Manifest(component); r.state.Rendered[path] != node.Hash(r.files[path].Content) {
				t.Errorf("%s: the manifest of %s would count as a hand edit", name, component)
			}
		}
	}
}
