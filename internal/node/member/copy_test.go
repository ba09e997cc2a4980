package member

import (
	"os"
	"path/filepath"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/etcd"
)

func TestACopyKeepsDamagedDataAndALogThatLiesElsewhere(t *testing.T) {
	local := etcd.Local{DataDir: t.TempDir(), WALDir: t.TempDir()}
	for path, content := range map[string]string{
		filepath.Join(local.DataDir, "member", "snap", "db"): "database",
		filepath.Join(local.WALDir, "0-0.wal"):               "not a log",
		filepath.Join(local.WALDir, "0.tmp"):                 "reserved",
	} {
		if err := atomicfile.Write(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	to := filepath.Join(t.TempDir(), "copy")
	if err := CopyData(t.Context(), local, to); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"snap/db": "database", "wal/0-0.wal": "not a log", "wal/0.tmp": ""} {
		if got, _ := os.ReadFile(filepath.Join(to, "member", name)); string(got) != want {
			t.Errorf("%s has %q, want %q", name, got, want)
		}
	}
	if size, err := DataSize(local); size != 17 || err != nil {
		t.Errorf("its size is %d, %v", size, err)
	}
}
