//go:build e2e && long && linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"slipway/test/harness"
)

// liveFleet has flannel, and serves fleetWeb. Its file starts as the one that built it.
type liveFleet struct {
	fleetFile
	all, servers, workers []*harness.Host
}

// storedFleet boots a copy of a fleet whose hosts are cp1, cp2 ... and w1, w2 ...
func storedFleet(t *testing.T, servers, workers int) liveFleet {
	t.Helper()
	describe := func(lab *harness.Lab, hosts []*harness.Host) liveFleet {
		f := liveFleet{all: hosts, servers: hosts[:servers], workers: hosts[servers:]}
		f.fleetFile = fleetFile{lab: lab, version: harness.DefaultVersion(), fleet: "manifests: [web.yaml]\n", settings: "podNetwork: flannel\n"}
		f.listHosts()
		return f
	}
	return describe(harness.Stored(t, fmt.Sprintf("a live fleet of %d and %d", servers, workers), func(lab *harness.Lab) {
		var names []string
		for i := range servers {
			names = append(names, fmt.Sprint("cp", i+1))
		}
		for i := range workers {
			names = append(names, fmt.Sprint("w", i+1))
		}
		f := describe(lab, lab.Hosts(names, harness.SSH()))
		f.write(t, "web.yaml", fleetWeb)
		f.apply(t)
		wantKubectl(t, f.servers[0], "2", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}")
	}))
}

// listHosts gives the file a line for each host, with the address that it has now.
func (f *liveFleet) listHosts() {
	f.hosts = nil
	for _, h := range f.servers {
		if len(f.workers) < 2 { // a drained worker's pods need somewhere to go
			f.hosts = append(f.hosts, fleetLine(h, "control-plane", "taints: []"))
		} else {
			f.hosts = append(f.hosts, fleetLine(h, "control-plane"))
		}
	}
	for _, h := range f.workers {
		f.hosts = append(f.hosts, fleetLine(h, "worker"))
	}
}

// underTraffic makes a change while one client writes and another calls the Service. No acknowledged write may be lost.
func (f liveFleet) underTraffic(t *testing.T, name string, change func()) {
	t.Helper()
	writer := startSteadyWriter(t, f.lab, f.servers...)
	caller := startCaller(t, f.lab, f.workers)
	began := time.Now()
	change()
	t.Logf("%s took %s", name, time.Since(began).Round(time.Second))
	caller.finish(t)
	writer.finish(t)
}

// steadyCaller calls fleetWeb's Service five times a second, through each of some nodes in turn, as a balancer outside would.
type steadyCaller struct {
	client http.Client
	// through may get other addresses while it calls.
	through []*harness.Host
	cancel  func()
	done    chan struct{}

	// These are the calling goroutine's until done is closed.
	calls, failed int
	longestGap    time.Duration
}

func startCaller(t *testing.T, lab *harness.Lab, through []*harness.Host) *steadyCaller {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	c := &steadyCaller{through: through, cancel: cancel, done: make(chan struct{})}
	c.client = http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: lab.Dial, DisableKeepAlives: true}}
	c.awaitAnswers(t, time.Minute)
	go c.call(ctx)
	return c
}

func (c *steadyCaller) ask(h *harness.Host) error {
	response, err := c.client.Get("http://" + net.JoinHostPort(h.IP, "30080") + "/")
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (c *steadyCaller) awaitAnswers(t *testing.T, timeout time.Duration) {
	t.Helper()
	for _, h := range c.through {
		harness.Eventually(t, timeout, func() error { return c.ask(h) })
	}
}

func (c *steadyCaller) call(ctx context.Context) {
	defer close(c.done)
	lastAnswer := time.Now()
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		err := c.ask(c.through[c.calls%len(c.through)])
		c.calls++
		c.longestGap = max(c.longestGap, time.Since(lastAnswer))
		if err != nil {
			c.failed++
			continue
		}
		lastAnswer = time.Now()
	}
}

// finish checks that the Service answers through every node, and stops calling.
func (c *steadyCaller) finish(t *testing.T) {
	t.Helper()
	c.awaitAnswers(t, 10*time.Second)
	c.cancel()
	<-c.done
	t.Logf("%d of %d calls to the Service failed; the longest gap between two answers: %s", c.failed, c.calls, c.longestGap.Round(100*time.Millisecond))
}
