package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/finding"
)

// Finding is the name of findings about files in the PKI folder and kubeconfigs.
const Finding = "Certificate"

// ReadFile is os.ReadFile, or a view of files that a dry run has changed.
type ReadFile func(path string) ([]byte, error)

// Certs returns nil for a file that does not exist.
func (read ReadFile) Certs(path string) ([]*x509.Certificate, error) {
	return load(read, path, ParseCerts)
}

// Key returns nil for a file that does not exist.
func (read ReadFile) Key(path string) (crypto.Signer, error) { return load(read, path, ParseKey) }

// Kubeconfig returns nil for a file that does not exist. Paths in it stay as they are written.
func (read ReadFile) Kubeconfig(path string) (*clientcmdapi.Config, error) {
	return load(read, path, clientcmd.Load)
}

func load[T any](read ReadFile, path string, parse func([]byte) (T, error)) (parsed T, err error) {
	data, err := read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return parsed, nil
	} else if err != nil {
		return parsed, finding.Errorf(Finding, "cannot read %s", path).Quoting(err.Error()).Next("run this with administrator rights")
	}
	if parsed, err = parse(data); err != nil {
		return parsed, finding.Errorf(Finding, "%s is damaged", path).Quoting(err.Error()).
			Next("put the file back from a backup, or move it away")
	}
	return parsed, nil
}

// Authority loads the CA with the given Name from a PKI folder.
func (read ReadFile) Authority(dir, name string) (Authority, error) {
	ca, known := CertificateNamed(name)
	if !known {
		return Authority{}, fmt.Errorf("there is no CA named %q", name)
	}
	bundle, err := read.Certs(ca.CertPath(dir))
	if err != nil {
		return Authority{}, err
	}
	if bundle == nil {
		return Authority{}, finding.Errorf(Finding, "%s is missing: there is no %s", ca.Purpose, ca.CertPath(dir)).
			Next("copy it from a control plane, or name the right folder with --cert-dir; for a new cluster, the phase `certs %s` of init makes it", name)
	}
	key, err := read.Key(ca.KeyPath(dir))
	switch {
	case err != nil:
		return Authority{}, err
	case !bundle[0].IsCA:
		return Authority{}, finding.Errorf(Finding, "%s is not a CA's certificate", ca.CertPath(dir)).
			Next("put the CA's own certificate first in that file")
	case key != nil && !Owns(key, bundle[0].PublicKey):
		return Authority{}, finding.Errorf(Finding, "%s is not the key of the first certificate in %s", ca.KeyPath(dir), ca.CertPath(dir)).
			Next("put the matching pair there")
	}
	return Authority{Bundle: bundle, Key: key}, nil
}

// Embedded returns what a kubeconfig holds either as data or in the file that it names. It is nil for neither.
func (read ReadFile) Embedded(kubeconfigDir string, data []byte, path string) ([]byte, error) {
	if len(data) > 0 || path == "" {
		return data, nil
	}
	return read(clientcmdapi.ResolvePath(path, kubeconfigDir))
}

// ClientCerts returns the chain of a kubeconfig's user, or nil when it proves itself in another way.
func (read ReadFile) ClientCerts(kubeconfigDir string, user *clientcmdapi.AuthInfo) ([]*x509.Certificate, error) {
	data, err := read.Embedded(kubeconfigDir, user.ClientCertificateData, user.ClientCertificate)
	if err != nil || len(data) == 0 {
		return nil, err
	}
	return ParseCerts(data)
}
