package objects

import (
	"bytes"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/kube"
	"slipway/internal/node/nodetest"
	"slipway/internal/node/tokens"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

func TestUploadAndDownload(t *testing.T) {
	first, store, key := nodetest.WithPKI(t), nodetest.Secrets{}, pki.NewCertificateKey()
	first.Remove("front-proxy-ca.key")
	first.Runner.Store = store
	upload := func(v plan.View) ([]plan.Change, error) { return PlanUploadCerts(t.Context(), v, first.Spec, key) }
	server := httptest.NewServer(store)
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	first.Must(err)
	second := nodetest.NewFiles(t)
	second.Spec.CertificateKey = key
	download := func(v plan.View) (changes []plan.Change, err error) {
		files, err := DownloadCerts(t.Context(), v, second.Spec, client)
		for _, file := range files {
			changes = append(changes, file)
		}
		return changes, err
	}
	second.WantRefused(second.Run(download), "no uploaded certificates")

	first.Must(first.Run(upload))
	owners := store.Secret(kube.Secrets.System().Named("kubeadm-certs")).OwnerReferences
	if len(owners) != 1 || owners[0].UID == "" {
		t.Fatalf("owners: %v", owners)
	}
	owner := store.Secret(kube.Secrets.System().Named(owners[0].Name))
	if token, err := tokens.From(&owner); err != nil || token.Usages != nil || time.Until(token.Expires.Time).Round(time.Hour) != 2*time.Hour {
		t.Errorf("the owner is %+v, %v", token, err)
	}
	first.WantChanged(first.Run(upload), "")

	second.WantChanged(second.Run(download), "ca.key ca.crt front-proxy-ca.crt ca.key ca.crt sa.key sa.pub")
	if !bytes.Equal(first.Read("etcd/ca.key"), second.Read("etcd/ca.key")) {
		t.Error("the keys differ")
	}
	second.Forget()
	second.WantChanged(second.Run(download), "")
	second.Must(os.WriteFile(second.Path("ca.key"), second.Read("sa.key"), 0o600))
	second.WantRefused(second.Run(download), "is not the one that the cluster uses")
	second.Spec.CertificateKey = pki.NewCertificateKey()
	second.WantRefused(second.Run(download), "does not open")
}

func TestNothingIsUploadedDuringARotation(t *testing.T) {
	n := nodetest.WithPKI(t)
	n.Runner.Store = nodetest.Secrets{}
	underway := rotation.Progress{Rotation: rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{rotation.EtcdCA: {}}}}
	n.Must(os.WriteFile(rotation.Path(n.Spec.Cluster.CertificatesDir), underway.Encode(), 0o600))
	upload := func(v plan.View) ([]plan.Change, error) {
		return PlanUploadCerts(t.Context(), v, n.Spec, pki.NewCertificateKey())
	}
	n.WantRefused(n.Run(upload), "a rotation of etcd-ca is under way, so a join has to wait")
}
