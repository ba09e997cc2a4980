package diagnose

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/cri"
	"slipway/internal/host"
)

const probeTimeout = 3 * time.Second

// containerLister is what a wait needs of the container runtime.
type containerLister interface {
	Containers(ctx context.Context, pod string) ([]cri.Container, error)
}

// machine is what a wait looks at. Either part is nil when the node lacks it.
type machine struct {
	runtime containerLister
	service host.Service
	pace    pace
}

// session is one call on a Watcher.
type session struct {
	Watcher
	machine
	close func()
	began time.Time
	http  *http.Client
	// replacing is a container that must not be the one that answers.
	replacing string
	// afterwards is set when nothing is being started, so that an old exit is as good as a new one.
	afterwards bool
	manifests  manifestCache

	// The rest belongs to whoever inspects.

	// exits keeps each pod's exits, because the kubelet deletes all but the last.
	exits map[string][]exit
	// kubeletExit is the last exit seen.
	kubeletExit exit
	// etcdUp is when the local etcd was first seen healthy.
	etcdUp time.Time
	// logs is the kubelet's log since each time asked for, in this round of inspection.
	logs map[time.Time][]string
}

func (w Watcher) begin() *session {
	s := &session{Watcher: w, began: time.Now(), close: func() {}, exits: map[string][]exit{}}
	s.manifests.parsed = map[string]*corev1.Pod{}
	// No proxy, no secret sent and nothing trusted in the answer: the components sign their own serving certificates.
	s.http = &http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true, GetClientCertificate: s.clientCertificate},
	}}
	if w.standIn != nil {
		s.machine = *w.standIn
		return s
	}
	s.pace = normalPace()
	if service, err := host.Kubelet(); err == nil {
		s.service = service
	}
	if runtime, err := cri.Dial(w.Spec.Node.CRISocket); err == nil {
		s.runtime, s.close = runtime, runtime.Close
	}
	return s
}

// clientCertificate gets past an API server that refuses anonymous requests, and an etcd that wants a certificate.
func (s *session) clientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	for _, name := range []string{"apiserver-kubelet-client", "etcd/healthcheck-client"} {
		path := s.Spec.Cluster.CertificatesDir + "/" + name
		if pair, err := tls.LoadX509KeyPair(path+".crt", path+".key"); err == nil && request.SupportsCertificate(&pair) == nil {
			return &pair, nil
		}
	}
	return &tls.Certificate{}, nil
}

// probe asks a health endpoint. A failure's error holds the checks that failed.
func (s *session) probe(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := s.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status alone will do
	var failed []string
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, "[-]") {
			failed = append(failed, strings.TrimSpace(line))
		}
	}
	return fmt.Errorf("%s answers %s: %s", url, response.Status, cmp.Or(strings.Join(failed, "; "), strings.TrimSpace(string(body))))
}

// kubeletLog is empty when the log cannot be read: a wait goes on without it.
func (s *session) kubeletLog(ctx context.Context, since time.Time) []string {
	lines, read := s.logs[since]
	if read || s.service == nil {
		return lines
	}
	lines, _ = s.service.Log(ctx, since)
	if s.logs == nil {
		s.logs = map[time.Time][]string{}
	}
	s.logs[since] = joinBlocks(lines)
	return s.logs[since]
}

// reacted reports whether the kubelet has had time to act on something that happened at a moment.
func (s *session) reacted(moment time.Time) bool {
	// The second test is for a moment in the future, left by a clock that was set back.
	return s.afterwards || time.Since(moment) > s.pace.react || time.Since(s.began) > s.pace.react
}

// again ends a remedy. One with an "or" in it comes with a closing comma, which only an "and" needs.
func (s *session) again(remedy string) string {
	if s.afterwards {
		return strings.TrimSuffix(remedy, ",") + "; it then starts again by itself"
	}
	return remedy + " and run the same command again; no reset is needed"
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
