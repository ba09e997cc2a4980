package inventory

import (
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
)

func TestFilesAreReadForTheirHosts(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{"one": 1, "tree/a": 1, "tree/sub/b": 1, "tree/.git/config": 1, "huge": maxFileSize + 1} {
		if err := atomicfile.Write(filepath.Join(dir, name), make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	read := func(listed ...config.FleetFile) string {
		s := &Fleet{File: &config.File{Name: filepath.Join(dir, "fleet.yaml")}, Fleet: config.Fleet{Files: listed}, Lines: []*Line{
			{FleetHost: config.FleetHost{Name: "c1", Role: config.ControlPlaneRole}},
			{FleetHost: config.FleetHost{Name: "w1", Role: config.WorkerRole}},
		}}
		if err := s.readFiles().Err(); err != nil {
			return err.Error()
		}
		var paths []string
		for _, h := range s.Lines {
			for _, file := range h.Files {
				paths = append(paths, h.Name+":"+file.Path)
			}
		}
		return strings.Join(paths, " ")
	}
	for want, listed := range map[string][]config.FleetFile{
		"c1:/t/a c1:/t/sub/b w1:/etc/one": {{Source: "tree", Path: "/t/", Role: config.ControlPlaneRole}, {Source: "one", Path: "/etc/", Role: config.WorkerRole}},
		"/t/a/x collides":                 {{Source: "tree", Path: "/t"}, {Source: "one", Path: "/t/a/x"}},
		"larger than 4 MiB":               {{Source: "huge", Path: "/huge"}},
		"cannot be read":                  {{Source: "missing", Path: "/missing"}},
	} {
		if got := read(listed...); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
