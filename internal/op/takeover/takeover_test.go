package takeover

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestThePodMustBeTheSameMember(t *testing.T) {
	own := etcd.Local{Name: "etcd1", DataDir: "/var/lib/etcd/", PeerURLs: []string{"https://192.0.2.10:2380"}, ClientURLs: []string{"https://192.0.2.10:2379"}}
	service := &etcdservice.Service{Local: own, Version: "3.5.26"}
	arg := func(name, value string) func(*config.LocalEtcd) {
		return func(local *config.LocalEtcd) { local.ExtraArgs = []config.Arg{{Name: name, Value: value}} }
	}
	tag := func(tag string) func(*config.LocalEtcd) {
		return func(local *config.LocalEtcd) { local.ImageTag = tag }
	}
	for _, c := range []struct {
		change  func(*config.LocalEtcd)
		refused string
	}{
		{tag("3.5.26-0"), ""},
		{tag("v3.5.32"), ""},
		{tag("3.5.24-0"), "etcd's version"},
		{tag("3.6.5-0"), "etcd's version"},
		{tag("latest"), "etcd's version"},
		{func(local *config.LocalEtcd) { local.DataDir = "/data" }, "etcd's data folder"},
		{arg("wal-dir", "/var/lib/etcd/log"), "etcd's log folder"},
		{arg("name", "other"), "the member's name"},
		{arg("initial-advertise-peer-urls", "https://192.0.2.10:2390"), "the member's peer URL"},
	} {
		spec := nodetest.NewFiles(t).Spec
		spec.Facts.EtcdName, spec.Cluster.Etcd.Local.ImageTag = "etcd1", "3.5.26-0"
		c.change(spec.Cluster.Etcd.Local)
		pod, err := render.EtcdPod(spec, nil)
		if err != nil {
			t.Fatal(err)
		}
		refused := differences(spec, service, etcd.LocalOf(pod), render.ImageTag(pod))
		if (len(refused) == 0) != (c.refused == "") || !strings.Contains(refused.Error(), c.refused) {
			t.Errorf("%+v: got %v, want %q", spec.Cluster.Etcd.Local, refused, c.refused)
		}
	}
}

// withCA is a run whose service has a CA in a folder of its own, as Kubespray names the files.
func withCA(t *testing.T) (*run, *nodetest.Files, pki.Authority) {
	files, dir := nodetest.NewFiles(t), t.TempDir()
	ca := writeCA(t, filepath.Join(dir, "ca.pem"), filepath.Join(dir, "ca-key.pem"))
	settings := map[string]string{"trusted-ca-file": filepath.Join(dir, "ca.pem"), "peer-trusted-ca-file": filepath.Join(dir, "ca.pem")}
	return &run{spec: files.Spec, service: &etcdservice.Service{Settings: settings}}, files, ca
}

func writeCA(t *testing.T, certPath, keyPath string) pki.Authority {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := pki.NewKey(config.ECDSAP256)
	must(err)
	ca, err := pki.NewAuthority("etcd-ca", key, time.Now(), time.Hour)
	must(err)
	keyPEM, err := pki.EncodeKey(key)
	must(err)
	must(os.MkdirAll(filepath.Dir(certPath), 0o700))
	must(os.WriteFile(certPath, pki.EncodeCerts(ca.Cert()), 0o600))
	must(os.WriteFile(keyPath, keyPEM, 0o600))
	return ca
}

func TestTheUsualCertificatesComeFromTheServicesCA(t *testing.T) {
	r, files, ca := withCA(t)
	files.Must(files.Runner.Run(t.Context(), plan.InOrder(append([]plan.Step{{Name: "ca", Plan: r.planCA}}, r.leafSteps()...))))
	read, dir := pki.ReadFile(os.ReadFile), r.spec.Cluster.CertificatesDir
	if usual, err := read.Authority(dir, pki.EtcdCA); err != nil || usual.External() || !usual.Cert().Equal(ca.Cert()) {
		t.Errorf("the usual place does not have the CA and its key: %v", err)
	}
	for _, name := range []string{"etcd/server", "etcd/peer", "etcd/healthcheck-client", "apiserver-etcd-client"} {
		if chain, err := read.Certs(filepath.Join(dir, name+".crt")); err != nil || !ca.Signed(chain) {
			t.Errorf("%s is not from that CA: %v", name, err)
		}
	}
}

func TestACAThatCannotBeCarriedOverIsRefused(t *testing.T) {
	for says, change := range map[string]func(r *run, dir string){
		"is not on this host": func(_ *run, dir string) {
			writeCA(t, filepath.Join(dir, "other.pem"), filepath.Join(dir, "ca-key.pem"))
		},
		"another for its peers": func(r *run, dir string) {
			r.service.Settings["peer-trusted-ca-file"] = filepath.Join(dir, "peers.pem")
			writeCA(t, filepath.Join(dir, "peers.pem"), filepath.Join(dir, "peers-key.pem"))
		},
		"is not the CA of etcd's service": func(r *run, _ string) {
			usual := filepath.Join(r.spec.Cluster.CertificatesDir, "etcd", "ca")
			writeCA(t, usual+".crt", usual+".key")
		},
	} {
		r, _, _ := withCA(t)
		change(r, filepath.Dir(r.service.Settings["trusted-ca-file"]))
		if _, err := readCA(plan.Disk(), r.service, r.spec.Cluster.CertificatesDir); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v", says, err)
		}
	}
}
