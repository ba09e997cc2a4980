package discovery

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

const (
	testToken = "abcdef.0123456789abcdef"
	announced = "https://cluster.example:6443"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA() pki.Authority {
	return must(pki.NewAuthority("kubernetes", must(pki.NewKey(config.ECDSAP256)), time.Now(), 24*time.Hour))
}

// apiServer serves cluster-info and nothing else.
type apiServer struct {
	*httptest.Server
	ca pki.Authority

	mu             sync.Mutex
	info           map[string]string
	status         int
	authorizations []string
	afterRequest   func()
}

func newAPIServer(t *testing.T, issued time.Time) *apiServer {
	s := &apiServer{ca: newCA(), status: http.StatusOK}
	s.announce(s.ca.Bundle...)
	profile := pki.Profile{CommonName: "kube-apiserver", IPs: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, key, err := s.ca.Credentials(profile, config.ECDSAP256, issued, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.authorizations = append(s.authorizations, r.Header.Get("Authorization"))
		w.WriteHeader(s.status)
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: s.info})
		if s.afterRequest != nil {
			s.afterRequest()
		}
	}))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(cert, key))}}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func clusterOnly(server string, bundle ...*x509.Certificate) []byte {
	return must(clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: server, CertificateAuthorityData: pki.EncodeCerts(bundle...)},
	}}))
}

func (s *apiServer) announce(bundle ...*x509.Certificate) {
	kubeconfig := string(clusterOnly(announced, bundle...))
	id, secret, _ := strings.Cut(testToken, ".")
	s.info = map[string]string{"kubeconfig": kubeconfig, "jws-kubeconfig-" + id: must(jws.ComputeDetachedSignature(kubeconfig, id, secret))}
}

func (s *apiServer) byToken() config.Discovery {
	return config.Discovery{BootstrapToken: &config.BootstrapTokenDiscovery{
		Token: testToken, APIServerEndpoint: s.Listener.Addr().String(), CACertHashes: pki.Pins(s.ca.Bundle),
	}}
}

func current(t *testing.T, found *clientcmdapi.Config, err error) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	cluster, user, err := pki.Current(found)
	if err != nil {
		t.Fatal(err)
	}
	return cluster, user
}

func TestTokenFindsTheAnnouncedClusterAndIsNeverSent(t *testing.T) {
	server := newAPIServer(t, time.Now())
	server.announce(newCA().Cert(), server.ca.Cert())
	source := server.byToken()
	source.BootstrapToken.CACertHashes = []string{pki.Pin(newCA().Cert()), strings.ToUpper(pki.Pin(server.ca.Cert()))}
	source.TLSBootstrapToken = "zzzzzz.0123456789abcdef"

	found, err := Find(t.Context(), source, Options{})
	cluster, user := current(t, found, err)
	if cluster.Server != announced || len(must(pki.ParseCerts(cluster.CertificateAuthorityData))) != 2 || user.Token != source.TLSBootstrapToken {
		t.Errorf("found %+v as %+v", cluster, user)
	}
	if got := server.authorizations; len(got) != 2 || got[0]+got[1] != "" {
		t.Errorf("want two anonymous requests, got %q", got)
	}
}

func TestTokenThatIsSignedLateWarnsAndThenSucceeds(t *testing.T) {
	server := newAPIServer(t, time.Now())
	delete(server.info, "jws-kubeconfig-abcdef")
	var warnings finding.List
	found, err := Find(t.Context(), server.byToken(), Options{patience: time.Millisecond, Warn: func(f finding.Finding) {
		warnings = append(warnings, f)
		server.mu.Lock()
		defer server.mu.Unlock()
		server.announce(server.ca.Bundle...)
	}})
	if _, user := current(t, found, err); user.Token != testToken {
		t.Errorf("token %q", user.Token)
	}
	if len(warnings) != 1 || warnings[0].Name != "BootstrapToken" || warnings[0].Severity != finding.Warning {
		t.Errorf("warnings: %+v", warnings)
	}
}

func TestTokenFailures(t *testing.T) {
	type source = config.BootstrapTokenDiscovery
	for name, c := range map[string]struct {
		issued      time.Duration
		spoil       func(*apiServer, *source)
		finding     string
		keepsTrying bool
	}{
		"wrong pin":    {spoil: func(_ *apiServer, d *source) { d.CACertHashes = pki.Pins(newCA().Bundle) }, finding: "CACertHash"},
		"no pin":       {spoil: func(_ *apiServer, d *source) { d.CACertHashes = nil }, finding: "CACertHash"},
		"wrong secret": {spoil: func(_ *apiServer, d *source) { d.Token = "abcdef.0123456789abcdee" }, finding: "BootstrapToken"},
		"wrong pin though skipping is allowed": {spoil: func(_ *apiServer, d *source) {
			d.CACertHashes, d.UnsafeSkipCAVerification = pki.Pins(newCA().Bundle), true
		}, finding: "CACertHash"},
		"another answer over verified TLS": {spoil: func(s *apiServer, _ *source) {
			s.afterRequest = func() { s.announce(s.ca.Cert(), newCA().Cert()) }
		}, finding: "ClusterInfo"},
		"server without the pinned CA's key": {spoil: func(s *apiServer, d *source) {
			other := newCA()
			s.announce(other.Cert())
			d.CACertHashes = pki.Pins(other.Bundle)
		}, finding: "DiscoveryEndpoint", keepsTrying: true},
		"unknown token":  {spoil: func(_ *apiServer, d *source) { d.Token = "zzzzzz.0123456789abcdef" }, finding: "BootstrapToken", keepsTrying: true},
		"nobody answers": {spoil: func(s *apiServer, _ *source) { s.Close() }, finding: "DiscoveryEndpoint", keepsTrying: true},
		"no anonymous":   {spoil: func(s *apiServer, _ *source) { s.status = http.StatusUnauthorized }, finding: "ClusterInfo", keepsTrying: true},
		"clock behind":   {issued: time.Hour, finding: "ClockSkew", keepsTrying: true},
		"expired":        {issued: -2 * time.Hour, finding: "CertificateExpired", keepsTrying: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := newAPIServer(t, time.Now().Add(c.issued))
			discovery := server.byToken()
			if c.spoil != nil {
				c.spoil(server, discovery.BootstrapToken)
			}
			// A warning shows that it would go on, so the test need not sit the timeout out.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var warning finding.Finding
			_, err := Find(ctx, discovery, Options{patience: time.Nanosecond, Warn: func(f finding.Finding) { warning = f; cancel() }})
			got := finding.From(err)[0]
			if c.keepsTrying {
				got = warning
			}
			if got.Name != c.finding || got.Remedy == "" || errors.Is(err, context.Canceled) != c.keepsTrying {
				t.Errorf("got %+v, and the error %v", got, err)
			}
			if strings.Contains(got.Error(), "0123456789abcde") {
				t.Errorf("the secret is in %q", got.Error())
			}
		})
	}
}

