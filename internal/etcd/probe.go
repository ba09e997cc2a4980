package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
)

// Presents returns the certificates that the server at a member's URL shows, or nil when none answers. It needs no
// credentials and ignores the clock, so it also finds a member that has no quorum or whose certificate has expired.
func Presents(ctx context.Context, memberURL string) (chain []*x509.Certificate) {
	parsed, err := url.Parse(memberURL)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		InsecureSkipVerify: true, // nothing is sent, and the caller judges the chain
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
	}}
	if conn, err := dialer.DialContext(ctx, "tcp", parsed.Host); err == nil {
		_ = conn.Close()
	}
	return chain
}
