package creds

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The name under which an API server shows the certificate that it makes for itself at each start.
const loopbackName = "apiserver-loopback-client"

// LoopbackCert returns the running API server's own certificate and its serving one, or nil for both.
func (i Inventory) LoopbackCert(ctx context.Context, v plan.View) (loopback, serving *x509.Certificate) {
	for _, l := range i.Listeners(v, layout.APIServer) {
		own, ownErr := l.Served(ctx, loopbackName)
		public, publicErr := l.Served(ctx, "")
		if ownErr == nil && publicErr == nil && !own.Equal(public) {
			return own, public
		}
	}
	return nil, nil
}

// Listener is an address at which a component serves the certificate in a file.
type Listener struct{ Address, File string }

// Listeners leaves out a port whose flags name a certificate that is not in the inventory.
func (i Inventory) Listeners(v plan.View, component string) []Listener {
	pod := node.Manifest(v, i.Layout, component)
	if pod == nil {
		return nil
	}
	var all []Listener
	add := func(name, fileFlag, urls string) {
		c, _ := pki.CertificateNamed(name)
		first, _, _ := strings.Cut(urls, ",")
		if address, err := url.Parse(first); err == nil && address.Scheme == "https" && render.FlagValue(pod, fileFlag) == c.CertPath(i.Dir()) {
			all = append(all, Listener{address.Host, render.FlagValue(pod, fileFlag)})
		}
	}
	switch component {
	case layout.Etcd:
		add(pki.EtcdServer, "cert-file", render.FlagValue(pod, "listen-client-urls"))
		add(pki.EtcdPeer, "peer-cert-file", render.FlagValue(pod, "listen-peer-urls"))
	case layout.APIServer:
		health, _ := render.HealthURL(pod)
		add(pki.APIServer, "tls-cert-file", health)
	}
	return all
}

// Served only looks at the certificate: nothing is sent, so there is nothing to verify it for.
func (l Listener) Served(ctx context.Context, serverName string) (cert *x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, ReloadPatience)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		ServerName:         serverName,
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { cert = state.PeerCertificates[0]; return nil },
	}}
	connection, err := dialer.DialContext(ctx, "tcp", l.Address)
	if err == nil {
		_ = connection.Close()
	}
	if cert != nil { // etcd hangs up on a client without a certificate
		return cert, nil
	}
	return nil, err
}

// ServesItsFile says why the certificate that is served is not the one in the file.
func (l Listener) ServesItsFile(ctx context.Context) error {
	chain, err := pki.ReadFile(os.ReadFile).Certs(l.File)
	if err != nil || chain == nil {
		return cmp.Or(err, fmt.Errorf("there is no %s", l.File))
	}
	served, err := l.Served(ctx, "")
	if err == nil && !served.Equal(chain[0]) {
		return fmt.Errorf("it serves another certificate, which expires at %s", served.NotAfter.Format(time.RFC3339))
	}
	return err
}

// Await gives a component the time to take up the file.
func (l Listener) Await(ctx context.Context, component string) error {
	if err := wait.Until(ctx, ReloadPatience, l.ServesItsFile); err != nil {
		return finding.Errorf(pki.Finding, "%s does not serve %s", component, l.File).Quoting(err.Error()).
			Next("check which file its manifest mounts there, and what else listens at %s", l.Address)
	}
	return nil
}

// etcd and the API server take a new certificate within a moment. One that has not by then is restarted.
const ReloadPatience = 10 * time.Second
