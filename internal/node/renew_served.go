package node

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
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The name under which an API server shows the certificate that it makes for itself at each start.
const loopbackName = "apiserver-loopback-client"

// loopbackCert returns the running API server's own certificate and its serving one, or nil for both.
func (i Inventory) loopbackCert(ctx context.Context, v plan.View) (loopback, serving *x509.Certificate) {
	for _, l := range i.listeners(v, layout.APIServer) {
		own, ownErr := l.served(ctx, loopbackName)
		public, publicErr := l.served(ctx, "")
		if ownErr == nil && publicErr == nil && !own.Equal(public) {
			return own, public
		}
	}
	return nil, nil
}

// listener is an address at which a component serves the certificate in a file.
type listener struct{ address, file string }

// listeners leaves out a port whose flags name a certificate that is not in the inventory.
func (i Inventory) listeners(v plan.View, component string) []listener {
	pod := readManifest(v, i.Layout, component)
	if pod == nil {
		return nil
	}
	var all []listener
	add := func(name, fileFlag, urls string) {
		c, _ := pki.CertificateNamed(name)
		first, _, _ := strings.Cut(urls, ",")
		if address, err := url.Parse(first); err == nil && address.Scheme == "https" && flagOf(pod, fileFlag) == c.CertPath(i.dir()) {
			all = append(all, listener{address.Host, flagOf(pod, fileFlag)})
		}
	}
	switch component {
	case layout.Etcd:
		add(pki.EtcdServer, "cert-file", flagOf(pod, "listen-client-urls"))
		add(pki.EtcdPeer, "peer-cert-file", flagOf(pod, "listen-peer-urls"))
	case layout.APIServer:
		health, _ := render.HealthURL(pod)
		add(pki.APIServer, "tls-cert-file", health)
	}
	return all
}

// served only looks at the certificate: nothing is sent, so there is nothing to verify it for.
func (l listener) served(ctx context.Context, serverName string) (cert *x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, reloadPatience)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		ServerName:         serverName,
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { cert = state.PeerCertificates[0]; return nil },
	}}
	connection, err := dialer.DialContext(ctx, "tcp", l.address)
	if err == nil {
		_ = connection.Close()
	}
	if cert != nil { // etcd hangs up on a client without a certificate
		return cert, nil
	}
	return nil, err
}

func (l listener) servesItsFile(ctx context.Context) error {
	chain, err := pki.ReadFile(os.ReadFile).Certs(l.file)
	if err != nil || chain == nil {
		return cmp.Or(err, fmt.Errorf("there is no %s", l.file))
	}
	served, err := l.served(ctx, "")
	if err == nil && !served.Equal(chain[0]) {
		return fmt.Errorf("it serves another certificate, which expires at %s", served.NotAfter.Format(time.RFC3339))
	}
	return err
}

// await gives a component the time to take up the file.
func (l listener) await(ctx context.Context, component string) error {
	if err := wait.Until(ctx, reloadPatience, l.servesItsFile); err != nil {
		return finding.Errorf(pki.Finding, "%s does not serve %s", component, l.file).Quoting(err.Error()).
			Next("check which file its manifest mounts there, and what else listens at %s", l.address)
	}
	return nil
}
