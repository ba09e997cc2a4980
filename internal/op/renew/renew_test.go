package renew

import (
	"bytes"
	"crypto/tls"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// renewal knows nothing of the cluster's config, as when the API is down.
func renewal(n *nodetest.Files) Renewal {
	return Renewal{Inventory: creds.Inventory{Layout: n.Spec.Layout, Cluster: config.ClusterConfiguration{CertificatesDir: n.Spec.Cluster.CertificatesDir}}}
}

func TestRenewalKeepsNamesAndAlgorithmAndChangesTheKey(t *testing.T) {
	n := nodetest.NewFiles(t)
	n.Spec.Cluster.APIServer.CertSANs = []string{"added-by-hand.example"}
	n.Spec.Cluster.CertificateValidityPeriod.Duration = time.Hour
	n.Must(n.Make(false))
	key := n.Read("apiserver.key")
	n.Remove("etcd/ca.key", "super-admin.conf")

	n.Forget()
	n.WantChanged(n.Run(renewal(n).planFiles), "admin.conf apiserver.key apiserver.crt apiserver-kubelet-client.key apiserver-kubelet-client.crt "+
		"controller-manager.conf front-proxy-client.key front-proxy-client.crt scheduler.conf")
	if bytes.Equal(key, n.Read("apiserver.key")) {
		t.Error("the key is the old one")
	}
	n.Spec.Cluster.Etcd = config.Etcd{External: &config.ExternalEtcd{}}
	n.WantChanged(n.Make(true), "super-admin.conf")
	chain, err := pki.ParseCerts(n.Read("apiserver.crt"))
	if err != nil || time.Until(chain[0].NotAfter) < 364*24*time.Hour {
		t.Errorf("it does not last a year: %v", err)
	}
}

func TestRenewalKeepsModesButHidesKeysFromOthers(t *testing.T) {
	if runtime.GOOS == "windows" {
		return // it has no modes
	}
	n := nodetest.WithPKI(t)
	modes := map[string][2]fs.FileMode{"apiserver.crt": {0o600, 0o600}, "etcd/peer.key": {0o640, 0o640}, "admin.conf": {0o644, 0o640}}
	for name, mode := range modes {
		n.Must(os.Chmod(n.Path(name), mode[0]))
	}
	n.Must(n.Run(renewal(n).planFiles))
	for name, mode := range modes {
		info, err := os.Stat(n.Path(name))
		if n.Must(err); info.Mode() != mode[1] {
			t.Errorf("%s has the mode %o", name, info.Mode())
		}
	}
}

func TestDamagedFileStopsRenewalBeforeAnyWrite(t *testing.T) {
	n := nodetest.WithPKI(t)
	n.Must(os.WriteFile(n.Path("scheduler.conf"), []byte("{"), 0o600))
	n.WantRefused(n.Run(renewal(n).planFiles), "scheduler.conf is damaged")
	n.WantChanged(nil, "")
}

func TestExpiryWarnings(t *testing.T) {
	const day = 24 * time.Hour
	n := nodetest.WithPKI(t)
	n.Remove("etcd/ca.key")
	for _, c := range []struct {
		later    time.Duration
		remedies []string
	}{
		{300 * day, nil},
		{340 * day, []string{"renew all --restart`", "signed again"}},
		{3640 * day, []string{"renew all --restart`", "--extend-cas", "signed again"}},
	} {
		warnings := renewal(n).ExpiryWarnings("slipway", time.Now().Add(c.later))
		if !slices.EqualFunc(warnings, c.remedies, func(f finding.Finding, remedy string) bool { return strings.Contains(f.Remedy, remedy) }) {
			t.Errorf("after %s: %+v", c.later, warnings)
		}
	}
	for later, want := range map[time.Duration]bool{240 * day: false, 250 * day: true} {
		if due, err := renewal(n).Due(t.Context(), time.Now().Add(later)); due != want || err != nil {
			t.Errorf("after %s due is %v, %v", later, due, err)
		}
	}
}

func TestKubeletThatStillHoldsItsFirstCertificateAdoptsTheRotatedOne(t *testing.T) {
	n := nodetest.NewFiles(t)
	n.Spec.Cluster.CertificateValidityPeriod.Duration = time.Second
	n.Must(n.Make(false))
	ca, err := pki.ReadFile(os.ReadFile).Authority(n.Spec.Cluster.CertificatesDir, pki.ClusterCA)
	n.Must(err)
	cert, key, err := ca.Credentials(pki.NodeClient("cp1"), config.ECDSAP256, time.Now(), time.Hour)
	n.Must(err)
	rotated := n.Spec.Layout.KubeletClientCert()
	n.Must(os.MkdirAll(filepath.Dir(rotated), 0o700))
	n.Must(os.WriteFile(rotated, slices.Concat(cert, key), 0o600))

	step := func(v plan.View) ([]plan.Change, error) { return renewal(n).planKubeletCredentials(v, n.Spec) }
	n.WantChanged(n.Run(step), layout.KubeletConf)
	if !bytes.Contains(n.Read(layout.KubeletConf), []byte("client-key: "+rotated)) {
		t.Error("kubelet.conf does not name the rotated certificate")
	}
	n.WantChanged(n.Run(step), "")
}

func TestListenerTellsWhichCertificateIsServed(t *testing.T) {
	n := nodetest.WithPKI(t)
	pair, err := tls.X509KeyPair(n.Read("apiserver.crt"), n.Read("apiserver.key"))
	n.Must(err)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	defer server.Close()
	l := creds.Listener{Address: server.Listener.Addr().String(), File: n.Path("apiserver.crt")}
	n.Must(l.ServesItsFile(t.Context()))
	n.Must(n.Run(renewal(n).planFiles))
	if l.ServesItsFile(t.Context()) == nil {
		t.Error("the old certificate passes for the new one")
	}
}
