package rekey

import (
	"context"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
)

// Services outside the cluster, such as a cloud's identity service, check its tokens against the key set that the API server publishes.
// They refuse a token from a key that their copy lacks.

const (
	// VerifiersFinding can be ignored, which signs with the new key at once.
	VerifiersFinding = "TokenVerifiers"
	// keySetCacheTime is how long the API server lets a copy of its key set be used.
	keySetCacheTime = time.Hour
	discoveryRole   = "system:service-account-issuer-discovery"
)

// publication says since when every API server has published a rotation's new key.
type publication struct {
	Rotation string    `json:"rotation"`
	Since    time.Time `json:"since"`
}

const publicationRecord kube.Record[publication] = "slipway-key-published"

// OutsideVerifiers lists the signs that the cluster's tokens are checked outside it.
func OutsideVerifiers(ctx context.Context, api *kube.Client, serverArgs []config.Arg) ([]string, error) {
	var signs []string
	for _, arg := range serverArgs {
		outsideIssuer := arg.Name == "service-account-issuer" && !strings.Contains(arg.Value, "kubernetes.default")
		if outsideIssuer || arg.Name == "service-account-jwks-uri" {
			signs = append(signs, "the API server has --"+arg.Name+"="+arg.Value)
		}
	}
	bindings, err := kube.FindAll[rbacv1.ClusterRoleBinding](ctx, api, kube.ClusterRoleBindings)
	if err != nil {
		return nil, err
	}
	// Kubernetes itself lets every service account read the key set.
	added := func(subject rbacv1.Subject) bool { return subject.Name != "system:serviceaccounts" }
	for _, binding := range bindings {
		if binding.RoleRef.Name == discoveryRole && slices.ContainsFunc(binding.Subjects, added) {
			signs = append(signs, "the ClusterRoleBinding "+binding.Name+" opens the key set to others")
		}
	}
	return signs, nil
}

// CheckVerifiers refuses until no copy of the key set can lack the new key. It does not wait, since that would keep the fleet locked for an hour.
func (c Cluster) CheckVerifiers(ctx context.Context) error {
	var now time.Time
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) (err error) {
		now, err = c.API.Now(ctx)
		return err
	})
	if err != nil {
		return err
	}
	published, err := publicationRecord.Read(ctx, c.API)
	if err != nil {
		return err
	}
	if published.Rotation != c.Keys.ID {
		published = publication{Rotation: c.Keys.ID, Since: now}
		if err := publicationRecord.Write(ctx, c.API, published); err != nil {
			return err
		}
	}
	ready := published.Since.Add(keySetCacheTime)
	if !now.Before(ready) {
		return nil
	}
	return finding.Errorf(VerifiersFinding, "the new key is published, and the rotation stops here: services outside the cluster may keep the old key set until %s", ready.UTC().Format(time.RFC3339)).
		Next("if you serve a copy of `kubectl get --raw /openid/v1/jwks`, renew it now; run the same command again after that time, "+
			"or after a leak at once with --ignore-preflight-errors=%s", VerifiersFinding)
}
