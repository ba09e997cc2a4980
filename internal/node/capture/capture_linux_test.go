package capture

import (
	"context"
	"io"
	"strings"
	"testing"

	"slipway/internal/etcd"
)

func TestASnapshotThatWouldFillTheDiskIsNotBegun(t *testing.T) {
	for bytes, fits := range map[int64]bool{1 << 20: true, 1 << 60: false} {
		source := func(_ context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
			_, err := begin(etcd.Snapshot{Bytes: bytes})
			return etcd.Snapshot{}, err
		}
		begun := false
		_, err := withRoom(source, t.TempDir()+"/not/made/yet")(t.Context(), func(etcd.Snapshot) (io.Writer, error) {
			begun = true
			return io.Discard, nil
		})
		if begun != fits || !fits && (err == nil || !strings.Contains(err.Error(), "MiB needed")) {
			t.Errorf("%d bytes: begun is %t, with %v", bytes, begun, err)
		}
	}
}
