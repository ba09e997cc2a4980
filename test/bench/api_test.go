//go:build e2e && bench && linux

package bench

import (
	"context"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/test/harness"
)

const pollInterval = 50 * time.Millisecond

// observer asks a cluster's API from this process, which costs the hosts far less than kubectl would.
type observer struct {
	client *http.Client
	server string
}

func observe(b *testing.B, lab *harness.Lab, cp *harness.Host) observer {
	b.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(cp.ReadFile("/etc/kubernetes/admin.conf")))
	if err != nil {
		b.Fatal(err)
	}
	config.Dial, config.Timeout, config.NextProtos = lab.Dial, time.Second, []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		b.Fatal(err)
	}
	return observer{client: client, server: config.Host}
}

func (o observer) finds(path string) bool {
	response, err := o.client.Get(o.server + path)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// longestOutage is the longest time between two reads that reached etcd, until ctx ends.
func (o observer) longestOutage(ctx context.Context) time.Duration {
	var longest time.Duration
	for last := time.Now(); ; time.Sleep(4 * pollInterval) {
		ended := ctx.Err() != nil
		if o.finds("/api/v1/namespaces/default") || ended {
			longest, last = max(longest, time.Since(last)), time.Now()
		}
		if ended {
			return longest
		}
	}
}

// until returns as soon as done does, where harness.Eventually would back off.
func until(b *testing.B, what string, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			b.Fatalf("still waiting for %s", what)
		}
	}
}
