package main

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	kubeconfigFile = `C:\etc\kubernetes\kubelet.conf`
	bootstrapFile  = `C:\etc\kubernetes\bootstrap-kubelet.conf`
	identityFile   = `C:\var\lib\kubelet\pki\kubelet-client-current.pem`
)

// bootstrap trades the bootstrap token for a certificate, unless that was done before, and connects with it.
func bootstrap(ctx context.Context, node string) (*kube.Client, error) {
	if _, err := os.Stat(kubeconfigFile); err == nil {
		return kube.FromFile(kubeconfigFile)
	}
	kubeconfig, err := clientcmd.LoadFromFile(bootstrapFile)
	if err != nil {
		return nil, err
	}
	client, err := kube.FromKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	identity, err := requestIdentity(ctx, client, node)
	if err != nil {
		return nil, err
	}
	for user := range kubeconfig.AuthInfos {
		kubeconfig.AuthInfos[user] = &clientcmdapi.AuthInfo{ClientCertificate: identityFile, ClientKey: identityFile}
	}
	err = errors.Join(os.MkdirAll(filepath.Dir(identityFile), 0o755), os.WriteFile(identityFile, identity, 0o600), clientcmd.WriteToFile(*kubeconfig, kubeconfigFile))
	if err != nil {
		return nil, err
	}
	return kube.FromFile(kubeconfigFile)
}

// requestIdentity returns a certificate that the controller manager approved and signed, followed by its key.
func requestIdentity(ctx context.Context, client *kube.Client, node string) ([]byte, error) {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	requestPEM, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, nil, nil)
	if err != nil {
		return nil, err
	}
	const requests kube.Path = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	request, err := kube.Create(ctx, client, requests, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: requestPEM, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		return nil, err
	}
	var signed []byte
	err = wait.Until(ctx, time.Minute, func(ctx context.Context) error {
		now, err := kube.Get[certificatesv1.CertificateSigningRequest](ctx, client, requests.Named(request.Name))
		if err != nil {
			return err
		}
		if signed = now.Status.Certificate; len(signed) == 0 {
			return errors.New("the request is not signed yet")
		}
		return nil
	})
	return append(signed, keyPEM...), err
}
