package release

import (
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// containerdLastDays is from containerd's RELEASES.md. Where that gives only a month, it is the month's last day.
var containerdLastDays = map[string]string{
	"1.5": "2023-02-28",
	"1.6": "2025-08-23",
	"1.7": "2026-09-30",
	"2.0": "2027-03-31",
	"2.1": "2026-07-03",
	"2.2": "2026-11-06",
	"2.3": "2028-04-30",
}

// ContainerdUnsupported reports a containerd whose line is past its last day of support.
// A line that the table lacks is taken for a newer one.
func ContainerdUnsupported(text string, now time.Time) (lastDay string, unsupported bool) {
	v, err := version.ParseGeneric(text)
	if err != nil {
		return "", false
	}
	lastDay, listed := containerdLastDays[minorOf(v)]
	return lastDay, listed && now.UTC().Format(time.DateOnly) > lastDay
}

// OldestContainerd is the first containerd on which the kubelet of a version starts. CRI v1 came with 1.6, and its RuntimeConfig with 2.0.
func OldestContainerd(kubelet string) string {
	if parsed, err := version.ParseGeneric(kubelet); err == nil && (Release{kubelet: parsed}).KubeletNeedsRuntimeConfig() {
		return "2.0.0"
	}
	return "1.6.0"
}
