package node

import (
	"context"
	"encoding/json"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/atomicfile"
	"slipway/internal/identity"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/rotation"
)

const uidVersion = 1

type uidRecord struct {
	Version int    `json:"version"`
	UID     string `json:"uid"`
	// CAs are those that the node trusted then. They show that the record is not from before a restore of another cluster.
	CAs []string `json:"cas"`
}

// uidPath lies in the kubelet's folder, which either tool's reset empties.
func uidPath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-cluster" }

// Identity says which cluster this host belongs to. It needs no API server, and is zero on a bare host.
func Identity(l layout.Layout) identity.Cluster {
	if record, _ := ReadEtcdHost(l); record != nil { // a damaged record vouches for nothing
		return record.Cluster
	}
	progress, _ := rotation.Read(os.ReadFile, CertificatesDir(l)) // a damaged record vouches for nothing
	cluster := identity.Cluster{CAs: trustedCAs(l), FormerCAs: progress.FormerCAs}

	var record uidRecord
	content, _ := os.ReadFile(uidPath(l)) // only some nodes have been told
	if json.Unmarshal(content, &record) == nil && record.Version == uidVersion && cluster.Same(identity.Cluster{CAs: record.CAs}) {
		cluster.UID = record.UID
	}
	return cluster
}

// RememberUID keeps the cluster's UID for the day that no API server answers.
func RememberUID(l layout.Layout, uid string) error {
	cluster := Identity(l)
	if cluster.UID == uid || IsEtcdHost(l) { // its record has had the UID from the start
		return nil
	}
	content, err := json.Marshal(uidRecord{Version: uidVersion, UID: uid, CAs: cluster.CAs})
	if err != nil {
		return err
	}
	return atomicfile.Write(uidPath(l), content, 0o644)
}

// ReadUID asks the API for the cluster's UID.
func ReadUID(ctx context.Context, api *kube.Client) (string, error) {
	system, err := kube.Get[metav1.PartialObjectMetadata](ctx, api, kube.Namespaces.Named(metav1.NamespaceSystem))
	if err != nil {
		return "", err
	}
	return string(system.UID), nil
}

// trustedCAs are those of the kubelet, or on a host that has not finished joining those of ca.crt.
func trustedCAs(l layout.Layout) []string {
	content, _ := os.ReadFile(CertificatesDir(l) + "/ca.crt") // a bare host has none
	if kubeconfig, err := kube.LoadKubeconfig(l.Kubeconfig(layout.KubeletConf)); err == nil {
		if cluster, _, err := pki.Current(kubeconfig); err == nil {
			content, _ = pki.ReadFile(os.ReadFile).Embedded("", cluster.CertificateAuthorityData, cluster.CertificateAuthority)
		}
	}
	certs, _ := pki.ParseCerts(content)
	return pki.Pins(certs)
}
