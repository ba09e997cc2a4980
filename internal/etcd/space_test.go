package etcd

import (
	"fmt"
	"testing"

	"slipway/internal/metrics"
)

func TestASlowDiskShowsInTheMetrics(t *testing.T) {
	for fast, slow := range map[int]bool{1990: false, 1900: true} {
		var m MemberHealth
		m.measure(metrics.Parse(fmt.Appendf(nil, `# TYPE etcd_server_quota_backend_bytes gauge
etcd_server_quota_backend_bytes 2.147483648e+09
# TYPE etcd_disk_wal_fsync_duration_seconds histogram
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.256"} 100
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.512"} %d
etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"} 2000
etcd_disk_wal_fsync_duration_seconds_sum 9
etcd_disk_wal_fsync_duration_seconds_count 2000
`, fast)))
		if (m.SlowDisk != "") != slow || m.QuotaBytes != 2<<30 {
			t.Errorf("with %d fast syncs: %+v", fast, m)
		}
	}
}

func TestWhenADefragmentationIsWorthIt(t *testing.T) {
	for sizes, want := range map[[2]int64]bool{{50, 5}: false, {400, 300}: false, {400, 200}: true, {850, 800}: false, {850, 700}: true} {
		if got := (Health{{DBBytes: sizes[0] << 20, UsedBytes: sizes[1] << 20, QuotaBytes: 1000 << 20}}).WorthDefragmenting(); got != want {
			t.Errorf("%v MiB: %t", sizes, got)
		}
	}
}
