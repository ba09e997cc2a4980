package discovery

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/userfile"
)

// fromFile trusts a kubeconfig that the operator supplied, by path or by HTTPS.
func (s *search) fromFile(ctx context.Context, source, tlsBootstrapToken string) (*clientcmdapi.Config, error) {
	name, given, err := s.load(ctx, source)
	if err != nil {
		return nil, err
	}
	unusable := func(err error) error {
		return finding.Errorf("DiscoveryFile", "the discovery file %s is not usable", name).Quoting(err.Error()).
			Next("supply a kubeconfig with the cluster's server and CA")
	}
	cluster, user, err := pki.Current(given)
	if err != nil {
		return nil, unusable(err)
	}
	if !hasCredentials(user) && tlsBootstrapToken == "" {
		return nil, finding.Errorf("DiscoveryFile", "the discovery file %s holds no credentials, and no TLS bootstrap token is given", name).
			Next("pass --tls-bootstrap-token, or set discovery.tlsBootstrapToken")
	}
	userName := tokenUser
	if current := given.Contexts[given.CurrentContext]; current != nil && current.AuthInfo != "" {
		userName = current.AuthInfo
	}
	found := pki.NewKubeconfig(clusterName, cluster, userName, user)
	if err := clientcmdapi.FlattenConfig(found); err != nil {
		return nil, unusable(err)
	}
	// With no credentials of its own, the file's reader is the token's holder: anonymous requests may be off.
	reader := found
	if !hasCredentials(user) {
		reader = withToken(cluster, tlsBootstrapToken)
	}
	restConfig, err := clientcmd.NewDefaultClientConfig(*reader, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, unusable(err)
	}
	info, err := newInfoSource(restConfig)
	if err != nil {
		return nil, unusable(err)
	}
	defer info.close()
	if err := s.refresh(ctx, info, cluster); err != nil {
		return nil, err
	}
	if len(cluster.CertificateAuthorityData) == 0 {
		return nil, unusable(errors.New("it names no CA, and cluster-info did not give one"))
	}
	if tlsBootstrapToken != "" {
		return withToken(cluster, tlsBootstrapToken), nil
	}
	return found, nil
}

// refresh takes the server and CA from cluster-info, which may be newer than the file.
func (s *search) refresh(ctx context.Context, source infoSource, cluster *clientcmdapi.Cluster) error {
	return s.persist(ctx, func(ctx context.Context) error {
		info, err := source.read(ctx)
		switch {
		case refusedWith(err, http.StatusForbidden):
			// The cluster is proved, and reading cluster-info is not a right that a node needs.
			return nil
		case refusedWith(err, http.StatusUnauthorized):
			return obstacle{finding.Errorf("BootstrapToken", "%s does not know this node's token or credentials, or they have expired", source.server).
				Quoting(err.Error()).Next("run `%s token create` on a control plane, and join with that token", s.Program)}
		case err != nil:
			return s.explain(source.server, err)
		}
		announced, _, err := announcedCluster(info[bootstrapapi.KubeConfigKey])
		if err != nil {
			s.Warn(finding.Warnf("ClusterInfo", "the cluster-info of %s is not usable, so the discovery file is taken as it is", source.server).Quoting(err.Error()))
			return nil
		}
		cluster.Server, cluster.CertificateAuthorityData = announced.Server, announced.CertificateAuthorityData
		cluster.InsecureSkipTLSVerify = false
		return nil
	})
}

func hasCredentials(user *clientcmdapi.AuthInfo) bool {
	return user.Token != "" || user.TokenFile != "" || user.Exec != nil || user.AuthProvider != nil || user.Username != "" ||
		user.ClientCertificate != "" || len(user.ClientCertificateData) > 0
}

// load reads the file, and gives it a name that is safe to print.
func (s *search) load(ctx context.Context, source string) (name string, given *clientcmdapi.Config, err error) {
	name = source
	if strings.HasPrefix(source, "https://") {
		address, parseErr := url.Parse(source)
		if parseErr != nil {
			return "", nil, finding.Errorf("DiscoveryFile", "the discovery file's address is not a URL").Quoting(withoutURL(parseErr).Error())
		}
		name = "https://" + address.Host + address.Path
		var content []byte
		if content, err = s.download(ctx, source, name); err != nil {
			return "", nil, err
		}
		given, err = clientcmd.Load(content)
	} else {
		given, err = userfile.Kubeconfig(source)
	}
	if err != nil {
		return "", nil, finding.Errorf("DiscoveryFile", "cannot read the discovery file %s as a kubeconfig", name).Quoting(err.Error()).
			Next("give the path or the https:// address of a kubeconfig")
	}
	return name, given, nil
}

func (s *search) download(ctx context.Context, address, name string) (content []byte, err error) {
	client := &http.Client{Transport: s.web, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if next.URL.Scheme != "https" || len(before) >= 10 {
			return errors.New("it redirects away from HTTPS, or too often")
		}
		return nil
	}}
	err = s.persist(ctx, func(ctx context.Context) error {
		if content, err = get(ctx, client, address); err != nil {
			return obstacle{finding.Errorf("DiscoveryFile", "cannot download the discovery file %s", name).Quoting(err.Error()).
				Next("check the address, the proxy settings and the clock, and that this machine trusts the web server's CA")}
		}
		return nil
	})
	return content, err
}
