package agent

import (
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"slipway/internal/config"
	"slipway/internal/node/files"
	"slipway/internal/pki"
)

func TestAHostsOwnKeysStayOnIt(t *testing.T) {
	chain, key, err := cert.GenerateSelfSignedCertKey("cp1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	certs, err := pki.ParseCerts(chain)
	if err != nil {
		t.Fatal(err)
	}
	ca, err := cert.EncodeCertificates(certs[1])
	if err != nil {
		t.Fatal(err)
	}
	var d Description
	d.addNamed(files.Set{{Path: "/ca.crt", Content: ca}, {Path: "/own.crt", Content: chain}, {Path: "/own.key", Content: key}})
	if len(d.Files) != 1 || !d.Files.Has("/ca.crt") || !slices.Equal(d.Credentials, []string{"/own.crt", "/own.key"}) {
		t.Errorf("it sends %d files, and keeps %v", len(d.Files), d.Credentials)
	}
}

func TestAnEditThatIsKeptAgainAppliesLater(t *testing.T) {
	for file, want := range map[string]string{
		"/patches.d/etcd-kept.yaml":         "/patches.d/etcd-kept_.yaml",
		"/patches.d/etcd-dropped+json.yaml": "/patches.d/etcd-dropped_+json.yaml",
	} {
		if got := laterPatch(file); got != want || got <= file {
			t.Errorf("%s is followed by %s", file, got)
		}
	}
}

func TestASelfSignedCertificateStaysWithItsKey(t *testing.T) {
	selfSigned := func(name string) (certFile, keyFile files.File) {
		key, err := pki.NewKey(config.ECDSAP256)
		if err != nil {
			t.Fatal(err)
		}
		ca, err := pki.NewAuthority(name, key, time.Now(), time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		keyPEM, err := pki.EncodeKey(key)
		if err != nil {
			t.Fatal(err)
		}
		return files.File{Path: name + ".crt", Content: pki.EncodeCerts(ca.Cert())}, files.File{Path: name + ".key", Content: keyPEM}
	}
	ownCert, ownKey := selfSigned("/own")
	trusted, _ := selfSigned("/trusted")
	var d Description
	d.addNamed(files.Set{ownCert, ownKey, trusted})
	if len(d.Files) != 1 || !d.Files.Has("/trusted.crt") || !slices.Equal(d.Credentials, []string{"/own.crt", "/own.key"}) {
		t.Errorf("it sends %d files, and keeps %v", len(d.Files), d.Credentials)
	}
}
