package takeover

import (
	"context"
	"crypto/x509"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/etcdservice"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const apiServersCertificate = "apiserver-etcd-client"

// CA is etcd's, in PEM form.
type CA struct{ Cert, Key []byte }

// ReadCA reads that of this host's service.
func ReadCA(ctx context.Context) (CA, error) {
	l := host.Layout()
	service := etcdservice.Read(ctx, l)
	if service == nil {
		return CA{}, finding.Errorf("PlanOutdated", "this host no longer runs etcd as a service").Next("run the same command again, which shows a new plan")
	}
	return readCA(plan.Disk(), service, node.CertificatesDir(l))
}

// ShareCA is for a control plane whose etcd is on other hosts. It gets the CA and the usual client certificate,
// which its API server is given by a later change of its settings.
func ShareCA(ctx context.Context, ca CA, stored config.Stored, options node.Options) (err error) {
	options.Command = condition.TakeOver
	n, err := node.Open(ctx, options, node.NoJournal)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	running, err := n.Spec(stored)
	if err != nil {
		return err
	}
	spec := *running
	spec.Cluster.Etcd = config.Etcd{Local: &config.LocalEtcd{}} // no certificate is issued for an external etcd
	return n.Complete(ctx, plan.InOrder([]plan.Step{
		{Name: "certs/" + pki.EtcdCA, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return ca.plan(spec.Cluster.CertificatesDir), ca.mayGoTo(v, running)
		}},
		{Name: "certs/" + apiServersCertificate, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return creds.PlanCertificate(v, &spec, apiServersCertificate)
		}},
	}))
}

// mayGoTo refuses a CA that the API server does not trust, and one that would replace another.
func (ca CA) mayGoTo(v plan.View, spec *config.Spec) error {
	bundle, err := pki.ParseCerts(ca.Cert)
	if err != nil {
		return err
	}
	if external := spec.Cluster.Etcd.External; external != nil {
		trusted, err := pki.ReadFile(v.ReadFile).Certs(external.CAFile)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(trusted, bundle[0].Equal) {
			return finding.Errorf(etcdservice.Finding, "the CA of etcd's hosts is not the one in %s", external.CAFile).
				Next("see that the hosts with role: etcd are this cluster's")
		}
	}
	return checkUsualPlace(v, spec.Cluster.CertificatesDir, bundle)
}

// plan writes the key first, so that a run which is cut off leaves nothing that looks like an external CA.
func (ca CA) plan(dir string) []plan.Change {
	usual, _ := pki.CertificateNamed(pki.EtcdCA)
	return []plan.Change{creds.PrivateFile(usual.KeyPath(dir), ca.Key), creds.CertFile(usual.CertPath(dir), ca.Cert)}
}

func sameBundle(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
}
