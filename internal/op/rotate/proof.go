package rotate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
	"slipway/internal/wait"
)

const (
	proofPatience = time.Minute
	trialUser     = "slipway-rotation-trial"
)

func unproven(ctx context.Context, summary string, cause error) error {
	return cmp.Or[error](ctx.Err(), finding.Errorf(rotation.Finding, "%s", summary).Quoting(cause.Error()).Next("see `slipway doctor`, and run the same command again"))
}

// prove tries this node's own servers with both keys: the new one must work, and the old one until the drop and no longer.
func (r *run) prove(ctx context.Context, v plan.View) error {
	for _, subject := range r.subjects() {
		if subject == rotation.Encryption { // etcd's values are its proof
			continue
		}
		pair := r.Rotation.Pairs[subject]
		if subject == rotation.EtcdCA && r.spec.HostedEtcd() {
			if err := r.proveEtcdClient(ctx, v, pair); err != nil {
				return err
			}
			continue
		}
		if err := wait.Until(ctx, proofPatience, func(ctx context.Context) error {
			if err := r.try(ctx, subject, pair.New); err != nil {
				return fmt.Errorf("the new key is not accepted: %w", err)
			}
			switch err := r.try(ctx, subject, pair.Old); {
			case err != nil && r.Stage < rotation.Drop:
				return fmt.Errorf("the old key is no longer accepted: %w", err)
			case err == nil && r.Stage >= rotation.Drop:
				return errors.New("the old key is still accepted")
			}
			return r.proveServed(ctx, v, subject, pair)
		}); err != nil {
			return unproven(ctx, r.server()+" has not taken up the new "+string(subject), err)
		}
		if r.Stage < rotation.Drop {
			v.Notef("%s: both keys are accepted", subject)
		} else {
			v.Notef("%s: the new key is accepted, and the old one is refused", subject)
		}
	}
	return nil
}

func (r *run) proveServed(ctx context.Context, v plan.View, subject rotation.Subject, pair rotation.Pair) error {
	component, serves := map[rotation.Subject]string{rotation.CA: layout.APIServer, rotation.EtcdCA: layout.Etcd}[subject]
	if !serves || r.Stage < rotation.Switch {
		return nil
	}
	next, err := pair.New.Authority()
	if err != nil {
		return err
	}
	for _, l := range creds.InventoryOf(r.spec).Listeners(v, component) {
		if cert, err := l.Served(ctx, ""); err != nil || !next.Signed([]*x509.Certificate{cert}) {
			return cmp.Or(err, fmt.Errorf("%s serves a certificate from the old CA", l.Address))
		}
	}
	return nil
}

// try is nil when a credential from the key gets in.
func (r *run) try(ctx context.Context, subject rotation.Subject, key rotation.Key) error {
	if subject == rotation.ServiceAccount {
		api, err := r.connect(layout.AdminConf)
		if err != nil {
			return err
		}
		published, err := api.Raw(ctx, "/openid/v1/jwks")
		if err == nil && !bytes.Contains(published, []byte(key.ID())) {
			err = errors.New("the API server does not list it")
		}
		return err
	}
	ca, err := key.Authority()
	if err != nil {
		return err
	}
	name := trialUser
	if subject == rotation.FrontProxyCA {
		name = "front-proxy-client" // the only one that the API server lets speak for others
	}
	cert, private, err := ca.Credentials(pki.Client(name), config.ECDSAP256, time.Now(), time.Minute)
	if err != nil {
		return err
	}
	if subject == rotation.EtcdCA {
		return r.tryEtcd(ctx, cert, private)
	}
	trial := &rest.Config{Host: r.spec.LocalAPIURL(), TLSClientConfig: rest.TLSClientConfig{CertData: cert, KeyData: private}}
	if trial.CAData, err = os.ReadFile(path.Join(r.dir, "ca.crt")); err != nil {
		return err
	}
	trial.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	trial.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewAuthProxyRoundTripper(trialUser, "", nil, nil, next)
	})
	api, err := kube.New(trial)
	if err != nil {
		return err
	}
	return api.Admits(ctx)
}

func (r *run) tryEtcd(ctx context.Context, cert, key []byte) error {
	credentials, err := etcd.StackedFiles(r.dir).Load(os.ReadFile)
	local, unread := etcd.ReadLocal(os.ReadFile, r.spec.Layout)
	pair, unfit := tls.X509KeyPair(cert, key)
	if err := cmp.Or(err, unread, unfit); err != nil || local == nil {
		return cmp.Or(err, errors.New("this node has no etcd"))
	}
	credentials.Certificates = []tls.Certificate{pair}
	_, err = etcd.New(local.ClientURLs, credentials).Members(ctx)
	return err
}
