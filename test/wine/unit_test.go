//go:build e2e && linux

package wine

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestWindowsUnits runs the unit tests of every package that has tests for Windows alone.
func TestWindowsUnits(t *testing.T) {
	m := Offline(t)
	folders := packagesWithWindowsTests(t)
	m.must(os.MkdirAll(m.Path("k"), 0o755))
	Go(t, append([]string{"test", "-c", "-vet=off", "-overlay", overlay(m, folders), "-ldflags=-checklinkname=0", "-o", m.Path("k") + "/"}, folders...)...)
	for _, folder := range folders {
		name := filepath.Base(folder)
		result := m.Try(name+".test.exe", "-test.v")
		passed := strings.Count(result.Stdout, "--- PASS")
		if result.Status != 0 || passed == 0 || strings.Contains(result.Stdout, "--- SKIP") {
			t.Error(result)
		}
		t.Logf("%s: %d passed", name, passed)
	}
}

func packagesWithWindowsTests(t *testing.T) (folders []string) {
	for line := range strings.Lines(Go(t, "list", "-f", "{{.Dir}}\t{{.TestGoFiles}}", "slipway/internal/...")) {
		if folder, tests, _ := strings.Cut(line, "\t"); strings.Contains(tests, "_windows_test.go") {
			folders = append(folders, folder)
		}
	}
	if len(folders) == 0 {
		t.Fatal("found no package with Windows tests")
	}
	return folders
}

// overlay adds testdata/removeall.go.txt to the tests of each package.
func overlay(m *Machine, folders []string) string {
	source, err := os.ReadFile("testdata/removeall.go.txt")
	m.must(err)
	dir, added := m.t.TempDir(), map[string]string{}
	for _, folder := range folders {
		name := filepath.Base(folder)
		file := filepath.Join(dir, name+".go")
		m.must(os.WriteFile(file, []byte(strings.Replace(string(source), "PACKAGE", name, 1)), 0o644))
		added[filepath.Join(folder, "wine_test.go")] = file
	}
	content, err := json.Marshal(struct{ Replace map[string]string }{added})
	m.must(err)
	m.must(os.WriteFile(dir+"/overlay.json", content, 0o644))
	return dir + "/overlay.json"
}
