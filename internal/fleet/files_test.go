package fleet

import (
	"path/filepath"
	"slices"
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
		s := bare("c1 w1")
		s.file.Name, s.fleet.Files = filepath.Join(dir, "fleet.yaml"), listed
		if err := s.readFiles().Err(); err != nil {
			return err.Error()
		}
		var paths []string
		for _, h := range s.hosts {
			for _, file := range h.files {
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

func TestAFileThatDiffersBetweenControlPlanes(t *testing.T) {
	s := built("c1 c2 c3")
	for _, h := range s.hosts {
		h.facts.NamedFiles = map[string]string{"/audit.yaml": "same", "/other.yaml": "same"}
	}
	s.host("c2").facts.NamedFiles["/audit.yaml"] = "edited"
	if found := s.unequalFiles(); len(found) != 1 || !strings.Contains(found[0].Summary, "/audit.yaml") || !slices.Contains(found[0].Evidence, "one version on c2") {
		t.Errorf("got %v", found)
	}
}
