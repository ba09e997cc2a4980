// Package renew is `certs renew`.
package renew

import (
	"context"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const stepRenew = "renew/certificates"

// Renewal is one run of `certs renew`.
type Renewal struct {
	creds.Inventory
	Options node.Options
	// Only is the name of the one certificate to renew, or empty for all.
	Only string
	// Restart puts the new certificates to use, and rescues the kubelet's and the CAs if they have expired.
	Restart bool
	// ExtendCAs signs the CAs again even though they have not expired.
	ExtendCAs bool
	// Token lets a kubelet whose certificate has expired ask for a new one, where the CA's key is not at hand.
	Token string
}

// Run returns the names of the certificates that it renewed.
func (r Renewal) Run(ctx context.Context) (renewed []string, err error) {
	for field, period := range map[string]*metav1.Duration{
		"certificateValidityPeriod": r.Cluster.CertificateValidityPeriod, "caCertificateValidityPeriod": r.Cluster.CACertificateValidityPeriod,
	} {
		if period != nil && period.Duration <= 0 {
			return nil, finding.Errorf(config.Invalid, "%s is %s, so nothing renewed would be valid", field, period.Duration).
				Next("pass --config with a ClusterConfiguration that has a positive period")
		}
	}
	n, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	defer n.Close(&err)

	steps := []plan.Step{{
		Name: stepRenew,
		Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.planFiles(v) },
		Wait: func(_ context.Context, v plan.View) error {
			for _, renewable := range pki.Renewables(r.Dir(), r.Layout.KubernetesDir()) {
				if v.Wrote(renewable.Path) {
					renewed = append(renewed, renewable.Name)
				}
			}
			return nil
		},
	}}
	if r.Restart {
		spec := r.localSpec(n.Local)
		if !spec.ControlPlane && !spec.EtcdHost { // a worker has none of these files
			steps[0].Plan = nil
		}
		// The restarts would refuse these, but only after the files are written.
		if refused := check.SecondManifests(r.Layout); len(refused) > 0 {
			return nil, refused
		}
		if err := r.checkQuorum(ctx, n.View(stepRenew), spec); err != nil {
			return nil, err
		}
		steps = append(steps, r.restartSteps(n, spec)...)
		n.Store = kube.Store{Timeout: acceptPatience, Connect: kube.Lazy(func() (*kube.Client, error) { return localClient(spec, layout.AdminConf) })}
	}
	err = n.Complete(ctx, plan.InOrder(steps))
	return renewed, err
}

// open needs a node only for restarts. Without them there is nothing to remember, and the files may lie anywhere.
func (r Renewal) open(ctx context.Context) (*node.Node, error) {
	if r.Restart {
		return node.Open(ctx, r.Options, node.Renew)
	}
	return node.OpenHost(ctx, r.Options, node.NoJournal, "")
}

// planFiles plans every file before any is written, so that a damaged one stops the run with nothing changed.
func (r Renewal) planFiles(v plan.View) ([]plan.Change, error) {
	extended, changes, err := r.planAuthorities(v)
	if err != nil {
		return nil, err
	}
	read := pki.ReadFile(v.ReadFile)
	candidates := r.Renewables()
	if r.Only != "" {
		candidates = slices.DeleteFunc(pki.Renewables(r.Dir(), r.Layout.KubernetesDir()), func(c pki.Renewable) bool { return c.Name != r.Only })
	}
	for _, renewable := range candidates {
		old, err := read.Leaf(renewable)
		switch {
		case err != nil:
			return nil, err
		case old == nil && v.Exists(renewable.Path):
			v.Notef("%s holds no client certificate, and stays as it is", renewable.Name)
			continue
		case old == nil:
			v.Notef("MISSING! %s is not on this node", renewable.Name)
			continue
		}
		ca, known := extended[renewable.Signer]
		if !known {
			if ca, err = read.Authority(r.Dir(), renewable.Signer); err != nil {
				return nil, err
			}
		}
		if ca.External() {
			v.Notef("%s stays as it is: the key of its CA, %s, is not on this node", renewable.Name, renewable.Signer)
			continue
		}
		renewed, err := r.PlanRenewable(v, renewable, ca, old)
		if err != nil {
			return nil, err
		}
		changes = append(changes, renewed...)
	}
	return changes, nil
}

// planAuthorities extends the CAs that have expired, or all that it can when asked to.
func (r Renewal) planAuthorities(v plan.View) (map[string]pki.Authority, []plan.Change, error) {
	extended, now := map[string]pki.Authority{}, time.Now()
	var changes []plan.Change
	for _, c := range r.Authorities() {
		path := c.CertPath(r.Dir())
		if !v.Exists(path) {
			continue
		}
		ca, err := pki.ReadFile(v.ReadFile).Authority(r.Dir(), c.Name)
		if err != nil {
			continue // reported with the first certificate that needs it
		}
		expired := now.After(ca.Cert().NotAfter)
		switch {
		case !expired && (!r.ExtendCAs || ca.External()):
			continue
		case ca.External():
			v.Warn(finding.Warnf("CertificateExpiry", "the CA %s has expired, and its key is not on this node", path).
				Next("put its new certificate there: on a worker, the one from a control plane"))
			continue
		case !r.Restart:
			v.Warn(finding.Warnf("CertificateExpiry", "the CA %s has expired, so nothing that it signs is accepted", path).
				Next("run `%s certs renew all --restart`, which extends it", r.Options.Program))
			continue
		}
		if extended[c.Name], err = ca.Extend(now, creds.PeriodOr(r.Cluster.CACertificateValidityPeriod, pki.DefaultCAValidity)); err != nil {
			return nil, nil, finding.Errorf(pki.Finding, "cannot extend the CA %s: %v", path, err).
				Next("put its new certificate there, and run `%s certs renew all --restart`", r.Options.Program)
		}
		readers := pki.ReadersOfCA(c.Name)
		if c.Name == pki.ClusterCA {
			readers = append(readers, pki.Kubelet)
		}
		changes = append(changes, creds.CertFile(path, pki.EncodeCerts(extended[c.Name].Bundle...), readers...))
	}
	return extended, changes, nil
}

// Due reports whether a renewal with restarts has work to do: a certificate has less than a third of
// its life left, or an earlier renewal did not finish.
func (r Renewal) Due(ctx context.Context, now time.Time) (bool, error) {
	if _, _, unreadable := r.Expiries(); unreadable != nil {
		return false, unreadable
	}
	kubelet, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(r.Layout))
	loopback, _ := r.LoopbackCert(ctx, plan.Disk())
	return slices.ContainsFunc(r.OwnLeaves(), func(e creds.Expiry) bool { return pki.Due(e.Cert, now) }) ||
		kubelet != nil && pki.RotationOverdue(kubelet, now) ||
		loopback != nil && pki.Due(loopback, now) ||
		host.Exists(node.Renew.JournalPath(r.Layout)), nil
}
