//go:build e2e && bench && linux

package bench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/test/harness"
)

// milestones prints the first line of each container's log, and the lines that end a wait.
const milestones = `
telling='Serving securely|all system priority|cquired lease|Error retrieving lease|Set node PodCIDR|Caches are synced.*(service|endpoint slice) config|allocated clusterIPs|waiting for Kubernetes|Still waiting|Plugins not ready|timeout|CoreDNS-|Wrote subnet|resolved|Controller detected'
for log in /var/log/pods/*/*/*.log; do
  name=$(basename $(dirname $log))
  { head -n 1 $log; grep -E "$telling" $log | head -n 12; } | cut -d' ' -f1,4- | sed "s| | $name: |"
done
journalctl -q -u kubelet -u containerd -o short-iso-precise |
  grep -E 'Started kubelet|registered node|Pod CIDR|just became ready|MountVolume.SetUp failed|RunPodSandbox for.*returns|pod startup duration' | cut -d' ' -f1,3-`

// timeline is what the components logged, in seconds since a beginning.
func timeline(cp *harness.Host, began time.Time) string {
	var lines []string
	for line := range strings.Lines(cp.Try("sh", "-c", milestones).Stdout) {
		stamp, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if at, err := time.Parse(time.RFC3339Nano, strings.Replace(stamp, "+0000", "Z", 1)); err == nil && at.After(began) {
			lines = append(lines, fmt.Sprintf("%6.2f %.190s\n", at.Sub(began).Seconds(), text))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
