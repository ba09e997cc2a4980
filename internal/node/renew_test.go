package node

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
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// renewal knows nothing of the cluster's config, as when the API is down.
func (n *pkiNode) renewal() Renewal {
	return Renewal{Inventory: Inventory{Layout: n.spec.Layout, Cluster: config.ClusterConfiguration{CertificatesDir: n.spec.Cluster.CertificatesDir}}}
}

func TestRenewalKeepsNamesAndAlgorithmAndChangesTheKey(t *testing.T) {
	n := newPKINode(t)
	n.spec.Cluster.APIServer.CertSANs = []string{"added-by-hand.example"}
	n.spec.Cluster.CertificateValidityPeriod.Duration = time.Hour
	n.must(n.make(false))
	key := n.read("apiserver.key")
	n.remove("etcd/ca.key", "super-admin.conf")

	n.forget()
	n.wantChanged(n.run(n.renewal().planFiles), "admin.conf apiserver.key apiserver.crt apiserver-kubelet-client.key apiserver-kubelet-client.crt "+
		"controller-manager.conf front-proxy-client.key front-proxy-client.crt scheduler.conf")
	if bytes.Equal(key, n.read("apiserver.key")) {
		t.Error("the key is the old one")
	}
	n.spec.Cluster.Etcd = config.Etcd{External: &config.ExternalEtcd{}}
	n.wantChanged(n.make(true), "super-admin.conf")
	chain, err := pki.ParseCerts(n.read("apiserver.crt"))
	if err != nil || time.Until(chain[0].NotAfter) < 364*24*time.Hour {
		t.Errorf("it does not last a year: %v", err)
	}
}

func TestRenewalKeepsModesButHidesKeysFromOthers(t *testing.T) {
	if runtime.GOOS == "windows" {
		return // it has no modes
	}
	n := madePKINode(t)
	modes := map[string][2]fs.FileMode{"apiserver.crt": {0o600, 0o600}, "etcd/peer.key": {0o640, 0o640}, "admin.conf": {0o644, 0o640}}
	for name, mode := range modes {
		n.must(os.Chmod(n.path(name), mode[0]))
	}
	n.must(n.run(n.renewal().planFiles))
	for name, mode := range modes {
		info, err := os.Stat(n.path(name))
		if n.must(err); info.Mode() != mode[1] {
			t.Errorf("%s has the mode %o", name, info.Mode())
		}
	}
}

func TestDamagedFileStopsRenewalBeforeAnyWrite(t *testing.T) {
	n := madePKINode(t)
	n.must(os.WriteFile(n.path("scheduler.conf"), []byte("{"), 0o600))
	n.wantRefused(n.run(n.renewal().planFiles), "scheduler.conf is damaged")
	n.wantChanged(nil, "")
}

func TestExpiryWarnings(t *testing.T) {
	const day = 24 * time.Hour
	n := madePKINode(t)
	n.remove("etcd/ca.key")
	for _, c := range []struct {
		later    time.Duration
		remedies []string
	}{
		{300 * day, nil},
		{340 * day, []string{"renew all --restart`", "signed again"}},
		{3640 * day, []string{"renew all --restart`", "--extend-cas", "signed again"}},
	} {
		warnings := n.renewal().ExpiryWarnings("slipway", time.Now().Add(c.later))
		if !slices.EqualFunc(warnings, c.remedies, func(f finding.Finding, remedy string) bool { return strings.Contains(f.Remedy, remedy) }) {
			t.Errorf("after %s: %+v", c.later, warnings)
		}
	}
	for later, want := range map[time.Duration]bool{240 * day: false, 250 * day: true} {
		if due, err := n.renewal().Due(t.Context(), time.Now().Add(later)); due != want || err != nil {
			t.Errorf("after %s due is %v, %v", later, due, err)
		}
	}
}

func TestKubeletThatStillHoldsItsFirstCertificateAdoptsTheRotatedOne(t *testing.T) {
	n := newPKINode(t)
	n.spec.Cluster.CertificateValidityPeriod.Duration = time.Second
	n.must(n.make(false))
	ca, err := pki.ReadFile(os.ReadFile).Authority(n.spec.Cluster.CertificatesDir, pki.ClusterCA)
	n.must(err)
	cert, key, err := ca.Credentials(pki.NodeClient("cp1"), config.ECDSAP256, time.Now(), time.Hour)
	n.must(err)
	rotated := n.spec.Layout.KubeletClientCert()
	n.must(os.MkdirAll(filepath.Dir(rotated), 0o700))
	n.must(os.WriteFile(rotated, slices.Concat(cert, key), 0o600))

	step := func(v plan.View) ([]plan.Change, error) { return n.renewal().planKubeletCredentials(v, n.spec) }
	n.wantChanged(n.run(step), layout.KubeletConf)
	if !bytes.Contains(n.read(layout.KubeletConf), []byte("client-key: "+rotated)) {
		t.Error("kubelet.conf does not name the rotated certificate")
	}
	n.wantChanged(n.run(step), "")
}

func TestListenerTellsWhichCertificateIsServed(t *testing.T) {
	n := madePKINode(t)
	pair, err := tls.X509KeyPair(n.read("apiserver.crt"), n.read("apiserver.key"))
	n.must(err)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	defer server.Close()
	l := listener{server.Listener.Addr().String(), n.path("apiserver.crt")}
	n.must(l.servesItsFile(t.Context()))
	n.must(n.run(n.renewal().planFiles))
	if l.servesItsFile(t.Context()) == nil {
		t.Error("the old certificate passes for the new one")
	}
}

func TestTimerUnits(t *testing.T) {
	service := string(renewalService(layout.Layout{}, []string{"/opt/my tools/slipway", "--config=/a/100%\"$HOME\\\n"}))
	if want := `ExecStart=":/opt/my tools/slipway" "--config=/a/100%%\"$HOME\\\n"` + "\n"; !strings.HasSuffix(service, want) {
		t.Errorf("the unit is\n%s", service)
	}
	if one, two := renewalCalendar("cp1", pki.DefaultValidity), renewalCalendar("cp2", pki.DefaultValidity); one == two || strings.Contains(one, "*:") {
		t.Errorf("cp1 checks at %s and cp2 at %s", one, two)
	}
	if short := renewalCalendar("cp1", 24*time.Hour); !strings.Contains(short, " *:") {
		t.Errorf("a day's certificate is checked at %s", short)
	}
}
