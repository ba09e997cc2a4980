package reset

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"slipway/internal/identity"
	"slipway/internal/pki"
)

func TestOnlyAKubeconfigOfThisClusterAloneIsDeleted(t *testing.T) {
	newCA := func() []byte {
		content, _, err := certutil.GenerateSelfSignedCertKey("ca", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	ours, theirs, dir := newCA(), newCA(), t.TempDir()
	write := func(name string, authorities ...[]byte) string {
		kubeconfig := clientcmdapi.NewConfig()
		for i, ca := range authorities {
			kubeconfig.Clusters[string(rune('a'+i))] = &clientcmdapi.Cluster{Server: "https://192.0.2.1", CertificateAuthorityData: ca}
		}
		path := filepath.Join(dir, name)
		if err := clientcmd.WriteToFile(*kubeconfig, path); err != nil {
			t.Fatal(err)
		}
		return path
	}
	own, both, unknown := write("own", ours), write("both", ours, theirs), write("unknown", ours, nil)
	damaged := filepath.Join(dir, "damaged")
	if err := os.WriteFile(damaged, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	certs, err := pki.ParseCerts(ours)
	if err != nil {
		t.Fatal(err)
	}
	all := []string{own, both, unknown, damaged, write("other", theirs), write("empty"), filepath.Join(dir, "missing")}
	only, mixed := leadingTo(identity.Cluster{UID: "one", CAs: pki.Pins(certs)}, all)
	if !slices.Equal(only, []string{own}) || !slices.Equal(mixed, []string{both, unknown}) {
		t.Errorf("it would delete %v, and name %v", only, mixed)
	}
}
