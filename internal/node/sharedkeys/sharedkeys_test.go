package sharedkeys

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/node/nodetest"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// serveAs starts a server with a certificate from one of the node's CAs, which admits only that CA's clients.
func serveAs(t *testing.T, n *nodetest.Files, caName string, handler http.Handler) (url string, bundle []*x509.Certificate) {
	ca, err := pki.ReadFile(os.ReadFile).Authority(n.Spec.Cluster.CertificatesDir, caName)
	n.Must(err)
	profile := pki.Profile{CommonName: "server", IPs: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, key, err := ca.Credentials(profile, config.ECDSAP256, time.Now(), time.Hour)
	n.Must(err)
	pair, err := tls.X509KeyPair(cert, key)
	n.Must(err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	server.TLS.ClientCAs.AddCert(ca.Cert())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, ca.Bundle
}

// runningCluster publishes a node's keys as its API server would. It returns the answers by path, for the test to change.
func runningCluster(t *testing.T, n *nodetest.Files) (nodetest.Secrets, Joining) {
	encode := func(object any) []byte {
		content, err := json.Marshal(object)
		n.Must(err)
		return content
	}
	etcdURL, _ := serveAs(t, n, pki.EtcdCA, http.NotFoundHandler())
	member := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{render.AnnotationEtcdClientURLs: etcdURL}}}
	keyID := rotation.Key{Public: n.Read("sa.pub")}.ID()
	token := base64.RawURLEncoding.EncodeToString([]byte(`{"kid":"`+keyID+`"}`)) + ".claims.signature"
	issued := authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{Token: token}}
	clientCAs := map[string]string{
		"client-ca-file":               string(n.Read("ca.crt")),
		"requestheader-client-ca-file": string(n.Read("front-proxy-ca.crt")),
	}
	const system = "/api/v1/namespaces/kube-system/"
	answers := nodetest.Secrets{
		"/openid/v1/jwks":                        []byte(`{"keys":[{"kid":"` + keyID + `"}]}`),
		system + "pods":                          encode(corev1.PodList{Items: []corev1.Pod{member}}),
		system + "serviceaccounts/default/token": encode(issued),

		system + "configmaps/extension-apiserver-authentication": encode(corev1.ConfigMap{Data: clientCAs}),
	}
	keys := Joining{Spec: n.Spec}
	keys.Server, keys.ClusterCA = serveAs(t, n, pki.ClusterCA, answers)
	return answers, keys
}

func TestAJoiningControlPlaneMustHaveTheClustersKeys(t *testing.T) {
	n, other := nodetest.WithPKI(t), nodetest.WithPKI(t)
	n.Spec.CertificateKey = pki.NewCertificateKey()
	answers, keys := runningCluster(t, n)
	check := func(downloaded ...plan.File) error {
		keys.Downloaded = downloaded
		return keys.Check(t.Context(), plan.Disk())
	}
	replaced := func(names ...string) (files []plan.File) {
		for _, name := range names {
			files = append(files, plan.File{Path: n.Path(name), Content: other.Read(name)})
		}
		return files
	}
	withDropped := func(name string) plan.File {
		return plan.File{Path: n.Path(name), Content: slices.Concat(n.Read(name), other.Read(name))}
	}
	n.Must(check())
	for _, names := range [][]string{{"ca.crt", "ca.key"}, {"front-proxy-ca.crt"}, {"etcd/ca.crt", "etcd/ca.key"}, {"sa.key", "sa.pub"}} {
		n.WantRefused(check(replaced(names...)...), "the uploaded "+n.Path(names[0])+" is not the one that the cluster uses")
	}
	for _, name := range []string{"ca.crt", "front-proxy-ca.crt", "sa.pub"} {
		n.WantRefused(check(withDropped(name)), n.Path(name)+" is not the one that the cluster uses")
	}

	delete(answers, "/openid/v1/jwks")
	n.Must(check())
	n.WantRefused(check(replaced("sa.key", "sa.pub")...), "sa.key is not the one that the cluster uses")

	n.Remove("ca.key") // admin.conf then stands in for it
	n.Must(check())
	n.Must(os.WriteFile(n.Path("front-proxy-ca.crt"), other.Read("front-proxy-ca.crt"), 0o600))
	err := check()
	n.WantRefused(err, "front-proxy-ca.crt is not the one that the cluster uses")
	if strings.Contains(err.Error(), "the uploaded") {
		t.Errorf("a file that was copied by hand is blamed on the upload: %v", err)
	}

	answers[string(objects.ClusterInfoPath())] = []byte(`{"metadata":{"annotations":{"` + condition.AnnotationRotation + `":"ca"}}}`)
	n.WantRefused(check(), "a rotation of ca is under way")
}

func TestAnEncryptionConfigMustFitWhatEtcdHolds(t *testing.T) {
	named := func(name string) encryption.Provider {
		settings, err := encryption.Parse([]byte("resources: [{resources: [secrets], providers: [{kms: {name: " + name + "}}]}]"))
		if err != nil {
			t.Fatal(err)
		}
		return settings.Providers()[0]
	}
	dropped, current, identity := named("dropped"), named("current"), encryption.Identity()
	const encrypted, inTheClear = "k8s:enc:kms:v2:current:x", "k8s\x00"
	for name, test := range map[string]struct {
		providers []encryption.Provider
		stored    []string
		says      string
	}{
		"the cluster's":             {[]encryption.Provider{current, identity}, []string{encrypted, inTheClear}, ""},
		"from before a rotation":    {[]encryption.Provider{dropped, identity}, []string{encrypted, inTheClear}, "cannot read 1 of the 2"},
		"from the midst of one":     {[]encryption.Provider{dropped, current, identity}, []string{encrypted}, "would write"},
		"from before it was on":     {[]encryption.Provider{identity}, []string{encrypted}, "cannot read"},
		"from before it turned off": {[]encryption.Provider{dropped, identity}, []string{inTheClear}, "would write"},
	} {
		tally := secretTally{providers: test.providers}
		for _, value := range test.stored {
			tally.add("/registry/secrets/a/b", []byte(value))
		}
		if got := tally.mismatch(); (got == "") != (test.says == "") || !strings.Contains(got, test.says) {
			t.Errorf("%s: got %q, want %q", name, got, test.says)
		}
	}
}
