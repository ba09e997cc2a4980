package takeover

import (
	"context"
	"crypto/x509"
	"path"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/node/creds"
	"slipway/internal/node/etcdservice"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

func refuseCA(remedy, format string, args ...any) error {
	return finding.Errorf(etcdservice.Finding, format, args...).Next("%s, and run the same command again", remedy)
}

// readCA finds the service's CA, with its key. Members that are still services trust only what that CA signs. dir is the certificatesDir.
func readCA(v plan.View, service *etcdservice.Service, dir string) (CA, error) {
	read, file := pki.ReadFile(v.ReadFile), service.Settings["trusted-ca-file"]
	bundle, err := read.Certs(file)
	if err != nil {
		return CA{}, err
	}
	ofPeers, err := read.Certs(service.Settings["peer-trusted-ca-file"])
	if err != nil {
		return CA{}, err
	}
	if len(bundle) == 0 {
		return CA{}, refuseCA("put it back", "etcd's CA is missing: there is no %s", file)
	}
	if !sameBundle(bundle, ofPeers) {
		return CA{}, refuseCA("give the service one CA for both", "etcd has one CA for its clients and another for its peers")
	}
	if err := pki.CheckDates(bundle[0], time.Now()); err != nil {
		return CA{}, refuseCA("check this machine's clock", "the CA %s cannot be used: %v", file, err)
	}
	if err := checkUsualPlace(v, dir, bundle); err != nil {
		return CA{}, err
	}

	usual, _ := pki.CertificateNamed(pki.EtcdCA)
	base := strings.TrimSuffix(file, path.Ext(file))
	candidates := []string{base + "-key.pem", base + ".key", usual.KeyPath(dir)}
	for _, candidate := range candidates {
		key, err := read.Key(candidate)
		if err != nil {
			return CA{}, err
		}
		if key != nil && pki.Owns(key, bundle[0].PublicKey) {
			encoded, err := pki.EncodeKey(key)
			return CA{Cert: pki.EncodeCerts(bundle...), Key: encoded}, err
		}
	}
	return CA{}, refuseCA("copy it from another of etcd's hosts to "+candidates[0], "the key of etcd's CA, %s, is not on this host", file)
}

// checkUsualPlace keeps another CA there from being overwritten.
func checkUsualPlace(v plan.View, dir string, bundle []*x509.Certificate) error {
	usual, _ := pki.CertificateNamed(pki.EtcdCA)
	file := usual.CertPath(dir)
	there, err := pki.ReadFile(v.ReadFile).Certs(file)
	if err != nil || there == nil || sameBundle(bundle, there) {
		return err
	}
	return refuseCA("move "+path.Dir(file)+" away", "%s is not the CA of etcd's service", file)
}

func (r *run) planCA(_ context.Context, v plan.View) ([]plan.Change, error) {
	dir := r.spec.Cluster.CertificatesDir
	ca, err := readCA(v, r.service, dir)
	if err != nil || !r.spec.EtcdHost {
		return ca.plan(dir), err
	}
	// An etcd host's journal is bound to this CA, so a rollback must not take it away.
	usual, _ := pki.CertificateNamed(pki.EtcdCA)
	return append(ca.plan(dir), plan.Action{Keeps: []string{usual.KeyPath(dir), usual.CertPath(dir)}}), nil
}

// leafSteps issue what every host with a member has. Each is judged as at an init, so a file that is in use is never replaced.
func (r *run) leafSteps() (steps []plan.Step) {
	for _, c := range pki.Certificates() {
		if c.Signer != pki.EtcdCA || c.Name == apiServersCertificate && r.spec.EtcdHost {
			continue
		}
		steps = append(steps, plan.Step{Name: "certs/" + c.Name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return creds.PlanCertificate(v, r.spec, c.Name)
		}})
	}
	return steps
}
