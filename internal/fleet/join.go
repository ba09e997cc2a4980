package fleet

import (
	"context"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/node/tokens"
	"slipway/internal/pki"
	"slipway/internal/render"
)

// annotationCerts is on a token whose run also uploaded the control plane's keys, which go with it.
const annotationCerts = "slipway/uploaded-certs"

// invitation is what newcomers join with.
type invitation struct {
	sync.Mutex
	token, certificateKey string
	made                  time.Time
}

func join(ctx context.Context, e *execution, step Step) error {
	h := step.host
	request, err := e.invite(ctx, h)
	if err != nil {
		return err
	}
	if err := h.perform(ctx, request, e.progress(h), nil); err != nil {
		return err
	}
	if h.ControlPlane() && e.cluster.lead.absent() { // control planes join one at a time
		return e.makeLead(ctx, h)
	}
	return nil
}

// invite makes a token for the first join, and another whenever half of its time is over.
func (e *execution) invite(ctx context.Context, h *host) (task.Request, error) {
	in, c, request := &e.invitation, e.cluster, e.request(h, task.Join)
	in.Lock()
	defer in.Unlock()
	if time.Since(in.made) > task.TokenTTL/2 {
		token, err := c.createToken(ctx, h.ControlPlane())
		if err != nil {
			return request, err
		}
		in.token, in.made = token, time.Now()
	}
	if h.ControlPlane() && in.certificateKey == "" {
		upload := e.request(c.lead, task.UploadCerts)
		upload.CertificateKey = pki.NewCertificateKey()
		if err := c.lead.perform(ctx, upload, collect(new([]Change), e.progress(c.lead)), nil); err != nil {
			return request, err
		}
		in.certificateKey = upload.CertificateKey
	}
	request.Discovery.BootstrapToken = &config.BootstrapTokenDiscovery{Token: in.token, APIServerEndpoint: e.endpoint(c.lead), CACertHashes: c.ca}
	if h.ControlPlane() {
		request.CertificateKey = in.certificateKey
	}
	return request, nil
}

func (c *cluster) createToken(ctx context.Context, withCerts bool) (string, error) {
	token, err := tokens.New()
	if err != nil {
		return "", err
	}
	// By the cluster's clock, which is the one that expires it.
	now, err := c.api.Now(ctx)
	if err != nil {
		now = time.Now()
	}
	secret := tokens.Secret(config.BootstrapToken{
		Token: token, Description: task.TokenDescription, TTL: &metav1.Duration{Duration: task.TokenTTL},
		Usages: bootstrapapi.KnownTokenUsages, Groups: []string{config.DefaultTokenGroup},
	}, now)
	if withCerts {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationCerts, "true")
	}
	err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		_, err := kube.Create(ctx, c.api, kube.Secrets.System(), secret)
		return err
	})
	if apierrors.IsAlreadyExists(err) { // a try whose answer was lost
		err = nil
	}
	if err == nil {
		_ = tokens.Sign(ctx, c.api, secret) // or else the controller manager does
	}
	return token, err
}

func (c *cluster) ownTokens(ctx context.Context) ([]corev1.Secret, error) {
	tokens, err := list[corev1.Secret](ctx, c.api, kube.Secrets.System().Where("type="+string(bootstrapapi.SecretTypeBootstrapToken)))
	return filter(tokens, func(token corev1.Secret) bool {
		return string(token.Data[bootstrapapi.BootstrapTokenDescriptionKey]) == task.TokenDescription
	}), err
}

func (c *cluster) revokeTokens(ctx context.Context) error {
	tokens, err := c.ownTokens(ctx)
	if err != nil {
		return err
	}
	for _, token := range tokens {
		if token.Annotations[annotationCerts] != "" {
			if err := c.removeUploadedCerts(ctx); err != nil {
				return err
			}
		}
		if err := remove(ctx, c.api, kube.Secrets.System().Named(token.Name)); err != nil {
			return err
		}
	}
	return nil
}

// removeUploadedCerts also removes the token that is there only to make them expire.
func (c *cluster) removeUploadedCerts(ctx context.Context) error {
	uploads, err := list[corev1.Secret](ctx, c.api, kube.Secrets.System().Where("metadata.name="+render.UploadedCertsName))
	if err != nil || len(uploads) == 0 {
		return err
	}
	for _, owner := range uploads[0].OwnerReferences {
		if strings.HasPrefix(owner.Name, bootstrapapi.BootstrapTokenSecretPrefix) {
			if err := remove(ctx, c.api, kube.Secrets.System().Named(owner.Name)); err != nil {
				return err
			}
		}
	}
	return remove(ctx, c.api, kube.Secrets.System().Named(render.UploadedCertsName))
}

// withdraw revokes the tokens after a failure or an interrupt, too.
func (e *execution) withdraw(ctx context.Context) {
	if e.cluster == nil || e.cluster.api == nil {
		return
	}
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := e.cluster.revokeTokens(ctx); err != nil {
		e.warn(finding.Warnf("", "the join token was not revoked").Quoting(err.Error()).Next("the next apply revokes it, and it expires within %s", task.TokenTTL))
	}
}
