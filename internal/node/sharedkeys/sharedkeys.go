// Package sharedkeys compares the keys of a joining control plane with those that the running cluster uses.
package sharedkeys

import (
	"context"
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

const (
	staleKeysFinding = "StaleKeys"
	// trialValidity is that of the certificates with which the keys are tried. They are never written.
	trialValidity = time.Hour
)

// Joining has the shared files with which a control plane is about to join.
type Joining struct {
	Spec *config.Spec
	// Downloaded are not written yet. Every other file is read from the host.
	Downloaded []plan.File
	// Server and ClusterCA are those that discovery has proved.
	Server    string
	ClusterCA []*x509.Certificate
}

// keyCheck compares a joining control plane's keys with those that the cluster uses.
type keyCheck struct {
	Joining
	read pki.ReadFile
	dir  string
	// pod is the API server that this node will run. A file that its flags do not name is not compared.
	pod   *corev1.Pod
	admin *kube.Client
}

// Complete reports whether every file that a control plane needs is there, or downloaded.
func (k Joining) Complete(v plan.View) bool {
	return len(objects.MissingSharedFiles(k.Spec, func(file string) bool { return v.Exists(file) || k.downloaded(file) != nil })) == 0
}

func (k Joining) downloaded(file string) []byte {
	for _, download := range k.Downloaded {
		if download.Path == file {
			return download.Content
		}
	}
	return nil
}

// Check refuses keys that the running cluster does not use, and writes nothing. An API server with such keys would accept
// credentials that were revoked, and would make tokens and Secrets that the others cannot read. No flag lifts it.
func (k Joining) Check(ctx context.Context, v plan.View) (err error) {
	c := &keyCheck{Joining: k, dir: k.Spec.Cluster.CertificatesDir}
	c.read = func(file string) ([]byte, error) {
		if content := k.downloaded(file); content != nil {
			return content, nil
		}
		return v.ReadFile(file)
	}
	c.pod, err = render.StaticPod(k.Spec, layout.APIServer)
	if err != nil {
		return err
	}
	err = c.connect()
	if err != nil || c.admin == nil {
		return err
	}
	checks := []func(context.Context) error{c.checkConditions, c.checkClientCAs, c.checkSigningKey, c.checkEtcdCA, c.checkEncryption}
	for _, check := range checks {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *keyCheck) stale(file, cause string) error {
	upload := "run `" + c.Spec.Program + " init phase upload-certs --upload-certs` on a control plane, and join with the key that it prints"
	if c.Spec.CertificateKey != "" && c.downloaded(file) != nil {
		return finding.Errorf(staleKeysFinding, "the uploaded %s is not the one that the cluster uses now", file).Quoting(cause).
			Next("%s", upload)
	}
	return finding.Errorf(staleKeysFinding, "%s is not the one that the cluster uses now", file).Quoting(cause).
		Next("copy all the shared keys again from a running control plane; or move them away, %s", upload)
}

// ask makes a call that a check cannot do without.
func (c *keyCheck) ask(ctx context.Context, call func(context.Context) error) error {
	err := kube.Retry(ctx, c.Spec.APITimeout(), call)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(staleKeysFinding, "the cluster cannot be asked whether it uses this node's keys").Quoting(err.Error()).
		Next("see `%s doctor` on a control plane, and run the same command again", c.Spec.Program)
}

func (c *keyCheck) uses(flag, file string) bool {
	return slices.Contains(render.FlagValues(c.pod, flag), file)
}

// connect proves the cluster's CA, and logs in as an administrator. Without the CA's key it takes the operator's admin.conf.
// If that is missing too, admin stays nil: the step that makes admin.conf refuses such a node.
func (c *keyCheck) connect() error {
	ca, err := c.read.Authority(c.dir, pki.ClusterCA)
	if err != nil {
		return err
	}
	if !ca.TrustedBy(c.ClusterCA) {
		return c.stale(path.Join(c.dir, "ca.crt"), "cluster-info names another CA")
	}
	if ca.External() {
		kubeconfig, err := c.read.Kubeconfig(c.Spec.Layout.Kubeconfig(layout.AdminConf))
		if err != nil || kubeconfig == nil {
			return err
		}
		client, err := kube.FromKubeconfig(kubeconfig)
		if err != nil {
			return err
		}
		c.admin = client.At(c.Server)
		return nil
	}
	adminConf, _ := pki.KubeconfigNamed(layout.AdminConf)
	cert, key, err := ca.Credentials(adminConf.Profile(c.Spec), config.ECDSAP256, time.Now(), trialValidity)
	if err != nil {
		return err
	}
	credentials := rest.TLSClientConfig{CertData: cert, KeyData: key, CAData: pki.EncodeCerts(c.ClusterCA...)}
	c.admin, err = kube.New(&rest.Config{Host: c.Server, TLSClientConfig: credentials})
	return err
}

// configMap is empty if the cluster has none of that name.
func (c *keyCheck) configMap(ctx context.Context, name kube.Path) (found corev1.ConfigMap, err error) {
	err = c.ask(ctx, func(ctx context.Context) error {
		configMap, err := kube.Get[corev1.ConfigMap](ctx, c.admin, name)
		if err == nil {
			found = *configMap
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	return found, err
}

// checkConditions reads cluster-info as an administrator, which also works where anonymous requests are off.
func (c *keyCheck) checkConditions(ctx context.Context) error {
	info, err := c.configMap(ctx, objects.ClusterInfoPath())
	if err != nil {
		return err
	}
	if err := condition.Check(condition.Join, condition.Announced(info.Annotations)...).Err(); err != nil {
		return err
	}
	progress, err := rotation.Read(c.read, c.dir)
	if err == nil && progress.Underway() {
		return c.stale(rotation.Path(c.dir), "it was copied during a rotation, and so were the keys beside it")
	}
	return err
}

// checkClientCAs compares with the CAs that the API servers publish for extension servers.
func (c *keyCheck) checkClientCAs(ctx context.Context) error {
	published, err := c.configMap(ctx, kube.ConfigMaps.System().Named("extension-apiserver-authentication"))
	if err != nil {
		return err
	}
	for _, ca := range []struct{ flag, file string }{
		{"client-ca-file", path.Join(c.dir, "ca.crt")},
		{"requestheader-client-ca-file", path.Join(c.dir, "front-proxy-ca.crt")},
	} {
		if !c.uses(ca.flag, ca.file) || published.Data[ca.flag] == "" {
			continue
		}
		accepted, err := pki.ParseCerts([]byte(published.Data[ca.flag]))
		if err != nil {
			return fmt.Errorf("the cluster's %s: %w", ca.flag, err)
		}
		own, err := c.read.Certs(ca.file)
		if err != nil {
			return err
		}
		for _, cert := range own {
			// The API servers leave expired CAs out.
			if time.Now().Before(cert.NotAfter) && !pki.Pinned(accepted, []string{pki.Pin(cert)}) {
				return c.stale(ca.file, "it has the CA "+pki.Pin(cert)+", which the API servers do not accept")
			}
		}
	}
	return nil
}
