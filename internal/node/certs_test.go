package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// pkiNode is a control plane's files in a temporary folder.
type pkiNode struct {
	t       *testing.T
	spec    *config.Spec
	runner  *plan.Runner
	changed []string
	warned  finding.List
}

func newPKINode(t *testing.T) *pkiNode {
	file := config.File{
		Init: &config.InitConfiguration{
			NodeRegistration: config.NodeRegistrationOptions{Name: "cp1"},
			LocalAPIEndpoint: config.APIEndpoint{AdvertiseAddress: "192.0.2.10"},
		},
		Cluster: &config.ClusterConfiguration{EncryptionAlgorithm: config.ECDSAP256},
	}
	spec, findings := file.InitSpec(config.Facts{Program: "slipway", Offline: true})
	if err := findings.Err(); err != nil {
		t.Fatal(err)
	}
	spec.Layout = layout.Layout{Drive: t.TempDir()}
	spec.Cluster.CertificatesDir = spec.Layout.PKIDir()
	n := &pkiNode{t: t, spec: spec}
	n.forget()
	return n
}

// forget makes every file someone else's.
func (n *pkiNode) forget() {
	n.runner = &plan.Runner{Serial: true, Report: func(event plan.Event) {
		switch event.Kind {
		case plan.Changed:
			n.changed = append(n.changed, filepath.Base(event.Text))
		case plan.Warned:
			n.warned = append(n.warned, event.Finding)
		}
	}}
}

func (n *pkiNode) path(name string) string {
	if strings.HasSuffix(name, ".conf") {
		return n.spec.Layout.Kubeconfig(name)
	}
	return filepath.Join(n.spec.Cluster.CertificatesDir, name)
}

func (n *pkiNode) read(name string) []byte {
	content, err := os.ReadFile(n.path(name))
	n.must(err)
	return content
}

func (n *pkiNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *pkiNode) remove(names ...string) {
	for _, name := range names {
		n.must(os.Remove(n.path(name)))
	}
}

func (n *pkiNode) run(plans ...func(plan.View) ([]plan.Change, error)) error {
	n.changed, n.warned = nil, nil
	var steps []plan.Step
	for _, p := range plans {
		steps = append(steps, plan.Step{Name: "step", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return p(v) }})
	}
	return n.runner.Run(n.t.Context(), steps)
}

func (n *pkiNode) make(reissue bool) error {
	var plans []func(plan.View) ([]plan.Change, error)
	certificate, kubeconfig := planCertificate, planKubeconfig
	if reissue {
		certificate, kubeconfig = reissueCertificate, reissueKubeconfig
	}
	for _, c := range append(pki.Certificates(), pki.Certificate{Name: pki.ServiceAccountName}) {
		plans = append(plans, func(v plan.View) ([]plan.Change, error) { return certificate(v, n.spec, c.Name) })
	}
	for _, k := range pki.Kubeconfigs() {
		plans = append(plans, func(v plan.View) ([]plan.Change, error) {
			return kubeconfig(v, n.spec, n.spec.Layout.KubernetesDir(), k.File)
		})
	}
	return n.run(plans...)
}

func (n *pkiNode) wantChanged(err error, want string) {
	n.t.Helper()
	n.must(err)
	if got := strings.Join(n.changed, " "); got != want {
		n.t.Errorf("changed %q, want %q", got, want)
	}
}

func (n *pkiNode) wantRefused(err error, text string) {
	n.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || finding.From(err)[0].Remedy == "" {
		n.t.Errorf("got %v, want %q and a remedy", err, text)
	}
}

func madePKINode(t *testing.T) *pkiNode {
	n := newPKINode(t)
	n.must(n.make(false))
	return n
}

func TestPKIIsMadeOnce(t *testing.T) {
	n := madePKINode(t)
	if len(n.changed) != 27 {
		t.Errorf("made %v", n.changed)
	}
	n.wantChanged(n.make(false), "")
	n.forget()
	n.wantChanged(n.make(false), "")
	n.wantChanged(n.make(true), "")
}

func TestRunThatStoppedAfterAKeyKeepsIt(t *testing.T) {
	n := madePKINode(t)
	n.remove("ca.crt", "etcd/peer.crt", "sa.pub")
	n.wantChanged(n.make(false), "ca.crt peer.crt sa.pub")

	n.forget()
	n.remove("ca.crt")
	n.wantRefused(n.make(false), "ca.crt")
}

