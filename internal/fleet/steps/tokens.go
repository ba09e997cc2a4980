package steps

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
	"slipway/internal/node/tokens"
	"slipway/internal/render"
)

// annotationCerts is on a token whose run also uploaded the control plane's keys, which go with it.
const annotationCerts = "slipway/uploaded-certs"

func createToken(ctx context.Context, api *kube.Client, withCerts bool) (string, error) {
	token, err := tokens.New()
	if err != nil {
		return "", err
	}
	// The cluster's clock is the one that expires it.
	now, err := api.Now(ctx)
	if err != nil {
		now = time.Now()
	}
	secret := tokens.Secret(config.BootstrapToken{
		Token: token, Description: agent.TokenDescription, TTL: &metav1.Duration{Duration: agent.TokenTTL},
		Usages: bootstrapapi.KnownTokenUsages, Groups: []string{config.DefaultTokenGroup},
	}, now)
	if withCerts {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationCerts, "true")
	}
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		_, err := kube.Create(ctx, api, kube.Secrets.System(), secret)
		return err
	})
	if err != nil && !apierrors.IsAlreadyExists(err) { // it exists after a try whose answer was lost
		return "", err
	}
	_ = tokens.Sign(ctx, api, secret) // or else the controller manager does
	return token, nil
}

func allTokens(ctx context.Context, api *kube.Client) ([]corev1.Secret, error) {
	return kube.FindAll[corev1.Secret](ctx, api, kube.Secrets.System().Where("type="+string(bootstrapapi.SecretTypeBootstrapToken)))
}

// DeleteAllTokens deletes the operator's bootstrap tokens too, and the uploaded keys.
func DeleteAllTokens(ctx context.Context, api *kube.Client) error {
	if err := DeleteUploadedCerts(ctx, api); err != nil {
		return err
	}
	all, err := allTokens(ctx, api)
	if err != nil {
		return err
	}
	for _, token := range all {
		if err := api.Discard(ctx, kube.Secrets.System().Named(token.Name)); err != nil {
			return err
		}
	}
	return nil
}

// OwnTokens are those that a fleet's runs have made.
func OwnTokens(ctx context.Context, api *kube.Client) ([]corev1.Secret, error) {
	all, err := allTokens(ctx, api)
	return slices.DeleteFunc(all, func(token corev1.Secret) bool {
		return string(token.Data[bootstrapapi.BootstrapTokenDescriptionKey]) != agent.TokenDescription
	}), err
}

// Revoke deletes OwnTokens.
func Revoke() engine.Step {
	return engine.NewStep("revoke", "revoke the token that an earlier run left").Doing(
		engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error { return revokeTokens(ctx, r.API()) }))
}

func revokeTokens(ctx context.Context, api *kube.Client) error {
	own, err := OwnTokens(ctx, api)
	if err != nil {
		return err
	}
	for _, token := range own {
		if token.Annotations[annotationCerts] != "" {
			if err := DeleteUploadedCerts(ctx, api); err != nil {
				return err
			}
		}
		if err := api.Discard(ctx, kube.Secrets.System().Named(token.Name)); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUploadedCerts also deletes the token that is there only to make them expire.
func DeleteUploadedCerts(ctx context.Context, api *kube.Client) error {
	path := kube.Secrets.System().Named(render.UploadedCertsName)
	upload, err := kube.Find[metav1.PartialObjectMetadata](ctx, api, path)
	if err != nil || upload == nil {
		return err
	}
	for _, owner := range upload.OwnerReferences {
		if !strings.HasPrefix(owner.Name, bootstrapapi.BootstrapTokenSecretPrefix) {
			continue
		}
		if err := api.Discard(ctx, kube.Secrets.System().Named(owner.Name)); err != nil {
			return err
		}
	}
	return api.Discard(ctx, path)
}
