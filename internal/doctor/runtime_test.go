package doctor

import (
	"testing"
	"time"

	"slipway/internal/cri"
)

func TestRuntimeSupport(t *testing.T) {
	for _, c := range []struct{ name, version, day, ended string }{
		{"containerd", "1.6.20~ds1", "2026-12-27", "2025-08-23"},
		{"containerd", "v2.1.5", "2026-07-03", ""},
		{"containerd", "v2.1.5", "2026-07-04", "2026-07-03"},
		{"containerd", "2.0.7+unknown", "2026-12-27", ""},
		{"containerd", "v2.3.7", "2026-12-27", ""},
		{"containerd", "v2.3.7", "2028-05-01", "2028-04-30"},
		{"containerd", "v9.0.0", "2028-05-01", ""},
		{"containerd", "", "2026-12-27", ""},
		{"cri-o", "1.6.0", "2026-12-27", ""},
	} {
		noon, err := time.Parse(time.DateTime, c.day+" 12:00:00")
		must(t, err)
		var want []string
		if c.ended != "" {
			want = []string{"warning RuntimeSupport: containerd " + c.version + " is out of support: its makers' fixes ended on " + c.ended}
		}
		wantFindings(t, runtimeSupport(cri.Status{Name: c.name, Version: c.version}, noon), want...)
	}
}