func TestCorrectedConfigReissuesOnlyOurOwn(t *testing.T) {
	n := madePKINode(t)
	n.spec.Cluster.ControlPlaneEndpoint = "lb.example"
	n.wantChanged(n.make(false), "apiserver.crt admin.conf super-admin.conf")

	n.forget()
	n.spec.Endpoint.AdvertiseAddress = "192.0.2.99"
	n.wantChanged(n.make(false), "")
	if len(n.warned) != 6 || !strings.Contains(n.warned[0].Summary, "192.0.2.99") {
		t.Errorf("warned %v", n.warned)
	}
	n.wantChanged(n.make(true), "apiserver.crt server.crt peer.crt kubelet.conf controller-manager.conf scheduler.conf")
	v := n.runner.View("")
	if !v.Owed(layout.Scheduler) || !v.Owed(pki.Kubelet) || v.Owed(layout.APIServer) {
		t.Error("only the readers of kubeconfigs are owed a restart")
	}
	n.wantChanged(n.make(true), "")
}

func TestReplacedCA(t *testing.T) {
	n, other := madePKINode(t), madePKINode(t)
	replace := func(base string) {
		for _, name := range []string{base + ".crt", base + ".key"} {
			n.must(os.WriteFile(n.path(name), other.read(name), 0o600))
		}
	}
	replace("ca")
	n.wantChanged(n.make(false), "apiserver.crt apiserver-kubelet-client.crt admin.conf super-admin.conf kubelet.conf controller-manager.conf scheduler.conf")
	if !n.runner.View("").Owed(layout.APIServer) {
		t.Error("the API server keeps the old CA")
	}
	n.forget()
	replace("etcd/ca")
	n.wantRefused(n.make(false), "was not signed by")
}

func TestForeignFilesThatCannotWorkAreRefusedAndKept(t *testing.T) {
	for name, spoil := range map[string]func(n *pkiNode){
		"its key is not in": func(n *pkiNode) { n.must(os.WriteFile(n.path("apiserver.key"), n.read("sa.key"), 0o600)) },
		"is damaged":        func(n *pkiNode) { n.must(os.WriteFile(n.path("apiserver.key"), []byte("oops"), 0o600)) },
		"is not the key of": func(n *pkiNode) { n.must(os.WriteFile(n.path("ca.key"), n.read("sa.key"), 0o600)) },
		"sa.key":            func(n *pkiNode) { n.remove("sa.key") },
		"trusts another CA": func(n *pkiNode) {
			n.must(os.WriteFile(n.path("admin.conf"), madePKINode(n.t).read("admin.conf"), 0o600))
		},
	} {
		n := madePKINode(t)
		n.forget()
		spoil(n)
		n.wantRefused(n.make(false), name)
		n.wantChanged(nil, "")
	}
}

func TestExternalCAs(t *testing.T) {
	for key, leaf := range map[string]string{"ca.key": "scheduler.conf", "front-proxy-ca.key": "front-proxy-client.crt", "etcd/ca.key": "etcd/peer.crt"} {
		n := madePKINode(t)
		n.remove(key)
		n.wantChanged(n.make(false), "")
		n.remove(leaf)
		n.wantRefused(n.make(false), "must come from the external CA")
		n.wantChanged(nil, "")
	}
}

// secretStore gives each new object a UID, as an API server does.
type secretStore map[string][]byte

func (s secretStore) Load(_ context.Context, key string) ([]byte, error) { return s[key], nil }

func (s secretStore) Save(_ context.Context, key string, old, next []byte) error {
	if old == nil {
		next = bytes.Replace(next, []byte(`"metadata":{`), []byte(`"metadata":{"uid":"`+filepath.Base(key)+`",`), 1)
	}
	s[key] = next
	return nil
}

