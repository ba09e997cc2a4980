package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/wait"
)

const etcdFilesCheck = "ExternalEtcdClientCertificates"

func (m *machine) externalEtcd(spec *config.Spec) probe {
	return func(ctx context.Context) finding.List {
		if !spec.ExternalEtcd() {
			return nil
		}
		credentials, found := m.etcdCredentials(spec)
		if found != nil {
			return found
		}
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: credentials, DisableKeepAlives: true}}
		field, endpoints := "endpoints", spec.Cluster.Etcd.External.Endpoints
		if overHTTP := spec.Cluster.Etcd.External.HTTPEndpoints; len(overHTTP) > 0 && !slices.Equal(overHTTP, endpoints) {
			field, endpoints = "httpEndpoints", overHTTP
		}
		var probes []probe
		for i, endpoint := range endpoints {
			place := spec.Place(config.ClusterKind, fmt.Sprintf("etcd.external.%s[%d]", field, i))
			probes = append(probes, m.etcdVersion(spec, client, endpoint, place))
		}
		return run(ctx, probes)
	}
}

func (m *machine) etcdCredentials(spec *config.Spec) (*tls.Config, finding.List) {
	etcd := *spec.Cluster.Etcd.External
	etcd.CertFile, etcd.KeyFile = spec.EtcdClient().Cert, spec.EtcdClient().Key
	var found finding.List
	fail := func(field, summary string, evidence ...string) {
		found = append(found, finding.Errorf(etcdFilesCheck, "%s", summary).Quoting(evidence...).At(spec.Place(config.ClusterKind, "etcd.external."+field)).
			Next("copy etcd's CA certificate, and a client certificate with its key, to the paths in etcd.external"))
	}
	read := func(field, path string) []byte {
		content, err := m.readFile(path)
		if path != "" && err != nil {
			fail(field, "external etcd's "+field+" "+path+" cannot be read", err.Error())
		}
		return content
	}
	ca, certificate, key := read("caFile", etcd.CAFile), read("certFile", etcd.CertFile), read("keyFile", etcd.KeyFile)
	if found != nil {
		return nil, found
	}
	credentials := &tls.Config{MinVersion: tls.VersionTLS12}
	if etcd.CAFile != "" {
		if credentials.RootCAs = x509.NewCertPool(); !credentials.RootCAs.AppendCertsFromPEM(ca) {
			fail("caFile", etcd.CAFile+" holds no certificate")
		}
	}
	if etcd.CertFile != "" {
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			fail("certFile", etcd.CertFile+" and "+etcd.KeyFile+" are not a certificate and its key", err.Error())
		}
		credentials.Certificates = []tls.Certificate{pair}
	}
	return credentials, found
}

func (m *machine) etcdVersion(spec *config.Spec, client *http.Client, endpoint, place string) probe {
	const name = "ExternalEtcdVersion"
	return func(ctx context.Context) finding.List {
		var version string
		var tooOld bool
		err := wait.Until(ctx, m.patience, func(ctx context.Context) (err error) {
			if version, err = askEtcdVersion(ctx, client, endpoint); err == nil {
				tooOld, err = spec.Release.ExternalEtcdTooOld(version)
			}
			return err
		})
		switch {
		case err != nil:
			return finding.List{finding.Errorf(name, "external etcd at %s does not tell its version", endpoint).Quoting(err.Error()).At(place).
				Next("start that member, or correct the endpoint and the client's certificates")}
		case tooOld:
			return finding.List{finding.Errorf(name, "external etcd at %s is version %s", endpoint, version).At(place).
				Next("upgrade it to %s or later", spec.Release.OldestExternalEtcd())}
		}
		return nil
	}
}

func askEtcdVersion(ctx context.Context, client *http.Client, endpoint string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(endpoint, "/")+"/version", nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct {
		Server string `json:"etcdserver"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, mebibyte)).Decode(&answer); err != nil {
		return "", fmt.Errorf("its answer (%s) is not etcd's: %w", response.Status, err)
	}
	return answer.Server, nil
}
