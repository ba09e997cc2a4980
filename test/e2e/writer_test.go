//go:build e2e && linux

package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/kube"
	"slipway/test/harness"
)

// steadyWriter creates ten ConfigMaps a second, each through the first API server that takes it.
type steadyWriter struct {
	// connect reads the first control plane's admin.conf anew, which a rotation changes.
	connect func() (*kube.Client, error)
	client  *kube.Client
	// servers may get other addresses while it writes.
	servers []*harness.Host
	cancel  func()
	done    chan struct{}

	// These are the writing goroutine's until done is closed.
	acknowledged []string
	// refused counts the writes that no server took.
	refused     int
	lastRefusal error
	// repeated has the errors of each write that was made again with new credentials.
	repeated []error
	// outages are the gaps of over a second between two acknowledged writes.
	outages []time.Duration
}

func startSteadyWriter(t *testing.T, lab *harness.Lab, controlPlanes ...*harness.Host) *steadyWriter {
	t.Helper()
	connect := func() (*kube.Client, error) {
		config, err := clientcmd.RESTConfigFromKubeConfig([]byte(controlPlanes[0].Try("cat", "/etc/kubernetes/admin.conf").Stdout))
		if err != nil {
			return nil, err
		}
		config.Dial, config.Timeout = lab.Dial, 2*time.Second
		return kube.New(config)
	}
	client, err := connect()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	w := &steadyWriter{connect: connect, client: client, servers: controlPlanes, cancel: cancel, done: make(chan struct{})}
	go w.write(ctx)
	return w
}

func (w *steadyWriter) at(server *harness.Host) *kube.Client {
	return w.client.At("https://" + net.JoinHostPort(server.IP, "6443"))
}

func (w *steadyWriter) write(ctx context.Context) {
	defer close(w.done)
	for last := time.Now(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		failures := w.writeOne(ctx)
		// A rotation of the CA asks every client to fetch its kubeconfig again. This one does so when a server rejects the old one.
		if slices.ContainsFunc(failures, hasOldCredentials) {
			w.followCredentials()
			if len(failures) == len(w.servers) {
				w.repeated = append(w.repeated, errors.Join(failures...))
				failures = w.writeOne(ctx)
			}
		}
		if len(failures) == len(w.servers) {
			w.refused++
			w.lastRefusal = fmt.Errorf("at %s: %w", time.Now().Format(time.TimeOnly), errors.Join(failures...))
			continue
		}
		if gap := time.Since(last); gap > time.Second {
			w.outages = append(w.outages, gap.Round(100*time.Millisecond))
		}
		last = time.Now()
	}
}

// writeOne returns the errors of the servers that it tried in vain. The one that takes the write is asked first from then on.
func (w *steadyWriter) writeOne(ctx context.Context) (failures []error) {
	for i, server := range w.servers {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("write-", time.Now().UnixNano())}}
		_, err := kube.Create(context.WithoutCancel(ctx), w.at(server), kube.ConfigMaps.In("default"), object)
		if err == nil {
			w.acknowledged = append(w.acknowledged, object.Name)
			w.servers = slices.Concat(w.servers[i:], w.servers[:i])
			break
		}
		failures = append(failures, err)
	}
	return failures
}

func hasOldCredentials(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || apierrors.IsUnauthorized(err)
}

func (w *steadyWriter) followCredentials() {
	if client, err := w.connect(); err == nil {
		w.client = client
	}
}

// finish stops writing, and checks that every server has every acknowledged write.
func (w *steadyWriter) finish(t *testing.T) {
	t.Helper()
	w.cancel()
	<-w.done
	w.followCredentials()
	t.Logf("%d writes acknowledged and %d refused; outages: %v", len(w.acknowledged), w.refused, w.outages)
	const mostShown = 5
	for _, cause := range w.repeated[:min(len(w.repeated), mostShown)] {
		t.Logf("a write was made again with new credentials, after:\n%v", cause)
	}
	if len(w.acknowledged) < 20 {
		t.Errorf("only %d writes were acknowledged", len(w.acknowledged))
	}
	for _, server := range w.servers {
		var stored []corev1.ConfigMap
		harness.Eventually(t, 30*time.Second, func() (err error) {
			stored, err = kube.List[corev1.ConfigMap](t.Context(), w.at(server), kube.ConfigMaps.In("default"))
			return err
		})
		lost := slices.DeleteFunc(slices.Clone(w.acknowledged), func(name string) bool {
			return slices.ContainsFunc(stored, func(object corev1.ConfigMap) bool { return object.Name == name })
		})
		if len(lost) > 0 {
			t.Errorf("%s lacks %d acknowledged writes, the first being %s", server.Name, len(lost), lost[0])
		}
	}
}

// finishWithNoneRefused is finish for a cluster in which some server must take every write.
func (w *steadyWriter) finishWithNoneRefused(t *testing.T) {
	t.Helper()
	w.finish(t)
	if w.refused > 0 {
		t.Errorf("%d times, no API server took a write; last %v", w.refused, w.lastRefusal)
	}
}
