// Package etcd reads and changes the membership of a cluster's etcd, and reports its health.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// callTimeout bounds one request, so that a host that drops packets cannot use up a whole wait.
const callTimeout = 3 * time.Second

// Client talks to one etcd cluster. It is safe for concurrent use.
//
// It dials for each request and holds nothing open. etcd's own client waits for a connection, and so
// turns "connection refused" and "bad certificate" alike into "deadline exceeded".
type Client struct {
	tls *tls.Config
	// alone reads what one member has, without asking for a quorum.
	alone bool
	// patience, if set, replaces callTimeout for a member that takes the connection.
	patience time.Duration

	mu        sync.Mutex
	endpoints []string
}

// New returns a client that starts from the given client URLs and learns the others from the member list.
func New(endpoints []string, credentials *tls.Config) *Client {
	c := &Client{tls: credentials}
	c.Learn(endpoints)
	return c
}

// Alone is a client of one member that has no quorum. It reads all that this member knows to be committed.
func (c *Client) Alone(endpoints []string) *Client {
	return &Client{tls: c.tls, alone: true, endpoints: endpoints}
}

// Patient tells a slow member from a dead one.
func (c *Client) Patient(patience time.Duration) *Client {
	return &Client{tls: c.tls, alone: c.alone, patience: patience, endpoints: c.Endpoints()}
}

// Endpoints returns every client URL known so far.
func (c *Client) Endpoints() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.endpoints)
}

// Learn adds client URLs to try.
func (c *Client) Learn(endpoints []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, endpoint := range endpoints {
		if endpoint != "" && !slices.Contains(c.endpoints, endpoint) {
			c.endpoints = append(c.endpoints, endpoint)
		}
	}
}

// Files names a client's credentials. An empty CA means the system's roots; an empty Cert, no client certificate.
type Files struct{ CA, Cert, Key string }

// StackedFiles are the credentials with which a control-plane node reaches its own cluster's etcd.
func StackedFiles(pkiDir string) Files {
	return Files{CA: pkiDir + "/etcd/ca.crt", Cert: pkiDir + "/etcd/healthcheck-client.crt", Key: pkiDir + "/etcd/healthcheck-client.key"}
}

// Load reads the credentials through read, such as os.ReadFile.
func (f Files) Load(read func(path string) ([]byte, error)) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.CA != "" {
		ca, err := read(f.CA)
		if err != nil {
			return nil, fmt.Errorf("read etcd's CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, fmt.Errorf("%s holds no certificate", f.CA)
		}
	}
	if f.Cert == "" {
		return config, nil
	}
	cert, certErr := read(f.Cert)
	key, keyErr := read(f.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("read the etcd client certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", f.Cert, f.Key, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// request is one call on a connection.
type request[T any] func(context.Context, *grpc.ClientConn) (T, error)

// callError is a server's or the transport's own message, without gRPC's wrapping.
type callError struct{ endpoint, message string }

func (e callError) Error() string { return e.endpoint + ": " + e.message }

// refused reports whether etcd answered with one of the given rpctypes.ErrGRPC errors.
func refused(err error, reasons ...error) bool {
	call, ok := errors.AsType[callError](err)
	return ok && slices.ContainsFunc(reasons, func(reason error) bool { return status.Convert(reason).Message() == call.message })
}

func (c *Client) dial(endpoint string) (*grpc.ClientConn, error) {
	host, security := endpoint, credentials.NewTLS(c.tls)
	if parsed, err := url.Parse(endpoint); err == nil && parsed.Host != "" {
		host = parsed.Host
		if parsed.Scheme == "http" {
			security = insecure.NewCredentials()
		}
	}
	return grpc.NewClient("passthrough:///"+host, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
}

func ask[T any](ctx context.Context, c *Client, endpoint string, send request[T]) (T, error) {
	if parsed, err := url.Parse(endpoint); err == nil && c.patience > 0 {
		conn, err := (&net.Dialer{Timeout: callTimeout}).DialContext(ctx, "tcp", parsed.Host)
		if err != nil {
			return *new(T), callError{endpoint, err.Error()}
		}
		_ = conn.Close()
	}
	return askWithin(ctx, c, endpoint, cmp.Or(c.patience, callTimeout), send)
}

func askWithin[T any](ctx context.Context, c *Client, endpoint string, timeout time.Duration, send request[T]) (answer T, err error) {
	conn, err := c.dial(endpoint)
	if err != nil {
		return answer, callError{endpoint, err.Error()}
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if answer, err = send(ctx, conn); err == nil {
		return answer, nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return answer, callError{endpoint, "no answer in time"}
	}
	message := status.Convert(err).Message()
	if _, cause, wrapped := strings.Cut(message, `desc = "transport: `); wrapped {
		message = strings.TrimPrefix(strings.TrimSuffix(cause, `"`), "Error while dialing: ")
	}
	return answer, callError{endpoint, message}
}

// askAny sends a read to every endpoint at once, and returns the first answer and who gave it.
func askAny[T any](ctx context.Context, c *Client, send request[T]) (answer T, from string, err error) {
	endpoints := c.Endpoints()
	if len(endpoints) == 0 {
		return answer, "", errors.New("no etcd endpoint is known")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		index  int
		answer T
		err    error
	}
	results := make(chan result, len(endpoints))
	for i, endpoint := range endpoints {
		go func() {
			answer, err := ask(ctx, c, endpoint, send)
			results <- result{i, answer, err}
		}()
	}
	failures := make([]error, len(endpoints))
	for range endpoints {
		r := <-results
		if r.err == nil {
			return r.answer, endpoints[r.index], nil
		}
		failures[r.index] = r.err
	}
	return answer, "", errors.Join(failures...)
}
