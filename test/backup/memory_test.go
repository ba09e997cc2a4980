//go:build e2e && long && linux

package backup

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"filippo.io/age"

	"slipway/internal/backup"
	"slipway/test/harness"
)

func TestMemoryWithAGigabyteOfData(t *testing.T) {
	const valueBytes, values, limit = 256 << 10, 4096, 150_000_000
	client, _ := start(t, harness.DefaultVersion(), newMember(t, "large"))
	root := controlPlane(t, client)
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
	for i := range values {
		_, _ = random.Read(value) // it never fails
		_, err := client.Put(t.Context(), fmt.Sprint("/filler/", i), string(value))
		ok(t, err)
	}
	identity, err := age.GenerateX25519Identity()
	ok(t, err)
	for _, args := range [][]string{
		{"backup", "/large"},
		{"backup", "/large", "--overwrite", "--passphrase-file=/passphrase"},
		{"restore", "/large", "--verify-only", "--passphrase-file=/passphrase"},
		{"backup", "/large", "--overwrite", "--recipient=" + identity.Recipient().String()},
	} {
		state := wantOutput(t, root, true, "a snapshot of", args...)
		// A child's peak counts the process that started it too, so this is an upper bound.
		peak := state.SysUsage().(*syscall.Rusage).Maxrss << 10
		t.Logf("%v: %d MB at most, %.1f s of CPU", args, peak/1e6, (state.UserTime() + state.SystemTime()).Seconds())
		if peak > limit {
			t.Errorf("%v took %d MB", args, peak/1e6)
		}
	}
	archive, err := backup.Open(t.Context(), root+"/large", []age.Identity{identity})
	ok(t, err)
	if size := archive.Etcd.Snapshot.Bytes; size < valueBytes*values {
		t.Errorf("the snapshot has only %d bytes", size)
	}
}
