package creds

import (
	"cmp"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
)

// Inventory is a node's certificates. It needs neither an API server nor a whole Spec, since
// expired certificates take the first away and nothing may stand in the way of their renewal.
type Inventory struct {
	Layout layout.Layout
	// Cluster may have nothing set but CertificatesDir.
	Cluster config.ClusterConfiguration
	// HostedEtcd says that the external etcd is slipway's, so its CA and the API server's certificate for it are the node's to renew.
	HostedEtcd bool
	// EtcdHost is set on a host that runs only etcd.
	EtcdHost bool
}

// InventoryOf is for a caller that has the whole Spec.
func InventoryOf(spec *config.Spec) Inventory {
	return Inventory{Layout: spec.Layout, Cluster: spec.Cluster, HostedEtcd: spec.HostedEtcd(), EtcdHost: spec.EtcdHost}
}

// NewInventory completes what is known of the cluster's config, which may be nil, from the node's files.
// certDir, when it is set, wins.
func NewInventory(cluster *config.ClusterConfiguration, certDir string) Inventory {
	inventory := Inventory{Layout: host.Layout()}
	if cluster != nil {
		inventory.Cluster = *cluster
	}
	if inventory.EtcdHost = node.IsEtcdHost(inventory.Layout); inventory.EtcdHost {
		inventory.Cluster.CertificatesDir = "" // that is the control planes' folder
		inventory.Cluster.Etcd.External = nil
	}
	dir := cmp.Or(certDir, inventory.Cluster.CertificatesDir, node.CertificatesDir(inventory.Layout))
	inventory.Cluster.CertificatesDir = dir
	return inventory
}

// Dir is the folder of the certificates.
func (i Inventory) Dir() string { return i.Cluster.CertificatesDir }

// has reports whether a certificate or a kubeconfig of this name is the node's own.
func (i Inventory) has(name string) bool {
	c, _ := pki.CertificateNamed(name)
	switch {
	case i.EtcdHost:
		return c.OfMember() || name == pki.EtcdCA
	case !c.ForEtcd() || i.Cluster.Etcd.External == nil:
		return true
	case c.OfMember(): // a control plane keeps its member for a while as etcd moves
		return i.HostedEtcd && host.Exists(i.Layout.Manifest(layout.Etcd))
	}
	return i.HostedEtcd
}

// Renewables leaves out the certificates of programs that run elsewhere, and those from someone else's etcd.
func (i Inventory) Renewables() []pki.Renewable {
	return slices.DeleteFunc(pki.Renewables(i.Dir(), i.Layout.KubernetesDir()), func(r pki.Renewable) bool { return !i.has(r.Name) })
}

