//go:build e2e && bench && linux

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"

	"slipway/internal/etcd"
	"slipway/test/harness"
)

// BenchmarkBackup saves and restores a cluster whose etcd holds random bytes, which do not compress.
func BenchmarkBackup(b *testing.B) {
	lab := harness.New(b)
	cp := lab.Host("cp")
	cp.WriteFile("/root/cluster.yaml", cp.ClusterConfig()+harness.ComponentConfigs)
	cp.Run("slipway", "init", "--config", "/root/cluster.yaml")
	var filled int
	for _, megabytes := range []int{100, 1000} {
		fill(b, lab, cp, filled, megabytes)
		filled = megabytes
		for _, command := range [][]string{{"backup", "--overwrite"}, {"restore", "--yes"}} {
			b.Run(fmt.Sprintf("%s-%dMB", command[0], megabytes), func(b *testing.B) {
				run := cp.For(b).Start("bash", "-c", `slipway "$@" /root/saved >&2 & pid=$!
while status=$(grep -E '^(VmHWM|RssAnon)' /proc/$pid/status 2>/dev/null); do echo "$status"; sleep 0.1; done; wait $pid`, "-", command[0], command[1]).Wait()
				if err := run.Err(); err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(run.Elapsed.Seconds(), "s")
				b.ReportMetric(largestMiB(run.Stdout, "VmHWM"), "peak-MiB")
				b.ReportMetric(largestMiB(run.Stdout, "RssAnon"), "unmapped-MiB")
			})
		}
	}
}

func largestMiB(samples, field string) (largest float64) {
	for _, sample := range regexp.MustCompile(field+`:\s+(\d+) kB`).FindAllStringSubmatch(samples, -1) {
		kib, _ := strconv.ParseFloat(sample[1], 64)
		largest = max(largest, kib/1024)
	}
	return largest
}

// fill writes past the API server, under a prefix that it does not read, so that its memory is not what is measured.
func fill(b *testing.B, lab *harness.Lab, cp *harness.Host, from, to int) {
	credentials, err := etcd.StackedFiles("/etc/kubernetes/pki").Load(func(path string) ([]byte, error) { return []byte(cp.ReadFile(path)), nil })
	if err != nil {
		b.Fatal(err)
	}
	conn, err := grpc.NewClient("passthrough:///"+cp.IP+":2379", grpc.WithTransportCredentials(grpccredentials.NewTLS(credentials)),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return lab.Dial(ctx, "tcp", address) }))
	for value := make([]byte, 1_000_000); err == nil && from < to; from++ {
		_, _ = rand.Read(value)
		_, err = pb.NewKVClient(conn).Put(b.Context(), &pb.PutRequest{Key: fmt.Append(nil, "/bench/", from), Value: value})
	}
	if err != nil {
		b.Fatal(err)
	}
	_ = conn.Close()
}
