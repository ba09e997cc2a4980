package doctor

import (
	"context"
	"crypto/x509"
	"os"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
)

// certificate is one that the node depends on.
type certificate struct {
	path string
	cert *x509.Certificate
	// renewal is the remedy for its expiry.
	renewal string
	// rotates is set when the kubelet renews it by itself.
	rotates bool
	// optional is set when the node works without it.
	optional bool
}

// readCertificates returns those that are on this node, and a finding for each file that cannot be read.
func (n Node) readCertificates() (all []certificate, unreadable finding.List) {
	read, spec := pki.ReadFile(os.ReadFile), n.Spec
	keep := func(c certificate, err error) {
		if err != nil {
			unreadable = append(unreadable, finding.From(err)...)
		} else if c.cert != nil {
			all = append(all, c)
		}
	}
	addFile := func(c certificate) {
		chain, err := read.Certs(c.path)
		if len(chain) > 0 {
			c.cert = chain[0]
		}
		keep(c, err)
	}
	renew := "run `" + spec.Program + " certs renew all --restart"

	dir := spec.Layout.Path(spec.Cluster.CertificatesDir)
	for _, c := range pki.Certificates() {
		if c.IsCA() {
			addFile(certificate{path: c.CertPath(dir), renewal: creds.InventoryOf(spec).HowToExtend(spec.Program)})
		}
	}
	for _, r := range pki.Renewables(dir, spec.Layout.KubernetesDir()) {
		c := certificate{path: r.Path, renewal: renew + "`"}
		if r.Signer == pki.EtcdCA && spec.ForeignEtcd() {
			continue
		}
		var err error
		c.cert, err = read.Leaf(r)
		keep(c, err)
	}
	if external := spec.Cluster.Etcd.External; spec.ForeignEtcd() && external.CertFile != "" {
		addFile(certificate{path: spec.EtcdClient().Cert, renewal: "get a new one from whoever runs etcd"})
	}
	if spec.EtcdHost { // its kubelet uses none
		return all, unreadable
	}
	keep(n.kubeletClient(renew + "`"))

	kubeletPKI := spec.Layout.KubeletDir() + "/pki/"
	serving := certificate{path: kubeletPKI + "kubelet-server-current.pem", rotates: true, renewal: "approve the kubelet's request; see `kubectl get csr`"}
	if _, err := os.Stat(serving.path); err != nil {
		// Self-signed, so that few clients check it.
		serving = certificate{path: kubeletPKI + "kubelet.crt", optional: true, renewal: "delete it and kubelet.key beside it, and restart the kubelet"}
	}
	addFile(serving)
	return all, unreadable
}

// kubeletClient is the certificate that kubelet.conf holds, or the rotating one that it names.
func (n Node) kubeletClient(renew string) (certificate, error) {
	read := pki.ReadFile(os.ReadFile)
	c := certificate{path: n.Spec.Layout.Kubeconfig(layout.KubeletConf), renewal: renew}
	var err error
	if c.cert, err = read.Leaf(pki.Renewable{Path: c.path}); c.cert == nil {
		return c, err
	}
	kubeconfig, err := read.Kubeconfig(c.path)
	if err != nil {
		return c, err
	}
	_, user, err := pki.Current(kubeconfig)
	if err == nil && strings.HasSuffix(user.ClientCertificate, "-current.pem") {
		c.path, c.rotates = user.ClientCertificate, true
		c.renewal = "the kubelet has failed to renew it: see its log and `kubectl get csr`; once it has expired, " + renew
	}
	return c, err
}

func (n Node) certificates(context.Context) (finding.List, error) {
	all, found := n.readCertificates()
	for _, c := range all {
		found = append(found, c.judge(time.Now())...)
	}
	return found, nil
}

func (c certificate) judge(now time.Time) finding.List {
	var found finding.Finding
	switch end := c.cert.NotAfter.UTC().Format(time.DateTime) + " UTC"; {
	case now.Before(c.cert.NotBefore):
		found = finding.Errorf("CertificateExpiry", "the certificate in %s is not valid until %s UTC", c.path, c.cert.NotBefore.UTC().Format(time.DateTime)).
			Next("this machine's clock says %s UTC; correct it", now.UTC().Format(time.DateTime))
	case now.After(c.cert.NotAfter):
		found = finding.Errorf("CertificateExpiry", "the certificate in %s expired on %s", c.path, end).Next("%s", c.renewal)
	case c.rotates && pki.RotationOverdue(c.cert, now), !c.rotates && c.cert.NotAfter.Sub(now) < pki.ExpiryNotice:
		found = finding.Warnf("CertificateExpiry", "the certificate in %s expires on %s", c.path, end).Next("%s", c.renewal)
	default:
		return nil
	}
	if c.optional {
		found.Severity = finding.Warning
	}
	return finding.List{found}
}
