package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func put(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

func TestEmptyDirKeepsTheFolder(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(put(t, dir+"/a/b/read-only", "x"), 0o400))
	put(t, dir+"/.hidden", "x")
	must(t, EmptyDir(dir))
	left, err := os.ReadDir(dir)
	if err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
	must(t, EmptyDir(dir+"/missing"))
}

func TestMistakenFoldersAreRefused(t *testing.T) {
	root := filepath.VolumeName(t.TempDir()) + "/"
	for dir, want := range map[string]string{"": "not an absolute path", "pki": "not an absolute path", root: "root folder"} {
		_, err := resolveFolder(dir)
		wantError(t, err, want)
	}
}

func TestProxyEnv(t *testing.T) {
	t.Setenv("A_PROXY", "http://a?x=y")
	t.Setenv("b_proxy", "b")
	t.Setenv("C_PROXY", "")
	t.Setenv("D_PROXY_PORT", "1")
	got := slices.DeleteFunc(ProxyEnv(), func(v corev1.EnvVar) bool { return strings.Index(v.Name, "_") != 1 })
	if want := []corev1.EnvVar{{Name: "A_PROXY", Value: "http://a?x=y"}, {Name: "b_proxy", Value: "b"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLogFileLeavesOutEarlierRuns(t *testing.T) {
	path := put(t, t.TempDir()+"/kubelet.log", "old usage\nE1231 23:59:58.000000 1 old\r\nI0101 00:00:02.000000 1 new\r\nError: no header\n")
	newYear := time.Date(2027, 1, 1, 0, 0, 0, 0, time.Local)
	must(t, os.Chtimes(path, newYear, newYear.Add(3*time.Second)))
	for since, want := range map[time.Time]int{{}: 4, newYear: 2, newYear.Add(time.Minute): 0} {
		got, err := logFileSince(path, since)
		if err != nil || len(got) != want || (want > 0 && got[want-1] != "Error: no header") {
			t.Errorf("since %v: got %q, %v; want the last %d lines", since, got, err, want)
		}
	}
}

func TestLastLinesOfALargeFile(t *testing.T) {
	got, err := LastLines(put(t, t.TempDir()+"/log", strings.Repeat("x", 1<<20)+"\none\ntwo\n"), 5)
	if err != nil || !slices.Equal(got, []string{"one", "two"}) {
		t.Errorf("got %.20q, %v", got, err)
	}
}
