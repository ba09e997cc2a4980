package creds

import (
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/pki"
)

// ExpiryReport lists when a node's certificates end, with kubeadm's names for the fields.
type ExpiryReport struct {
	Certificates           []ExpiryRow `json:"certificates"`
	CertificateAuthorities []ExpiryRow `json:"certificateAuthorities"`
	// Kubelet renews its own. It is apart from the rest, whose list is kubeadm's.
	Kubelet *ExpiryRow `json:"kubelet,omitempty"`
}

// ExpiryRow is one certificate of an ExpiryReport.
type ExpiryRow struct {
	Name           string      `json:"name"`
	ExpirationDate metav1.Time `json:"expirationDate"`
	// ResidualTime is in seconds, and negative once the certificate has expired.
	ResidualTime      int64  `json:"residualTime"`
	ExternallyManaged bool   `json:"externallyManaged"`
	CAName            string `json:"caName,omitempty"`
	Missing           bool   `json:"missing"`
}

// Report fails on a certificate that cannot be read.
func (i Inventory) Report(now time.Time) (ExpiryReport, error) {
	leaves, authorities, unreadable := i.Expiries()
	if err := unreadable.Err(); err != nil {
		return ExpiryReport{}, err
	}
	report := ExpiryReport{Certificates: rowsOf(leaves, now), CertificateAuthorities: rowsOf(authorities, now)}
	kubelet, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(host.Layout())) // doctor reports one that cannot be read
	if kubelet != nil {
		report.Kubelet = &rowsOf([]Expiry{{Name: layout.KubeletConf, Cert: kubelet, Signer: pki.ClusterCA}}, now)[0]
	}
	return report, nil
}

func rowsOf(expiries []Expiry, now time.Time) []ExpiryRow {
	rows := make([]ExpiryRow, len(expiries))
	for n, e := range expiries {
		rows[n] = ExpiryRow{Name: e.Name, ExternallyManaged: e.External, CAName: e.Signer, Missing: e.Cert == nil}
		if e.Cert != nil {
			rows[n].ExpirationDate = metav1.NewTime(e.Cert.NotAfter)
			rows[n].ResidualTime = int64(e.Cert.NotAfter.Sub(now).Seconds())
		}
	}
	return rows
}
