package pki

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/config"
	"slipway/internal/layout"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA(name string, now time.Time) Authority {
	return must(NewAuthority(name, must(NewKey(config.ECDSAP256)), now, time.Hour))
}

func issue(ca Authority, p Profile) *x509.Certificate {
	return must(ca.Issue(p, must(NewKey(config.ECDSAP256)).Public(), time.Now(), time.Hour))
}

func specFor(t *testing.T, version string) *config.Spec {
	t.Helper()
	file := config.File{
		Init: &config.InitConfiguration{
			NodeRegistration: config.NodeRegistrationOptions{Name: "cp1"},
			LocalAPIEndpoint: config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6444},
		},
		Cluster: &config.ClusterConfiguration{
			KubernetesVersion:    version,
			ControlPlaneEndpoint: "lb.example:7443",
			Networking:           config.Networking{ServiceSubnet: "10.96.0.0/12,fd00::/112", DNSDomain: "corp.local"},
			APIServer:            config.APIServer{CertSANs: []string{"a.example", "*.b.example", "1.2.3.4", "cp1"}},
			Etcd:                 config.Etcd{Local: &config.LocalEtcd{ServerCertSANs: []string{"s.example"}, PeerCertSANs: []string{"p.example"}}},
		},
	}
	spec, findings := file.InitSpec(config.Facts{Offline: true})
	if err := findings.Err(); err != nil {
		t.Fatal(err)
	}
	return spec
}

