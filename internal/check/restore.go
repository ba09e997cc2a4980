package check

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// Restore is Init for a host on which a control plane is restored. own must also claim the control plane
// that is there now. snapshotBytes is what is still to be unpacked into etcd's data folder.
func Restore(ctx context.Context, spec *config.Spec, own Own, snapshotBytes int64) finding.List {
	m := thisMachine()
	found := m.init(ctx, spec, own)
	if spec.ExternalEtcd() { // its client files are still in the backup
		return slices.DeleteFunc(found, func(f finding.Finding) bool { return f.Name == etcdFilesCheck })
	}
	dir := spec.Cluster.Etcd.Local.DataDir
	// Old data is moved aside. The snapshot is unpacked, and then copied.
	found = slices.DeleteFunc(found, func(f finding.Finding) bool { return f.Name == pathCheck("DirAvailable", dir) })
	if snapshotBytes > 0 {
		found = append(found, m.room(dir, 2*uint64(snapshotBytes)+etcdRoom)...)
	}
	return found
}
