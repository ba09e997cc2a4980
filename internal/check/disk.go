package check

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"slipway/internal/finding"
)

const (
	diskCheck = "DiskSpace"
	mebibyte  = 1 << 20
	// etcdRoom is two log segments, which etcd allocates as it starts.
	etcdRoom = 128 * mebibyte
	// kubeletRoom is enough for certificates, manifests and the first logs.
	kubeletRoom = mebibyte
)

// spaceAt measures the file system that holds dir, or will hold it. A total of 0 means that nothing is known.
func (m *machine) spaceAt(dir string) (free, total uint64) {
	for !m.exists(dir) && path.Dir(dir) != dir {
		dir = path.Dir(dir)
	}
	free, total, err := m.diskSpace(m.root + dir)
	if err != nil {
		return 0, 0
	}
	return free, total
}

func (m *machine) room(dir string, least uint64) finding.List {
	if free, total := m.spaceAt(dir); total > 0 && free < least {
		return finding.List{finding.Errorf(diskCheck, "the disk that holds %s is full: %d MiB free, %d MiB needed", dir, free/mebibyte, least/mebibyte).
			Next("free some space there, or mount a larger disk")}
	}
	return nil
}

func (m *machine) etcdSpace(dir string) finding.List { return m.room(dir, etcdRoom) }

func (m *machine) kubeletSpace(n *subject, kubelet *kubeletSettings) finding.List {
	dir := cmp.Or(kubelet.text("root-dir", ""), n.layout.KubeletDir())
	for _, written := range []string{dir, n.layout.KubernetesDir()} {
		if full := m.room(written, kubeletRoom); full != nil {
			return full
		}
	}
	free, total := m.spaceAt(dir)
	threshold := kubelet.diskEviction()
	if total == 0 || free >= thresholdBytes(threshold, total) {
		return nil
	}
	return finding.List{finding.Warnf(diskCheck, "the disk that holds %s is nearly full: %d MiB free of %d, and the kubelet evicts pods below %s",
		dir, free/mebibyte, total/mebibyte, threshold).Next("free some space there, or lower evictionHard's nodefs.available")}
}

func thresholdBytes(threshold string, total uint64) uint64 {
	if number, isShare := strings.CutSuffix(threshold, "%"); isShare {
		percent, _ := strconv.ParseFloat(number, 64)
		if percent <= 0 || percent >= 100 { // either end turns eviction off
			return 0
		}
		return uint64(percent / 100 * float64(total))
	}
	quantity, _ := resource.ParseQuantity(threshold)
	return uint64(max(0, quantity.Value()))
}