// The expected values are what kubeadm 1.34.3 made from the same config.
func TestProfilesAreKubeadms(t *testing.T) {
	spec, got := specFor(t, "v1.34.3"), map[string]string{}
	describe := func(p Profile) string { return strings.Join(append([]string{p.subject().String()}, p.Hosts()...), " ") }
	for _, c := range Certificates() {
		got[c.Base] = describe(c.Profile(spec))
	}
	for _, k := range Kubeconfigs() {
		got[k.File] = describe(k.Profile(spec)) + " " + k.Server(spec)
	}
	want := map[string]string{
		"ca": "CN=kubernetes", "front-proxy-ca": "CN=front-proxy-ca", "etcd/ca": "CN=etcd-ca",
		"apiserver": "CN=kube-apiserver *.b.example a.example cp1 kubernetes kubernetes.default kubernetes.default.svc " +
			"kubernetes.default.svc.corp.local lb.example 10.96.0.1 192.0.2.10 1.2.3.4",
		"apiserver-kubelet-client": "CN=kube-apiserver-kubelet-client,O=kubeadm:cluster-admins",
		"apiserver-etcd-client":    "CN=kube-apiserver-etcd-client",
		"front-proxy-client":       "CN=front-proxy-client",
		"etcd/server":              "CN=cp1 cp1 localhost s.example 192.0.2.10 127.0.0.1 ::1",
		"etcd/peer":                "CN=cp1 cp1 localhost p.example 192.0.2.10 127.0.0.1 ::1",
		"etcd/healthcheck-client":  "CN=kube-etcd-healthcheck-client",
		"admin.conf":               "CN=kubernetes-admin,O=kubeadm:cluster-admins https://lb.example:7443",
		"super-admin.conf":         "CN=kubernetes-super-admin,O=system:masters https://lb.example:7443",
		"kubelet.conf":             "CN=system:node:cp1,O=system:nodes https://192.0.2.10:6444",
		"controller-manager.conf":  "CN=system:kube-controller-manager https://192.0.2.10:6444",
		"scheduler.conf":           "CN=system:kube-scheduler https://192.0.2.10:6444",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatDiffersByRelease(t *testing.T) {
	kubelet, _ := KubeconfigNamed(layout.KubeletConf)
	if got := kubelet.Server(specFor(t, "v1.32.3")); got != "https://lb.example:7443" {
		t.Errorf("a 1.32 kubelet dials %s", got)
	}
	if got := kubeletClient(specFor(t, "v1.34.8")).Organizations; got != nil {
		t.Errorf("from 1.34.8 the kubelet client is in %v", got)
	}
}

func TestKeysSurviveEncoding(t *testing.T) {
	for algorithm, block := range map[config.EncryptionAlgorithm]string{config.RSA2048: "RSA", config.ECDSAP256: "EC", config.ECDSAP384: "EC"} {
		key := must(NewKey(algorithm))
		encoded := must(EncodeKey(key))
		if !bytes.HasPrefix(encoded, []byte("-----BEGIN "+block+" PRIVATE KEY")) || !Owns(must(ParseKey(encoded)), key.Public()) || AlgorithmOf(key.Public()) != algorithm {
			t.Errorf("%s does not survive", algorithm)
		}
	}
}

func TestLacksAndDifferences(t *testing.T) {
	server := Profile{CommonName: "s", Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	cert := issue(newCA("ca", time.Now()), server.serving("*.example", "fd00::1"))
	for name, c := range map[string]struct {
		profile            Profile
		lacks, differences int
	}{
		"the same":        {server.serving("fd00:0::1", "*.example"), 0, 0},
		"under wildcard":  {server.serving("a.example", "*.example", "fd00::1"), 0, 0},
		"a name more":     {server.serving("*.example", "fd00::1", "other"), 1, 1},
		"a name fewer":    {server.serving("*.example"), 0, 1},
		"another purpose": {Client("c").serving("*.example", "fd00::1"), 1, 2},
	} {
		if lacks, differences := c.profile.Lacks(cert), c.profile.Differences(cert); len(lacks) != c.lacks || len(differences) != c.differences {
			t.Errorf("%s: lacks %q, differences %q", name, lacks, differences)
		}
	}
}

func TestSignedFollowsAChain(t *testing.T) {
	root, key := newCA("root", time.Now()), must(NewKey(config.ECDSAP256))
	template := *newCA("middle", time.Now()).Cert()
	template.PublicKey = nil
	middle := Authority{Bundle: []*x509.Certificate{must(sign(&template, root.Cert(), key.Public(), root.Key, time.Now(), time.Hour))}, Key: key}
	leaf := issue(middle, Client("c"))
	if !root.Signed([]*x509.Certificate{leaf, middle.Cert()}) || !middle.TrustedBy(root.Bundle) {
		t.Error("the root does not vouch for its intermediate")
	}
	if root.Signed([]*x509.Certificate{leaf}) || newCA("middle", time.Now()).Signed([]*x509.Certificate{leaf}) {
		t.Error("a name alone passes for a signature")
	}
	if _, err := middle.Extend(time.Now(), time.Hour); err == nil {
		t.Error("an intermediate was signed by itself")
	}
}

func TestExtendedCAVouchesForWhatTheOldOneSigned(t *testing.T) {
	old, other := newCA("kubernetes", time.Now().Add(-2*time.Hour)), newCA("other", time.Now())
	leaf := issue(old, Client("c"))
	extended := must(old.Extend(time.Now(), time.Hour))
	roots := x509.NewCertPool()
	roots.AddCert(extended.Cert())
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: leaf.ExtKeyUsage}); err != nil || Pin(extended.Cert()) != Pin(old.Cert()) {
		t.Errorf("the CA is not the same: %v", err)
	}
	refreshed := extended.Refresh(EncodeCerts(other.Cert(), old.Cert()))
	if !bytes.Equal(refreshed, EncodeCerts(extended.Cert(), other.Cert())) || !bytes.Equal(extended.Refresh(refreshed), refreshed) {
		t.Error("Refresh must swap the old certificate, keep the others, and then change nothing")
	}
}

func TestRenewalWithoutGroupsKeepsTheName(t *testing.T) {
	ca := newCA("kubernetes", time.Now())
	old := issue(ca, Client("kube-apiserver-kubelet-client", "kubeadm:cluster-admins"))
	renewed, _, err := ca.Renew(must(WithoutGroups(old)), config.ECDSAP256, time.Now(), time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	if got := must(ParseCerts(renewed))[0].Subject.String(); got != "CN=kube-apiserver-kubelet-client" || len(old.Subject.Organization) != 1 {
		t.Errorf("the new subject is %q, and the old one %q", got, old.Subject)
	}
}

func TestCipherIsGCMWithTheNonceInFront(t *testing.T) {
	key := NewCertificateKey()
	c := must(NewCipher(key))
	sealed := c.Seal([]byte("a key"))
	plain, err := must(cipher.NewGCM(must(aes.NewCipher(must(hex.DecodeString(key)))))).Open(nil, sealed[:12], sealed[12:], nil)
	if err != nil || string(plain) != "a key" {
		t.Errorf("got %q, %v", plain, err)
	}
	if _, err := must(NewCipher(NewCertificateKey())).Open(sealed); err == nil {
		t.Error("another key opens it")
	}
	if _, err := c.Open(sealed[:5]); err == nil || len(c.Seal(nil)) != 0 {
		t.Error("a short entry must fail, and a missing file must be an empty entry")
	}
	if _, err := NewCipher(key[1:]); err == nil || strings.Contains(err.Error(), key[1:]) {
		t.Errorf("a short key gives %v", err)
	}
}

func TestSharedFilesHaveKubeadmsEntries(t *testing.T) {
	entries := func(spec *config.Spec) string {
		var names []string
		for _, file := range SharedFiles(spec) {
			names = append(names, file.Entry)
		}
		slices.Sort(names)
		return strings.Join(names, " ")
	}
	spec := specFor(t, "v1.34.3")
	if got := entries(spec); got != "ca.crt ca.key etcd-ca.crt etcd-ca.key front-proxy-ca.crt front-proxy-ca.key sa.key sa.pub" {
		t.Error(got)
	}
	spec.Cluster.Etcd = config.Etcd{External: &config.ExternalEtcd{}}
	if got := entries(spec); got != "ca.crt ca.key external-etcd-ca.crt external-etcd.crt external-etcd.key front-proxy-ca.crt front-proxy-ca.key sa.key sa.pub" {
		t.Error(got)
	}
}
