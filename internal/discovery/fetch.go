package discovery

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/finding"
	"slipway/internal/pki"
)

const (
	clusterInfoPath = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	// The server is not trusted yet, so it does not get to choose how much we read.
	maxDocument = 4 << 20
)

// refusal is an HTTP answer other than 200.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%d %s %s", r.code, http.StatusText(r.code), r.message))
}

func refusedWith(err error, code int) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.code == code
}

func get(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocument+1))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode != http.StatusOK:
		var status metav1.Status
		_ = json.Unmarshal(body, &status) // only an API server explains itself
		return nil, refusal{response.StatusCode, status.Message}
	case len(body) > maxDocument:
		return nil, errors.New("the answer is larger than 4 MiB")
	}
	return body, nil
}

// withoutURL drops the address from an error: a download's query may be a secret.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// infoSource reads the cluster-info ConfigMap from one server.
type infoSource struct {
	server string
	client *http.Client
}

func newInfoSource(config *rest.Config) (infoSource, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return infoSource{}, err
	}
	client, err := rest.HTTPClientFor(config)
	return infoSource{strings.TrimSuffix(server.String(), "/"), client}, err
}

func (i infoSource) read(ctx context.Context) (map[string]string, error) {
	info, err := i.readWhole(ctx)
	return info.Data, err
}

func (i infoSource) readWhole(ctx context.Context) (corev1.ConfigMap, error) {
	body, err := get(ctx, i.client, i.server+clusterInfoPath)
	if err != nil {
		return corev1.ConfigMap{}, err
	}
	var info corev1.ConfigMap
	if err := json.Unmarshal(body, &info); err != nil {
		return corev1.ConfigMap{}, errors.New("the answer is not from a Kubernetes API server")
	}
	return info, nil
}

func (i infoSource) close() { utilnet.CloseIdleConnectionsFor(i.client.Transport) }

// announcedCluster parses the kubeconfig inside cluster-info.
func announcedCluster(kubeconfig string) (*clientcmdapi.Cluster, []*x509.Certificate, error) {
	parsed, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return nil, nil, err
	}
	cluster, _, err := pki.Current(parsed)
	if err != nil {
		return nil, nil, err
	}
	if cluster.Server == "" {
		return nil, nil, errors.New("it names no server")
	}
	bundle, err := pki.ParseCerts(cluster.CertificateAuthorityData)
	return &clientcmdapi.Cluster{Server: cluster.Server, CertificateAuthorityData: cluster.CertificateAuthorityData}, bundle, err
}

// explain names why cluster-info could not be read.
func (s *search) explain(server string, err error) obstacle {
	switch {
	case refusedWith(err, http.StatusNotFound):
		return obstacle{finding.Errorf("ClusterInfo", "%s has no cluster-info ConfigMap", server).Quoting(err.Error()).
			Next("wait for the first control plane's init, or run `%s init phase bootstrap-token` there", s.Program)}
	case refusedWith(err, http.StatusUnauthorized), refusedWith(err, http.StatusForbidden):
		return obstacle{finding.Errorf("ClusterInfo", "%s does not let this node read cluster-info", server).Quoting(err.Error()).
			Next("run `%s init phase bootstrap-token` on a control plane; if anonymous requests are turned off, "+
				"join with a --discovery-file that holds credentials", s.Program)}
	}
	return s.explainConnection(server, err)
}

// explainConnection names why a server gave no usable answer.
func (s *search) explainConnection(server string, err error) obstacle {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if time.Now().Before(invalid.Cert.NotBefore) {
			return obstacle{finding.Errorf("ClockSkew", "the certificate of %s is not valid yet, so this machine's clock is behind", server).
				Quoting(err.Error()).Next("set the clock right, here or on the control plane (see `timedatectl`)")}
		}
		return obstacle{finding.Errorf("CertificateExpired", "the certificate of %s has expired, or this machine's clock is ahead", server).
			Quoting(err.Error()).Next("check the clock here; if it is right, run `%s certs renew all --restart` on the control planes", s.Program)}
	}
	if name, ok := errors.AsType[x509.HostnameError](err); ok {
		return obstacle{finding.Errorf("DiscoveryEndpoint", "the certificate of %s is not valid for %s", server, name.Host).
			Quoting(err.Error()).Next("use an address that the certificate names, or add this one to apiServer.certSANs")}
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return obstacle{finding.Errorf("DiscoveryEndpoint", "the certificate of %s is not from the expected CA", server).
			Quoting(err.Error()).Next("check the address and the CA; a load balancer must pass TLS through to the API server")}
	}
	if proxy := proxyFor(server); proxy != nil {
		return obstacle{finding.Errorf("HTTPProxy", "%s does not answer through the proxy %s", server, proxy.Host).
			Quoting(err.Error()).Next("add the address to NO_PROXY, unless the proxy is meant to carry this traffic")}
	}
	if _, ok := errors.AsType[refusal](err); ok {
		return obstacle{finding.Errorf("DiscoveryEndpoint", "%s turns the request down", server).
			Quoting(err.Error()).Next("check the address, and that the server behind it is healthy")}
	}
	return obstacle{finding.Errorf("DiscoveryEndpoint", "no usable answer comes from %s", server).Quoting(err.Error()).
		Next("check the address and port, the firewall, and that the server or its load balancer is running")}
}

func proxyFor(server string) *url.URL {
	address, err := url.Parse(server)
	if err != nil {
		return nil
	}
	proxy, _ := utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)(&http.Request{URL: address})
	return proxy
}
