package rekey

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/rotation"
	"slipway/internal/wait"
)

// tokenCacheTime is a fixed pause, since nothing shows which token a program holds. Kubernetes' clients read theirs again each minute.
const tokenCacheTime = time.Minute

func tokenSecrets(ctx context.Context, api *kube.Client, key rotation.Key) (signed []corev1.Secret, err error) {
	signed, err = kube.FindAll[corev1.Secret](ctx, api, kube.Secrets.Where("type="+string(corev1.SecretTypeServiceAccountToken)))
	return slices.DeleteFunc(signed, func(secret corev1.Secret) bool { return !key.Signed(secret.Data[corev1.ServiceAccountTokenKey]) }), err
}

// RenewTokens empties the tokens that never expire, which is the only way to have the controller manager make them anew.
func (c Cluster) RenewTokens(ctx context.Context) error {
	old := c.Keys.Pairs[rotation.ServiceAccount].Old
	secrets, err := tokenSecrets(ctx, c.API, old)
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		c.Note("the Secret " + secret.Namespace + "/" + secret.Name)
		err := kube.Update(ctx, c.API, kube.Secrets.In(secret.Namespace).Named(secret.Name), func(secret *corev1.Secret) {
			if old.Signed(secret.Data[corev1.ServiceAccountTokenKey]) {
				delete(secret.Data, corev1.ServiceAccountTokenKey)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// tokenHolders names the workloads that have a token, and that slipway does not restart.
func tokenHolders(ctx context.Context, api *kube.Client) ([]string, error) {
	system, err := systemWorkloads(ctx, api)
	if err != nil {
		return nil, err
	}
	return check.APIClients(ctx, api, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(system, func(w workload) bool { return w.runs(pod) })
	})
}

// AwaitTokenReaders gives running programs the time to read their new tokens, before the old ones are refused.
func (c Cluster) AwaitTokenReaders(ctx context.Context) error {
	var holders []string
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) (err error) {
		holders, err = tokenHolders(ctx, c.API)
		return err
	})
	if err != nil || len(holders) == 0 {
		return err
	}
	c.Note("waiting a minute, in which clients of the API read their tokens again")
	return wait.Sleep(ctx, tokenCacheTime)
}

// TokenHolders warns of what may keep a token from a key that is being replaced.
func TokenHolders(ctx context.Context, api *kube.Client, old rotation.Key) (finding.List, error) {
	holders, err := tokenHolders(ctx, api)
	if err != nil {
		return nil, err
	}
	var found finding.List
	if len(holders) > 0 {
		warning := finding.Warnf("OldCredentials", "%d workload(s) get a new token as a file, and lose the API if they never read that again", len(holders))
		found = append(found, warning.Quoting(holders...).
			Next("Kubernetes' own client libraries do read it again; for any other, pass --keep-old, restart the workload, and then finish"))
	}
	secrets, err := tokenSecrets(ctx, api, old)
	if err != nil || len(secrets) == 0 {
		return found, err
	}
	copied := finding.Warnf("OldCredentials", "the tokens in %d Secret(s) are made anew, and copies of them stop working at the drop", len(secrets))
	for _, secret := range secrets {
		copied = copied.Quoting(secret.Namespace + "/" + secret.Name)
	}
	return append(found, copied.Next("to hand the new ones out first, pass --keep-old")), nil
}