func (s secretStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s[r.URL.Path] == nil {
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = w.Write(s[r.URL.Path])
}

func (s secretStore) secret(path kube.Path) (secret corev1.Secret) {
	_ = json.Unmarshal(s[string(path)], &secret) // a missing one stays empty
	return secret
}

func TestUploadAndDownload(t *testing.T) {
	first, store, key := madePKINode(t), secretStore{}, pki.NewCertificateKey()
	first.remove("front-proxy-ca.key")
	first.runner.Store = store
	upload := func(v plan.View) ([]plan.Change, error) { return planUploadCerts(t.Context(), v, first.spec, key) }
	server := httptest.NewServer(store)
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	first.must(err)
	second := newPKINode(t)
	second.spec.CertificateKey = key
	download := func(v plan.View) ([]plan.Change, error) {
		return planDownloadCerts(t.Context(), v, second.spec, client)
	}
	second.wantRefused(second.run(download), "no uploaded certificates")

	first.must(first.run(upload))
	owners := store.secret(kube.Secrets.System().Named("kubeadm-certs")).OwnerReferences
	if len(owners) != 1 || owners[0].UID == "" {
		t.Fatalf("owners: %v", owners)
	}
	owner := store.secret(kube.Secrets.System().Named(owners[0].Name))
	if token, err := TokenFrom(&owner); err != nil || token.Usages != nil || time.Until(token.Expires.Time).Round(time.Hour) != 2*time.Hour {
		t.Errorf("the owner is %+v, %v", token, err)
	}
	first.wantChanged(first.run(upload), "")

	second.wantChanged(second.run(download), "ca.key ca.crt front-proxy-ca.crt ca.key ca.crt sa.key sa.pub")
	if !bytes.Equal(first.read("etcd/ca.key"), second.read("etcd/ca.key")) {
		t.Error("the keys differ")
	}
	second.forget()
	second.wantChanged(second.run(download), "")
	second.must(os.WriteFile(second.path("ca.key"), second.read("sa.key"), 0o600))
	second.wantRefused(second.run(download), "is not the one that the cluster uses")
	second.spec.CertificateKey = pki.NewCertificateKey()
	second.wantRefused(second.run(download), "does not open")
}

func TestTokensKeepTheirExpiryUntilTheConfigChanges(t *testing.T) {
	n, store := newPKINode(t), secretStore{}
	n.runner.Store = store
	token := config.BootstrapToken{Token: "abcdef.0123456789abcdef", TTL: &metav1.Duration{Duration: time.Hour}, Usages: []string{"signing"}}
	earlier, err := json.Marshal(TokenSecret(token, time.Now().Add(-time.Minute)))
	n.must(err)
	store[string(TokenPath("abcdef"))] = earlier
	step := func(v plan.View) ([]plan.Change, error) {
		return planTokens(t.Context(), v, []config.BootstrapToken{token})
	}
	n.wantChanged(n.run(step), "")

	token.TTL.Duration = 0
	n.must(n.run(step))
	secret := store.secret(TokenPath("abcdef"))
	if got, err := TokenFrom(&secret); err != nil || got.Expires != nil || !slices.Equal(got.Usages, token.Usages) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestJoinCommandNeedsNoQuoting(t *testing.T) {
	ca := madePKINode(t).read("ca.crt")
	for server, endpoint := range map[string]string{
		"https://lb.example": "lb.example:443", "https://[fd00::1]:6443/": "[fd00::1]:6443", "192.0.2.10:6443": "192.0.2.10:6443",
		"https://a;b:6443": "", "https://a$(b):6443": "", "https://proxy.example/clusters/1": "", "http://plain:80": "",
	} {
		join, err := NewJoinCommand("kubeadm", pki.NewKubeconfig("c", &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: ca}, "u", nil), "T")
		if (err != nil) != (endpoint == "") || err == nil && !strings.HasPrefix(join.String(), "kubeadm join "+endpoint+" --token T --discovery-token-ca-cert-hash sha256:") {
			t.Errorf("%s gives %q, %v", server, join, err)
		}
	}
}

func TestRequestsNeverReplaceAKey(t *testing.T) {
	n := newPKINode(t)
	requests := func(v plan.View) ([]plan.Change, error) {
		return planRequests(v, n.spec, n.spec.Layout.KubernetesDir())
	}
	n.must(n.run(requests))
	kubeconfig, err := clientcmd.Load(n.read("kubelet.conf"))
	if err != nil || len(n.changed) != 24 || len(kubeconfig.AuthInfos["system:node:cp1"].ClientKeyData) == 0 {
		t.Errorf("wrote %v, %v", n.changed, err)
	}
	n.remove("apiserver.key", "apiserver.csr")
	n.wantRefused(n.run(requests), "never overwritten")
	if _, err := os.Stat(n.path("apiserver.key")); !errors.Is(err, os.ErrNotExist) {
		t.Error("a refused run wrote a key")
	}
}
