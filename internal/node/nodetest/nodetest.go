// Package nodetest gives unit tests a control plane's files and Spec.
package nodetest

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// Files is a control plane's files in a temporary folder.
type Files struct {
	t       *testing.T
	Spec    *config.Spec
	Runner  *plan.Runner
	Changed []string
	Warned  finding.List
}

func NewFiles(t *testing.T) *Files {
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
	n := &Files{t: t, Spec: spec}
	n.Forget()
	return n
}

// Forget makes every file someone else's.
func (n *Files) Forget() {
	n.Runner = &plan.Runner{Serial: true, Report: func(event plan.Event) {
		switch event.Kind {
		case plan.Changed:
			n.Changed = append(n.Changed, filepath.Base(event.Text))
		case plan.Warned:
			n.Warned = append(n.Warned, event.Finding)
		}
	}}
}

func (n *Files) Path(name string) string {
	if strings.HasSuffix(name, ".conf") {
		return n.Spec.Layout.Kubeconfig(name)
	}
	return filepath.Join(n.Spec.Cluster.CertificatesDir, name)
}

func (n *Files) Read(name string) []byte {
	content, err := os.ReadFile(n.Path(name))
	n.Must(err)
	return content
}

func (n *Files) Must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *Files) Remove(names ...string) {
	for _, name := range names {
		n.Must(os.Remove(n.Path(name)))
	}
}

func (n *Files) Run(plans ...func(plan.View) ([]plan.Change, error)) error {
	n.Changed, n.Warned = nil, nil
	var steps []plan.Step
	for _, p := range plans {
		steps = append(steps, plan.Step{Name: "step", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return p(v) }})
	}
	return n.Runner.Run(n.t.Context(), steps)
}

func (n *Files) Make(reissue bool) error {
	var plans []func(plan.View) ([]plan.Change, error)
	certificate, kubeconfig := creds.PlanCertificate, creds.PlanKubeconfig
	if reissue {
		certificate, kubeconfig = creds.ReissueCertificate, creds.ReissueKubeconfig
	}
	for _, c := range append(pki.Certificates(), pki.Certificate{Name: pki.ServiceAccountName}) {
		plans = append(plans, func(v plan.View) ([]plan.Change, error) { return certificate(v, n.Spec, c.Name) })
	}
	for _, k := range pki.Kubeconfigs() {
		plans = append(plans, func(v plan.View) ([]plan.Change, error) {
			return kubeconfig(v, n.Spec, n.Spec.Layout.KubernetesDir(), k.File)
		})
	}
	return n.Run(plans...)
}

func (n *Files) WantChanged(err error, want string) {
	n.t.Helper()
	n.Must(err)
	if got := strings.Join(n.Changed, " "); got != want {
		n.t.Errorf("changed %q, want %q", got, want)
	}
}

func (n *Files) WantRefused(err error, text string) {
	n.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || finding.From(err)[0].Remedy == "" {
		n.t.Errorf("got %v, want %q and a remedy", err, text)
	}
}

func WithPKI(t *testing.T) *Files {
	n := NewFiles(t)
	n.Must(n.Make(false))
	return n
}

// Secrets gives each new object a UID, as an API server does.
type Secrets map[string][]byte

func (s Secrets) Load(_ context.Context, key string) ([]byte, error) { return s[key], nil }

func (s Secrets) Save(_ context.Context, key string, old, next []byte) error {
	if old == nil {
		next = bytes.Replace(next, []byte(`"metadata":{`), []byte(`"metadata":{"uid":"`+filepath.Base(key)+`",`), 1)
	}
	s[key] = next
	return nil
}

func (s Secrets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s[r.URL.Path] == nil {
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = w.Write(s[r.URL.Path])
}

func (s Secrets) Secret(path kube.Path) (secret corev1.Secret) {
	_ = json.Unmarshal(s[string(path)], &secret) // a missing one stays empty
	return secret
}

func ControlPlaneAt(t *testing.T, version string) *config.Spec {
	t.Helper()
	facts := config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///run/c.sock", KubeletVersion: version}
	stored := config.Stored{Cluster: "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: " + version}
	spec, found := config.StoredSpec(facts, stored, config.NodeRegistrationOptions{}, &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443})
	if spec == nil {
		t.Fatal(found)
	}
	return spec
}
