//go:build e2e && bench && linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// cost is that of the operator's slipway, for one apply.
type cost struct{ seconds, cpuSeconds, peakMiB, sentMiB float64 }

// BenchmarkFleet installs and joins bare workers with one apply, in a new cluster for each size.
func BenchmarkFleet(b *testing.B) {
	const few, many = 2, 20
	costs := map[int]cost{}
	for _, workers := range []int{few, many} {
		b.Run(fmt.Sprint(workers, "-workers"), func(b *testing.B) {
			c := joinWorkers(b, workers)
			costs[workers] = c
			b.ReportMetric(c.seconds, "s")
			b.ReportMetric(c.cpuSeconds, "cpu-s")
			b.ReportMetric(c.peakMiB, "peak-MiB")
			b.ReportMetric(c.sentMiB, "MiB-to-a-worker")
		})
	}
	if len(costs) < 2 {
		return
	}
	fmt.Printf("%d times the workers: %.1f times the time, %.1f times the CPU, %.1f times the memory\n", many/few,
		costs[many].seconds/costs[few].seconds, costs[many].cpuSeconds/costs[few].cpuSeconds, costs[many].peakMiB/costs[few].peakMiB)
}

func joinWorkers(b *testing.B, count int) cost {
	lab := harness.New(b)
	names := []string{"cp1"}
	for n := range count {
		names = append(names, fmt.Sprint("w", n+1))
	}
	hosts := lab.Hosts(names, harness.Bare())
	applyFleet(b, lab, hosts[:1])
	measured := applyFleet(b, lab, hosts)
	if nodes := strings.Fields(hosts[0].Kubectl("get", "nodes", "-o", "name")); len(nodes) != len(hosts) {
		b.Fatalf("the cluster has only %v", nodes)
	}
	received := hosts[1].Shell(`awk '$1 == "eth0:" {print $2}' /proc/net/dev`)
	measured.sentMiB = must(strconv.ParseFloat(strings.TrimSpace(received), 64)) / (1 << 20)
	return measured
}

// applyFleet makes the first host the control plane.
func applyFleet(b *testing.B, lab *harness.Lab, hosts []*harness.Host) cost {
	text := "apiVersion: slipway/v1alpha1\nkind: Fleet\nbundle: " + lab.Bundle(harness.DefaultVersion()).Dir + "\nhosts:\n"
	role := "control-plane"
	for _, host := range hosts {
		text += fmt.Sprintf("- {address: %s, role: %s}\n", host.IP, role)
		role = "worker"
	}
	file := filepath.Join(lab.SSH().Home, "fleet.yaml")
	if err := os.WriteFile(file, []byte(text+"---\n"+hosts[0].ClusterConfig()+harness.ComponentConfigs), 0o600); err != nil {
		b.Fatal(err)
	}
	apply := lab.Slipway("apply", "--yes", "-f", file)
	peak := peakMiB(apply)
	result := apply.Wait()
	if err := result.Err(); err != nil {
		b.Fatal(err)
	}
	return cost{result.Elapsed.Seconds(), result.CPU.Seconds(), peak, 0}
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// peakMiB watches a process to its end. The figure that wait gives would include the parent's memory.
func peakMiB(p *harness.Process) (peak float64) {
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		if mark := highWaterMark.FindSubmatch(status); mark != nil {
			kib, _ := strconv.ParseFloat(string(mark[1]), 64)
			peak = kib / 1024
		}
		select {
		case <-p.Done():
			return peak
		case <-time.After(50 * time.Millisecond):
		}
	}
}
