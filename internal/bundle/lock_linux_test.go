package bundle

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestUnderALockNoDownloadedKubeadmRuns(t *testing.T) {
	m := newMirror(t)
	m.publish(t, runtime.GOARCH, listingKubeadm)
	m.lock(t)
	if tags := m.ensure(t).Tags()[unknownPatch]; tags.Etcd != "3.6.99-0" {
		t.Errorf("the bundle has %s, and not the lock's tags", tags)
	}

	mark := filepath.Join(t.TempDir(), "ran")
	m.publish(t, runtime.GOARCH, "#!/bin/sh\ntouch "+mark)
	m.options.CacheDir = t.TempDir()
	_, err := Ensure(t.Context(), m.options)
	wantFinding(t, err, "bin/kubeadm: got")
	if _, err := os.Stat(mark); err == nil {
		t.Error("the swapped kubeadm ran")
	}
}
