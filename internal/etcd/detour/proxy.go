package detour

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/pki"
	"slipway/internal/wait"
)

const dialTimeout = 3 * time.Second

// Proxy is the HTTPS_PROXY of one member, on that member's host.
//
// The member expects a certificate for the address that it has dialled, so the proxy shows it one, which is never stored.
// The proxy in turn holds the peer to a certificate for its new address. It serves only clients with a certificate of etcd's CA.
type Proxy struct {
	own    etcd.One
	ca     pki.Authority
	places Places

	listener net.Listener
	cancel   func()

	mu sync.Mutex
	// listed is what the member knows. Two members may have swapped addresses, so only that tells which one it means.
	listed  etcd.Members
	tunnels map[*tunnel]bool
	// failures has the last error for each peer that cannot be reached.
	failures map[string]string
}

type tunnel struct {
	dialled, to string
	end         func()
}

// Open starts a Proxy on a free loopback port. The member's credentials must be its peer certificate, and the CA must have its key.
func Open(ctx context.Context, own etcd.One, ca pki.Authority, places Places) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	p := &Proxy{own: own, ca: ca, places: places, listener: listener, cancel: cancel}
	p.tunnels, p.failures = map[*tunnel]bool{}, map[string]string{}
	server := &http.Server{Handler: http.HandlerFunc(p.serve), BaseContext: func(net.Listener) context.Context { return ctx }}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // it ends with Close
	go p.follow(ctx)
	return p, nil
}

// URL is the value for HTTPS_PROXY.
func (p *Proxy) URL() string { return "http://" + p.listener.Addr().String() }

// Close ends the proxy and its connections.
func (p *Proxy) Close() { p.cancel() }

// Failures says which peers could not be reached at the last try, and why.
func (p *Proxy) Failures() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Values(p.failures))
}

// follow keeps up with the member's list. The member keeps idle connections by address,
// so those must end when the address has come to mean another peer.
func (p *Proxy) follow(ctx context.Context) {
	for wait.Sleep(ctx, time.Duration(wait.Often)) == nil {
		listed, err := p.own.Known(ctx)
		if err != nil { // it has not started yet
			continue
		}
		p.mu.Lock()
		p.listed = listed
		for t := range p.tunnels {
			if to := p.places.route(listed, t.dialled); to != "" && to != t.to {
				t.end()
			}
		}
		p.mu.Unlock()
	}
}

func (p *Proxy) serve(w http.ResponseWriter, request *http.Request) {
	ctx, end := context.WithCancel(request.Context())
	defer end()
	p.mu.Lock()
	t := &tunnel{dialled: request.Host, to: p.places.route(p.listed, request.Host), end: end}
	p.tunnels[t] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.tunnels, t)
	}()

	if request.Method != http.MethodConnect || t.to == "" {
		http.Error(w, "no member is there", http.StatusBadGateway)
		return
	}
	peer, err := p.dial(ctx, t.to)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer peer.Close()
	plain, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer plain.Close()
	if _, err := io.WriteString(plain, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	member := tls.Server(plain, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		ClientAuth:     tls.RequireAndVerifyClientCert,
		ClientCAs:      p.own.Credentials.RootCAs,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.certificateFor(t.dialled) },
	})
	if member.HandshakeContext(ctx) != nil {
		return
	}
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // etcd dials again, whatever has ended it
		end()
	}
	go pass(peer, member)
	go pass(member, peer)
	<-ctx.Done()
}

func (p *Proxy) dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: p.own.Credentials}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		delete(p.failures, address)
	} else if ctx.Err() == nil {
		p.failures[address] = address + ": " + err.Error()
	}
	return conn, err
}

// certificateFor has the key and the common name of the member's own, since etcd may be told to accept only that name.
func (p *Proxy) certificateFor(address string) (*tls.Certificate, error) {
	own := p.own.Credentials.Certificates[0]
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	profile := pki.Profile{CommonName: own.Leaf.Subject.CommonName, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	if ip := net.ParseIP(host); ip != nil {
		profile.IPs = []net.IP{ip}
	} else {
		profile.DNSNames = []string{host}
	}
	cert, err := p.ca.Issue(profile, own.Leaf.PublicKey, time.Now(), time.Hour)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: own.PrivateKey}, nil
}
