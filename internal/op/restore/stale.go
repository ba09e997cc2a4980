package restore

import (
	"cmp"
	"context"
	"crypto/x509"
	"os"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node/files"
	"slipway/internal/node/kubelet"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// onlyOnHost keeps the paths that the host has and the backup lacks.
func (r *run) onlyOnHost(v plan.View, paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool {
		_, held := r.files[path]
		return held || !v.Exists(path)
	})
}

// stalePatches are those that a fleet has placed since the backup. The next apply would take them for the operator's own.
func (r *run) stalePatches(v plan.View) []string {
	dir := cmp.Or(r.state.PatchesDir, files.DefaultPatchesDir)
	patches, _ := files.PlacedPatches(v, r.spec.Layout, dir) // a damaged list must not stop a restore
	return r.onlyOnHost(v, patches)
}

// staleFiles are slipway's keys and records from after the backup. Left in place, each would be taken for the restored cluster's.
func (r *run) staleFiles(v plan.View) []string {
	dir := r.spec.Cluster.CertificatesDir
	bundle, _ := pki.ReadFile(r.files.Read).Certs(dir + "/ca.crt") // resolve has made sure of it
	stale := []string{config.EncryptionFile(dir), render.SignerFile(r.spec), pki.BridgesPath(dir), r.spec.Layout.Manifest(layout.Balancer)}
	if rotatedSince(v, dir, bundle) {
		stale = append(stale, rotation.Path(dir))
	}
	stale = append(stale, r.staleCAKeys(v)...)
	stale = append(stale, r.staleCredentials(v, pki.Authority{Bundle: bundle})...)
	return r.onlyOnHost(v, stale)
}

// rotatedSince is false for the record of a rotation that ended with the backup's CA. That one still names the former CAs.
func rotatedSince(v plan.View, dir string, backupCA []*x509.Certificate) bool {
	progress, err := rotation.Read(v.ReadFile, dir)
	return err != nil || progress.Underway() || pki.Pinned(backupCA, progress.FormerCAs)
}

// staleCAKeys are those that belong to none of the backup's CAs. A backup of an external CA has no key to replace them with.
func (r *run) staleCAKeys(v plan.View) (stale []string) {
	dir := r.spec.Cluster.CertificatesDir
	for _, ca := range pki.Certificates() {
		held, _ := pki.ReadFile(r.files.Read).Certs(ca.CertPath(dir))
		if !ca.IsCA() || held == nil {
			continue
		}
		key, _ := pki.ReadFile(v.ReadFile).Key(ca.KeyPath(dir)) // a damaged one is stale too
		if key == nil || !pki.Owns(key, held[0].PublicKey) {
			stale = append(stale, ca.KeyPath(dir))
		}
	}
	return stale
}

// staleCredentials are those that the restored cluster would refuse. The kubelet prefers its own file to kubelet.conf's certificate.
func (r *run) staleCredentials(v plan.View, ca pki.Authority) (stale []string) {
	read := pki.ReadFile(v.ReadFile)
	client, _ := read.Certs(kubelet.RotatingCert(r.spec))
	isOwn := ca.Signed(client) && client[0].Subject.CommonName == pki.NodeClient(r.spec.Node.Name).CommonName
	if !isOwn || pki.CheckDates(client[0], time.Now()) != nil {
		stale = append(stale, kubelet.RotatingCert(r.spec))
	}
	serving, _ := read.Certs(kubelet.ServingCert(r.spec))
	if serving != nil && !ca.Signed(serving) {
		stale = append(stale, kubelet.ServingCert(r.spec))
	}
	// Only the node that ran init has super-admin.conf, so a backup from another control plane does not replace it.
	superAdmin := pki.Renewable{Path: r.spec.Layout.Kubeconfig(layout.SuperAdminConf)}
	cert, _ := read.Leaf(superAdmin)
	if cert != nil && !ca.Signed([]*x509.Certificate{cert}) {
		stale = append(stale, superAdmin.Path)
	}
	return stale
}

// planRemovals uses no File: the journal would take the kubelet's new certificate for another tool's work, and be dropped.
func planRemovals(paths []string) (changes []plan.Change) {
	for _, path := range paths {
		remove := func(context.Context) error { return os.Remove(path) }
		changes = append(changes, plan.Action{Name: "remove " + path, Owes: []string{kubelet.Owed}, Do: remove})
	}
	return changes
}
