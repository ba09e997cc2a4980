package creds

import (
	"crypto/x509"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// PlanKubeconfig makes a kubeconfig, unless it is there. It replaces only what this unfinished operation wrote.
func PlanKubeconfig(v plan.View, spec *config.Spec, dir, file string) ([]plan.Change, error) {
	return newIssuer(v, spec, false).kubeconfig(dir, file)
}

// ReissueKubeconfig is PlanKubeconfig that also corrects a kubeconfig which differs from the spec.
func ReissueKubeconfig(v plan.View, spec *config.Spec, dir, file string) ([]plan.Change, error) {
	return newIssuer(v, spec, true).kubeconfig(dir, file)
}

func (i issuer) kubeconfig(dir, file string) ([]plan.Change, error) {
	k, known := pki.KubeconfigNamed(file)
	if !known {
		return nil, fmt.Errorf("there is no kubeconfig named %q", file)
	}
	ca, err := i.read.Authority(i.dir, pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, file)
	existing, err := i.read.Kubeconfig(path)
	switch {
	case err != nil:
		return nil, err
	case existing != nil:
		return i.existingKubeconfig(k, ca, path, existing)
	case ca.External():
		return nil, i.externalCAMustSign(path, pki.ClusterCA, "it is missing")
	}
	user, err := i.newUser(k, ca)
	if err != nil {
		return nil, err
	}
	cluster := &clientcmdapi.Cluster{Server: k.Server(i.spec), CertificateAuthorityData: pki.EncodeCerts(ca.Cert())}
	return KubeconfigFile(path, pki.NewKubeconfig(i.spec.Cluster.ClusterName, cluster, k.Profile(i.spec).CommonName, user), "")
}

func (i issuer) newUser(k pki.Kubeconfig, ca pki.Authority) (*clientcmdapi.AuthInfo, error) {
	cert, key, err := ca.Credentials(k.Profile(i.spec), i.spec.KeyAlgorithm(), time.Now(), i.validity())
	return &clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}, err
}

// existingKubeconfig corrects only the parts that are wrong, so that a new address needs no CA key,
// and leaves a kubelet with the certificate that it rotates.
func (i issuer) existingKubeconfig(k pki.Kubeconfig, ca pki.Authority, path string, kubeconfig *clientcmdapi.Config) ([]plan.Change, error) {
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, i.unusableKubeconfig(path, ca, err.Error())
	}
	trusted, _ := i.read.Embedded(filepath.Dir(path), cluster.CertificateAuthorityData, cluster.CertificateAuthority)
	bundle, _ := pki.ParseCerts(trusted) // a CA that cannot be read trusts nothing
	wrongCA, wrongServer := !ca.TrustedBy(bundle), cluster.Server != k.Server(i.spec)
	chain, faults := i.userFaults(ca, filepath.Dir(path), user)

	// With an external CA the file is the operator's, even after init has pointed it at the kubelet's own certificate.
	if !i.mayReplace(path) || ca.External() && !i.reissue {
		if wrongCA {
			return nil, i.unusableKubeconfig(path, ca, "it trusts another CA than the one in "+i.dir)
		}
		// A kubelet works with either address.
		if wrongServer && (k.Reader != pki.Kubelet || cluster.Server != i.spec.ControlPlaneURL()) {
			faults = append(faults, fmt.Sprintf("it dials %s, not %s", cluster.Server, k.Server(i.spec)))
		}
		if len(faults) > 0 {
			i.v.Warn(finding.Warnf(pki.Finding, "%s is kept, but %s", path, strings.Join(faults, "; ")).
				Next("unless that is meant, replace it; with the CA's key here, a missing kubeconfig is made anew"))
		}
		return nil, nil
	}

	if chain != nil && !ca.External() {
		faults = append(faults, k.Profile(i.spec).Differences(chain[0])...)
		// A kubelet chooses the algorithm of the keys that it makes.
		if k.Reader != pki.Kubelet && pki.AlgorithmOf(chain[0].PublicKey) != i.spec.KeyAlgorithm() {
			faults = append(faults, "its key is of another algorithm")
		}
	}
	// On a live node the kubelet's credentials are its own affair: it rotates them.
	if i.reissue && k.Reader == pki.Kubelet {
		faults = nil
	}
	name := i.spec.Cluster.ClusterName
	misnamed := !i.reissue && kubeconfig.Clusters[name] == nil
	if !wrongCA && !wrongServer && !misnamed && len(faults) == 0 {
		return nil, nil
	}
	cluster.Server = k.Server(i.spec)
	if wrongCA {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", pki.EncodeCerts(ca.Cert())
	}
	if len(faults) > 0 {
		if ca.External() {
			return nil, i.externalCAMustSign(path, pki.ClusterCA, strings.Join(faults, "; "))
		}
		fresh, err := i.newUser(k, ca)
		if err != nil {
			return nil, err
		}
		*user = *fresh
	}
	if !i.reissue {
		kubeconfig = pki.NewKubeconfig(name, cluster, k.Profile(i.spec).CommonName, user)
	}
	return KubeconfigFile(path, kubeconfig, k.Reader)
}

// userFaults returns a user's client certificate, if it has one, and says why the cluster would refuse it.
func (i issuer) userFaults(ca pki.Authority, dir string, user *clientcmdapi.AuthInfo) ([]*x509.Certificate, []string) {
	chain, err := i.read.ClientCerts(dir, user)
	switch {
	case err != nil:
		return nil, []string{"its client certificate cannot be read: " + err.Error()}
	case chain == nil && len(user.ClientKeyData) > 0:
		return nil, []string{"it has a key and no client certificate"}
	case chain == nil:
		return nil, nil
	}
	return chain, leafFaults(ca, chain)
}

func (i issuer) unusableKubeconfig(path string, ca pki.Authority, why string) error {
	if ca.External() {
		return i.externalCAMustSign(path, pki.ClusterCA, why)
	}
	return finding.Errorf(pki.Finding, "%s cannot be used: %s", path, why).
		Next("to have a new one made, move it away and run the same command again")
}

// KubeconfigFile writes a kubeconfig, and owes its reader, if it names one, a restart.
func KubeconfigFile(path string, kubeconfig *clientcmdapi.Config, reader string) ([]plan.Change, error) {
	content, err := clientcmd.Write(*kubeconfig)
	if err != nil {
		return nil, err
	}
	return []plan.Change{PrivateFile(path, content, owing(reader)...)}, nil
}

func owing(reader string) []string {
	if reader == "" {
		return nil
	}
	return []string{reader}
}
