// Package tokens plans bootstrap tokens, and words the command that joins with one.
package tokens

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/plan"
)

// New makes a random bootstrap token.
func New() (string, error) { return bootstraputil.GenerateBootstrapToken() }

// Path is where the Secret of the token with this ID lives.
func Path(id string) kube.Path {
	return kube.Secrets.System().Named(bootstraputil.BootstrapTokenSecretName(id))
}

// Secret is a token as the cluster stores it. A TTL counts from now.
func Secret(token config.BootstrapToken, now time.Time) *corev1.Secret {
	id, secret, _ := strings.Cut(token.Token, ".")
	data := map[string][]byte{}
	set := func(key, value string) {
		if value != "" {
			data[key] = []byte(value)
		}
	}
	set(bootstrapapi.BootstrapTokenIDKey, id)
	set(bootstrapapi.BootstrapTokenSecretKey, secret)
	set(bootstrapapi.BootstrapTokenDescriptionKey, token.Description)
	set(bootstrapapi.BootstrapTokenExtraGroupsKey, strings.Join(token.Groups, ","))
	for _, usage := range token.Usages {
		set(bootstrapapi.BootstrapTokenUsagePrefix+usage, "true")
	}
	if token.Expires != nil {
		set(bootstrapapi.BootstrapTokenExpirationKey, token.Expires.UTC().Format(time.RFC3339))
	} else if token.TTL != nil && token.TTL.Duration > 0 {
		set(bootstrapapi.BootstrapTokenExpirationKey, now.Add(token.TTL.Duration).UTC().Format(time.RFC3339))
	}
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id), Namespace: metav1.NamespaceSystem},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		Data:       data,
	}
}

// From undoes TokenSecret.
func From(secret *corev1.Secret) (config.BootstrapToken, error) {
	field := func(key string) string { return string(secret.Data[key]) }
	id := field(bootstrapapi.BootstrapTokenIDKey)
	token := config.BootstrapToken{
		Token:       id + "." + field(bootstrapapi.BootstrapTokenSecretKey),
		Description: field(bootstrapapi.BootstrapTokenDescriptionKey),
	}
	if !bootstraputil.IsValidBootstrapToken(token.Token) || secret.Name != bootstraputil.BootstrapTokenSecretName(id) {
		return token, fmt.Errorf("the Secret %s does not hold a well-formed token of that name", secret.Name)
	}
	if text := field(bootstrapapi.BootstrapTokenExpirationKey); text != "" {
		expires, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return token, fmt.Errorf("the Secret %s has an expiration that is not an RFC 3339 time", secret.Name)
		}
		token.Expires = &metav1.Time{Time: expires}
	}
	for key := range secret.Data {
		if usage, ok := strings.CutPrefix(key, bootstrapapi.BootstrapTokenUsagePrefix); ok && field(key) == "true" {
			token.Usages = append(token.Usages, usage)
		}
	}
	slices.Sort(token.Usages)
	if groups := field(bootstrapapi.BootstrapTokenExtraGroupsKey); groups != "" {
		token.Groups = strings.Split(groups, ",")
	}
	return token, nil
}

// Plan stores the tokens, which must all have their values. One that is there keeps its
// expiry while most of its TTL is left.
func Plan(ctx context.Context, v plan.View, tokens []config.BootstrapToken) ([]plan.Change, error) {
	var changes []plan.Change
	now := time.Now()
	for _, token := range tokens {
		id, _, _ := strings.Cut(token.Token, ".")
		existing, err := kube.Read[corev1.Secret](ctx, v, Path(id))
		if err != nil {
			return nil, err
		}
		var change []plan.Change
		if existing == nil {
			change, err = kube.Apply(ctx, v, Secret(token, now))
		} else {
			if old, _ := From(existing); token.Expires == nil && token.TTL != nil && old.Expires != nil {
				if left := old.Expires.Sub(now); left > token.TTL.Duration/2 && left <= token.TTL.Duration {
					token.Expires = old.Expires
				}
			}
			change, err = kube.Edit(ctx, v, Path(id), func(secret *corev1.Secret) { secret.Data = Secret(token, now).Data })
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, change...)
	}
	return changes, nil
}

// Sign does for a new token what the controller manager will, which may not have started yet, or may have its signer off.
func Sign(ctx context.Context, api *kube.Client, secret *corev1.Secret) error {
	token, err := From(secret)
	if err != nil || !slices.Contains(token.Usages, "signing") || token.Expires != nil && token.Expires.Time.Before(time.Now()) {
		return err
	}
	path := kube.ConfigMaps.In(metav1.NamespacePublic).Named(bootstrapapi.ConfigMapClusterInfo)
	info, err := kube.Get[corev1.ConfigMap](ctx, api, path)
	if err != nil {
		return err
	}
	id, key, _ := strings.Cut(token.Token, ".")
	signature, err := jws.ComputeDetachedSignature(info.Data[bootstrapapi.KubeConfigKey], id, key)
	if err != nil {
		return err
	}
	return api.Patch(ctx, path, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"data":{%q:%q}}`, info.ResourceVersion, bootstrapapi.JWSSignatureKeyPrefix+id, signature))
}
