package pki

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"slipway/internal/config"
)

// generations are three CAs of one subject, each with the bridge to it, and a server's certificate from the last.
type generations struct {
	cas     []Authority
	bridges []*x509.Certificate
	server  *x509.Certificate
}

func newGenerations(t *testing.T) generations {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var g generations
	for i := range 3 {
		key, err := NewKey(config.ECDSAP256)
		check(err)
		ca, err := NewAuthority("kubernetes", key, time.Now(), time.Duration(i+1)*time.Hour)
		check(err)
		if i > 0 {
			bridge, err := g.cas[i-1].BridgeTo(ca.Cert(), time.Now())
			check(err)
			g.bridges = slices.Insert(g.bridges, 0, bridge)
		}
		g.cas = append(g.cas, ca)
	}
	key, err := NewKey(config.ECDSAP256)
	check(err)
	profile := Profile{CommonName: "kube-apiserver", DNSNames: []string{"kubernetes.default"}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	g.server, err = g.cas[2].Issue(profile, key.Public(), time.Now(), time.Hour)
	check(err)
	return g
}

func poolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

func TestAClientOfAnyGenerationTrustsTheServer(t *testing.T) {
	g := newGenerations(t)
	dir := t.TempDir()
	write := func(name string, certs ...*x509.Certificate) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, EncodeCerts(certs...), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for i, ca := range g.cas {
		options := x509.VerifyOptions{Roots: poolOf(ca.Cert()), DNSName: "kubernetes.default"}
		if _, err := g.server.Verify(options); (err == nil) != (i == 2) {
			t.Errorf("generation %d, with no bridges: %v", i, err)
		}
		options.Intermediates = poolOf(g.bridges...)
		if _, err := g.server.Verify(options); err != nil {
			t.Errorf("generation %d: %v", i, err)
		}
		// curl builds its chains as this does.
		openssl := exec.CommandContext(t.Context(), "openssl", "verify", "-CAfile", write("ca", ca.Cert()),
			"-untrusted", write("bridges", g.bridges...), write("server", g.server))
		if said, err := openssl.CombinedOutput(); err != nil {
			t.Errorf("generation %d, by OpenSSL: %v: %s", i, err, said)
		}
	}
}

func TestWhichBridgesBelongToACA(t *testing.T) {
	g := newGenerations(t)
	all := []*x509.Certificate{g.server, g.cas[2].Cert(), g.cas[1].Cert(), g.bridges[1], g.bridges[0]}
	for name, c := range map[string]struct {
		ca    int
		later time.Duration
		want  []*x509.Certificate
	}{
		"the newest":                      {ca: 2, want: g.bridges},
		"after a rotation was undone":     {ca: 1, want: g.bridges[1:]},
		"the first":                       {ca: 0},
		"once the first CA has expired":   {ca: 2, later: 90 * time.Minute, want: g.bridges[:1]},
		"once the second has expired too": {ca: 2, later: 150 * time.Minute},
	} {
		if got := BridgesOf(g.cas[c.ca].Cert(), all, time.Now().Add(c.later)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %d bridges, want %d", name, len(got), len(c.want))
		}
	}
}
