//go:build e2e && linux

package differential

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/keyutil"

	"slipway/internal/bundle"
	"slipway/internal/rotation"
)

const apiAddress = "127.0.0.1:6443"

// apiServer is a real kube-apiserver and etcd in a namespace of their own. One run uses it at a time.
type apiServer struct {
	ns        namespace
	dir       string
	token     string
	transport *http.Transport
	processes []*exec.Cmd
}

// start returns once the server is ready. Every scenario's service range lies within the two given here.
func (s *apiServer) start(b *bundle.Bundle) (err error) {
	if s.ns, err = newNamespace(); err != nil {
		return err
	}
	s.token = rand.Text()
	s.transport = &http.Transport{DialContext: s.ns.dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err == nil {
		err = errors.Join(
			os.WriteFile(filepath.Join(s.dir, "sa.key"), key, 0o600),
			os.WriteFile(filepath.Join(s.dir, "tokens"), []byte(s.token+",test,test,system:masters\n"), 0o600),
			s.launch(b.Binary("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error", "--heartbeat-interval=20", "--election-timeout=100"))
	}
	if err != nil {
		return err
	}
	return s.restart(b, "--service-cluster-ip-range=10.96.0.0/12,fd00:2::/108")
}

// restart ends the API server, if there is one, and returns once another with these flags is ready.
func (s *apiServer) restart(b *bundle.Bundle, flags ...string) error {
	binary := b.Binary("kube-apiserver")
	if at := slices.IndexFunc(s.processes, func(cmd *exec.Cmd) bool { return cmd.Path == binary }); at >= 0 {
		_ = s.processes[at].Process.Kill()
		_ = s.processes[at].Wait()
		s.processes = slices.Delete(s.processes, at, at+1)
	}
	err := s.launch(binary, append(flags, "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--cert-dir=.",
		"--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged", "--enable-priority-and-fairness=false",
		"--service-account-issuer=test", "--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key",
		"--endpoint-reconciler-type=none", "--watch-cache=false")...)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if _, err = s.request(http.MethodGet, "/readyz", ""); err == nil {
			return nil
		}
	}
	output, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return fmt.Errorf("the API server is not ready: %w\n%s", err, output)
}

func (s *apiServer) launch(binary string, args ...string) error {
	output, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = s.dir, output, output, []string{"GOGC=200"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err = s.ns.do(cmd.Start); err == nil {
		s.processes = append(s.processes, cmd)
	}
	return errors.Join(err, output.Close())
}

func (s *apiServer) stop() {
	for _, cmd := range s.processes {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	if s.ns != nil {
		close(s.ns)
	}
}

func (s *apiServer) request(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "https://"+apiAddress+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Transport: s.transport, Timeout: time.Minute}).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, data)
	}
	return data, err
}

// register stands in for the kubelet, which would have made the Node.
func (s *apiServer) register(t *testing.T, node string) {
	t.Helper()
	_, err := s.request(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata":{"name":%[1]q,"labels":{"kubernetes.io/hostname":%[1]q}}}`, node))
	must(t, err)
}

// watchedResources are all that a tool may write, by the path of their API group.
func watchedResources() map[string]string {
	const core, apps, rbac = "/api/v1", "/apis/apps/v1", "/apis/rbac.authorization.k8s.io/v1"
	return map[string]string{
		"configmaps": core, "secrets": core, "serviceaccounts": core, "services": core, "nodes": core,
		"deployments": apps, "daemonsets": apps,
		"roles": rbac, "rolebindings": rbac, "clusterroles": rbac, "clusterrolebindings": rbac,
	}
}

// drain deletes every object that the server did not make by itself, and returns them by resource/namespace/name.
func (s *apiServer) drain(t *testing.T) map[string]unstructured.Unstructured {
	t.Helper()
	objects := map[string]unstructured.Unstructured{}
	for resource, group := range watchedResources() {
		data, err := s.request(http.MethodGet, group+"/"+resource, "")
		must(t, err)
		var list struct{ Items []map[string]any }
		must(t, json.Unmarshal(data, &list))
		for _, item := range list.Items {
			object := unstructured.Unstructured{Object: item}
			writers := object.GetManagedFields()
			if slices.ContainsFunc(writers, func(w metav1.ManagedFieldsEntry) bool { return w.Manager == "kube-apiserver" }) {
				continue
			}
			scope := ""
			if object.GetNamespace() != "" {
				scope = "/namespaces/" + object.GetNamespace()
			}
			_, err := s.request(http.MethodDelete, group+scope+"/"+resource+"/"+object.GetName(), "")
			must(t, err)
			objects[filepath.Join(resource, object.GetNamespace(), object.GetName())] = object
		}
	}
	return objects
}

// front answers on a machine's API ports with the certificate that the tool has just made there, checks
// the client's against the tool's CA, and passes each request on as that client. So the server's RBAC applies.
func (s *apiServer) front(t *testing.T, m *machine, pkiDir string) {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{Transport: s.transport, ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "https", apiAddress
		if clients := r.In.TLS.PeerCertificates; len(clients) > 0 {
			r.Out.Header.Set("Authorization", "Bearer "+s.token)
			r.Out.Header.Set("Impersonate-User", clients[0].Subject.CommonName)
			r.Out.Header["Impersonate-Group"] = clients[0].Subject.Organization
		}
		watched := func(part string) bool { return watchedResources()[part] != "" || strings.HasSuffix(part, "reviews") }
		if r.In.Method != http.MethodGet && !slices.ContainsFunc(strings.Split(r.In.URL.Path, "/"), watched) {
			t.Errorf("%s writes to %s, which this test does not compare", m.program, r.In.URL.Path)
		}
	}}
	// Read at the first request and then kept, so that a scenario may wipe the machine and join.
	verifier := sync.OnceValues(func() ([]byte, error) { return os.ReadFile(m.path(pkiDir) + "/sa.pub") })
	load := sync.OnceValues(func() (*tls.Config, error) {
		_, _ = verifier() // only a joining control plane needs it
		dir := m.path(pkiDir)
		serving, pairErr := tls.LoadX509KeyPair(dir+"/apiserver.crt", dir+"/apiserver.key")
		ca, err := os.ReadFile(dir + "/ca.crt")
		clientCAs := x509.NewCertPool()
		clientCAs.AppendCertsFromPEM(ca)
		return &tls.Config{Certificates: []tls.Certificate{serving}, ClientCAs: clientCAs, ClientAuth: tls.VerifyClientCertIfGiven},
			errors.Join(pairErr, err)
	})
	secure := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return load() }}
	routes := http.NewServeMux()
	routes.Handle("/", proxy)
	// The machine's own API server would publish the tool's key for tokens, not the shared server's.
	routes.HandleFunc("/openid/v1/jwks", func(w http.ResponseWriter, _ *http.Request) {
		public, err := verifier()
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		_, _ = fmt.Fprintf(w, `{"keys":[{"kid":%q}]}`, rotation.Key{Public: public}.ID())
	})
	server := &http.Server{Handler: routes, ErrorLog: quiet}
	t.Cleanup(func() { _ = server.Close() })
	for _, port := range []string{":443", ":6443", ":7443"} {
		must(t, m.ns.do(func() error {
			listener, err := net.Listen("tcp", port)
			if err == nil {
				go func() { _ = server.Serve(tls.NewListener(listener, secure)) }()
			}
			return err
		}))
	}
}
