// Package token is the `token` commands.
package token

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/tokens"
	"slipway/internal/render"
)

// How long list and delete wait for an API server that is restarting.
const patience = 10 * time.Second

// Cluster is the tokens of one cluster.
type Cluster struct {
	Program string
	Client  *kube.Client
	Warn    func(...finding.Finding)
}

// Resolve gives a Spec of which only the tokens and timeouts count: the rest of a config file is about another machine,
// and need not suit this one. The file's tokens win over the one that is asked for.
func Resolve(program string, file *config.File, asked config.BootstrapToken) (*config.Spec, error) {
	wanted := config.InitConfiguration{BootstrapTokens: []config.BootstrapToken{asked}}
	if file.Init != nil {
		if wanted.Timeouts = file.Init.Timeouts; len(file.Init.BootstrapTokens) > 0 {
			wanted.BootstrapTokens = file.Init.BootstrapTokens
		}
	}
	file.Init, file.Cluster, file.Kubelet, file.KubeProxy, file.Settings = &wanted, nil, nil, nil, nil
	spec, findings := file.InitSpec(config.Facts{Program: program, Offline: true})
	err := findings.Err()
	for n := 0; err == nil && n < len(spec.Tokens); n++ {
		if spec.Tokens[n].Token == "" {
			spec.Tokens[n].Token, err = tokens.New()
		}
	}
	return spec, err
}

// Create stores a token's Secret, and never replaces one.
func (c Cluster) Create(ctx context.Context, secret *corev1.Secret, timeout time.Duration) error {
	retried := false
	err := c.call(ctx, timeout, func(ctx context.Context) error {
		_, err := kube.Create(ctx, c.Client, kube.Secrets.System(), secret)
		if apierrors.IsAlreadyExists(err) && retried { // the try before may have arrived after all
			if stored, getErr := kube.Get[corev1.Secret](ctx, c.Client, kube.Secrets.System().Named(secret.Name)); getErr == nil &&
				maps.EqualFunc(stored.Data, secret.Data, bytes.Equal) {
				return nil
			}
		}
		retried = true
		return err
	})
	if err == nil {
		_ = tokens.Sign(ctx, c.Client, secret) // or else the controller manager does
		c.warnOfSigner(ctx)
	}
	if apierrors.IsAlreadyExists(err) {
		return finding.Errorf("", "a token with this ID already exists").Quoting(err.Error()).Next("remove it with `%s token delete`, or choose another", c.Program)
	}
	return c.explain("create the token", err)
}

func (c Cluster) warnOfSigner(ctx context.Context) {
	text, _ := node.StoredValue(ctx, c.Client, render.KubeadmConfigName, render.KubeadmConfigKey, true) // the token is of use without it
	if stored, _ := config.Load(render.KubeadmConfigName, []byte(text)); stored.Cluster != nil {
		c.Warn(check.BootstrapSigner(stored.Cluster.ControllerManager.ExtraArgs)...)
	}
}

// Delete goes on past a token that is already gone, which must not leave those after it alive.
func (c Cluster) Delete(ctx context.Context, ids []string, deleted func(id string)) error {
	var unknown finding.List
	for _, id := range ids {
		switch err := c.call(ctx, patience, func(ctx context.Context) error { return c.Client.Delete(ctx, tokens.Path(id)) }); {
		case apierrors.IsNotFound(err):
			unknown = append(unknown, finding.Errorf("", "the cluster has no token %q", id).Quoting(err.Error()).Next("see `%s token list`", c.Program))
		case err != nil:
			return c.explain(fmt.Sprintf("delete the token %q", id), err)
		default:
			deleted(id)
		}
	}
	return unknown.Err()
}

// List warns of a Secret that holds no proper token, and leaves it out.
func (c Cluster) List(ctx context.Context) (all []config.BootstrapToken, err error) {
	var secrets []corev1.Secret
	err = c.call(ctx, patience, func(ctx context.Context) error {
		secrets, err = kube.List[corev1.Secret](ctx, c.Client, kube.Secrets.System().Where("type="+string(bootstrapapi.SecretTypeBootstrapToken)))
		return err
	})
	for _, secret := range secrets {
		if token, err := tokens.From(&secret); err == nil {
			all = append(all, token)
		} else {
			c.Warn(finding.Warnf("", "%v", err).Next("remove it with kubectl"))
		}
	}
	return all, c.explain("list the tokens", err)
}

// call retries through a restart of the API server, and says so when it has to wait.
func (c Cluster) call(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	start, said := time.Now(), false
	return kube.Retry(ctx, timeout, func(ctx context.Context) error {
		err := call(ctx)
		if err != nil && !said && time.Since(start) > 3*time.Second && ctx.Err() == nil {
			c.Warn(finding.Warnf("", "still trying to reach %s, for up to %s", c.Client.Server(), timeout).Quoting(err.Error()))
			said = true
		}
		return err
	})
}

func (c Cluster) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	return finding.Errorf("", "cannot %s at %s", action, c.Client.Server()).Quoting(err.Error()).
		Next("check that the kubeconfig is an administrator's for this cluster; `%s doctor` on a control plane shows why its API is down", c.Program)
}
