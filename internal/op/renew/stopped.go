package renew

import (
	"context"
	"os"
	"time"

	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// startMargin keeps a certificate from expiring while its cluster starts.
const startMargin = time.Hour

// Expired names the certificates on which this host could not start, the CAs and the kubelet's among them.
func Expired(inventory creds.Inventory, now time.Time) (names []string) {
	all, _ := creds.OwnExpiries(inventory.Layout) // what cannot be read is no matter of time, and doctor reports it
	for _, expiry := range all {
		if expiry.Cert.NotAfter.Before(now.Add(startMargin)) {
			names = append(names, expiry.Name)
		}
	}
	return names
}

// WhileStopped is Run with Restart for a host that has its CAs' keys, and on which nothing runs. It only writes the files.
func (r Renewal) WhileStopped(ctx context.Context) (err error) {
	r.Restart = true
	n, err := node.OpenHost(ctx, r.Options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	local, err := node.ReadLocal(ctx, r.Options.Program)
	if err != nil {
		return err
	}
	return n.Complete(ctx, plan.InOrder([]plan.Step{
		{Name: stepRenew, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.planFiles(v) }},
		{Name: "renew/kubelet-credentials", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return r.planKubeletCredentials(v, r.localSpec(local))
		}},
	}))
}

// FollowCA gives a worker the certificate with which a control plane has extended the cluster's CA. It takes none of another key.
func (r Renewal) FollowCA(ctx context.Context, extendedPEM []byte) (err error) {
	extended, err := pki.ParseCerts(extendedPEM)
	if err != nil {
		return err
	}
	own, err := pki.ReadFile(os.ReadFile).Authority(r.Dir(), pki.ClusterCA)
	if err != nil || pki.Pin(own.Cert()) != pki.Pin(extended[0]) || !extended[0].NotAfter.After(own.Cert().NotAfter) {
		return err
	}
	n, err := node.Open(ctx, r.Options, node.NoJournal)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	ca, _ := pki.CertificateNamed(pki.ClusterCA)
	content := pki.Authority{Bundle: extended}.Refresh(pki.EncodeCerts(own.Bundle...))
	return n.Complete(ctx, []plan.Step{{Name: stepRenew, Plan: plan.Always(creds.CertFile(ca.CertPath(r.Dir()), content))}})
}