// Authorities leaves out the CA of someone else's etcd. An etcd host has only etcd's.
func (i Inventory) Authorities() []pki.Certificate {
	all := slices.DeleteFunc(pki.Certificates(), func(c pki.Certificate) bool { return !c.IsCA() || !i.has(c.Name) })
	slices.SortFunc(all, func(a, b pki.Certificate) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Files are those that a renewal or a rotation may replace.
func (i Inventory) Files() []string {
	key, public := pki.ServiceAccountPaths(i.Dir())
	files := []string{key, public, i.Layout.Kubeconfig(layout.KubeletConf)}
	for _, ca := range i.Authorities() {
		files = append(files, ca.CertPath(i.Dir()), ca.KeyPath(i.Dir()))
	}
	for _, r := range i.Renewables() {
		files = append(files, r.Path)
		if !r.InKubeconfig() {
			files = append(files, r.KeyPath)
		}
	}
	return files
}

// Expiry is the state of one certificate.
type Expiry struct {
	Name string
	// Signer is empty for a CA.
	Signer string
	// Cert is nil when it is missing.
	Cert *x509.Certificate
	// External reports that the key of the CA is not on this node.
	External bool
}

// Expiries reads the renewable certificates and the CAs. One that cannot be read is among them
// as missing, and among the findings.
func (i Inventory) Expiries() (leaves, authorities []Expiry, findings finding.List) {
	read := pki.ReadFile(os.ReadFile)
	external := map[string]bool{}
	for _, c := range i.Authorities() {
		expiry := Expiry{Name: c.Name}
		if bundle, err := read.Certs(c.CertPath(i.Dir())); err != nil {
			findings = append(findings, finding.From(err)...)
		} else if bundle != nil {
			expiry.Cert, expiry.External = bundle[0], !host.Exists(c.KeyPath(i.Dir()))
		}
		external[c.Name] = expiry.External
		authorities = append(authorities, expiry)
	}
	for _, r := range i.Renewables() {
		expiry := Expiry{Name: r.Name}
		if cert, err := read.Leaf(r); err != nil {
			findings = append(findings, finding.From(err)...)
		} else if cert != nil {
			expiry.Cert, expiry.Signer, expiry.External = cert, r.Signer, external[r.Signer]
		}
		leaves = append(leaves, expiry)
	}
	return leaves, authorities, findings
}

// ExpiryWarnings names what expires within 30 days, in one finding for each remedy.
func (i Inventory) ExpiryWarnings(program string, now time.Time) finding.List {
	leaves, authorities, _ := i.Expiries()
	// A kubelet's certificate is in danger only once its rotation has failed.
	if cert, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(i.Layout)); cert != nil && pki.RotationOverdue(cert, now) {
		leaves = append(leaves, Expiry{Name: "the kubelet's client certificate", Cert: cert})
	}
	var own, ownAuthorities, external []Expiry
	for n, expiry := range slices.Concat(leaves, authorities) {
		switch {
		case expiry.Cert == nil || expiry.Cert.NotAfter.Sub(now) > pki.ExpiryNotice:
		case expiry.External:
			external = append(external, expiry)
		case n >= len(leaves):
			ownAuthorities = append(ownAuthorities, expiry)
		default:
			own = append(own, expiry)
		}
	}
	return slices.Concat(
		expiryWarning(own, now, "run `"+program+" certs renew all --restart` on this node; `certs auto-renew enable` does that in time from now on"),
		expiryWarning(ownAuthorities, now, i.HowToExtend(program)),
		expiryWarning(external, now, "have them signed again where the CA's key is, and put them in place"))
}

// HowToExtend is the advice for a CA that is about to expire.
func (i Inventory) HowToExtend(program string) string {
	command := "run `" + program + " certs renew all --restart --extend-cas` on each control plane"
	if i.EtcdHost || i.HostedEtcd {
		command += " and etcd host"
	}
	if i.EtcdHost {
		return command
	}
	return command + ", and copy the new " + filepath.Join(i.Dir(), "ca.crt") + " to the workers"
}

func expiryWarning(expiring []Expiry, now time.Time, remedy string) finding.List {
	if len(expiring) == 0 {
		return nil
	}
	first := slices.MinFunc(expiring, func(a, b Expiry) int { return a.Cert.NotAfter.Compare(b.Cert.NotAfter) }).Cert.NotAfter
	when := "expires in " + duration.HumanDuration(first.Sub(now))
	if first.Before(now) {
		when = "expired " + duration.HumanDuration(now.Sub(first)) + " ago"
	}
	names := make([]string, len(expiring))
	for n, expiry := range expiring {
		names[n] = expiry.Name
	}
	subject := names[0]
	if len(names) > 1 {
		subject = "certificates need renewal (" + strings.Join(names, ", ") + "): the first"
	}
	return finding.List{finding.Warnf("CertificateExpiry", "%s %s", subject, when).Next("%s", remedy)}
}

// OwnLeaves are the certificates that this node can renew.
func (i Inventory) OwnLeaves() []Expiry {
	leaves, _, _ := i.Expiries()
	return slices.DeleteFunc(leaves, func(e Expiry) bool { return e.Cert == nil || e.External })
}