func TestTimeoutReportsTheCause(t *testing.T) {
	server := newAPIServer(t, time.Now())
	server.Close()
	_, err := Find(t.Context(), server.byToken(), Options{Timeout: 100 * time.Millisecond})
	if got := finding.From(err)[0]; got.Name != "DiscoveryEndpoint" || got.Severity != finding.Error || !strings.Contains(got.Summary, "gave up") {
		t.Errorf("got %+v", got)
	}
}

func TestUnsafeSkipNeedsNoPin(t *testing.T) {
	source := newAPIServer(t, time.Now()).byToken()
	source.BootstrapToken.CACertHashes, source.BootstrapToken.UnsafeSkipCAVerification = nil, true
	found, err := Find(t.Context(), source, Options{})
	if cluster, _ := current(t, found, err); cluster.Server != announced {
		t.Errorf("server %q", cluster.Server)
	}
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func byFile(path, token string) config.Discovery {
	return config.Discovery{File: &config.FileDiscovery{KubeConfigPath: path}, TLSBootstrapToken: token}
}

func TestFileWithoutCredentials(t *testing.T) {
	server := newAPIServer(t, time.Now())
	path := write(t, filepath.Join(t.TempDir(), "discovery.conf"), clusterOnly(server.URL, server.ca.Cert()))

	if _, err := Find(t.Context(), byFile(path, ""), Options{}); err == nil || finding.From(err)[0].Name != "DiscoveryFile" {
		t.Errorf("with no token: %v", err)
	}
	found, err := Find(t.Context(), byFile(path, testToken), Options{})
	if cluster, user := current(t, found, err); cluster.Server != announced || user.Token != testToken {
		t.Errorf("found %+v as %+v", cluster, user)
	}
	server.status = http.StatusForbidden
	found, err = Find(t.Context(), byFile(path, testToken), Options{})
	if cluster, _ := current(t, found, err); cluster.Server != server.URL {
		t.Errorf("with cluster-info forbidden the server is %q", cluster.Server)
	}
}

func TestFileWithCredentialsInOtherFilesIsMadeSelfContained(t *testing.T) {
	server, dir := newAPIServer(t, time.Now()), t.TempDir()
	cert, key, err := server.ca.Credentials(pki.NodeClient("w1"), config.ECDSAP256, time.Now(), time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(dir, "ca.crt"), pki.EncodeCerts(server.ca.Cert()))
	write(t, filepath.Join(dir, "w1.crt"), cert)
	write(t, filepath.Join(dir, "w1.key"), key)
	path := write(t, filepath.Join(dir, "discovery.conf"), must(clientcmd.Write(*pki.NewKubeconfig("mine",
		&clientcmdapi.Cluster{Server: server.URL, CertificateAuthority: "ca.crt"},
		"w1", &clientcmdapi.AuthInfo{ClientCertificate: "w1.crt", ClientKey: "w1.key"}))))

	found, err := Find(t.Context(), byFile(path, ""), Options{})
	cluster, user := current(t, found, err)
	if cluster.CertificateAuthority+user.ClientCertificate+user.ClientKey != "" || string(user.ClientKeyData) != string(key) {
		t.Errorf("found %+v as %+v", cluster, user)
	}
}

func TestHTTPS(t *testing.T) {
	server := newAPIServer(t, time.Now())
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("followed a redirect to HTTP") }))
	defer plain.Close()
	web := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, plain.URL, http.StatusFound)
			return
		}
		_, _ = w.Write(clusterOnly(server.URL, server.ca.Cert()))
	}))
	defer web.Close()

	found, err := Find(t.Context(), byFile(web.URL+"/cluster", testToken), Options{web: web.Client().Transport})
	if cluster, _ := current(t, found, err); cluster.Server != announced {
		t.Errorf("server %q", cluster.Server)
	}
	_, err = Find(t.Context(), byFile(web.URL+"/moved?signature=hush", testToken), Options{web: web.Client().Transport, Timeout: 200 * time.Millisecond})
	if err == nil || finding.From(err)[0].Name != "DiscoveryFile" || strings.Contains(err.Error(), "hush") {
		t.Errorf("got %v", err)
	}
}
