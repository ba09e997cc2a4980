// Package rekey is the part of a rotation that goes through the API: what the cluster publishes, and the pods that have read it.
package rekey

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node/objects"
	"slipway/internal/rotation"
	"slipway/internal/wait"
)

// controllerTimeout is how long the controller manager gets to pass a change on.
const controllerTimeout = 2 * time.Minute

// Cluster is at the end of a stage.
type Cluster struct {
	API     *kube.Client
	Keys    rotation.Rotation
	Stage   rotation.Stage
	Ignored []string
	Note    func(string)
}

// Announce tells hosts that try to join of the rotation.
func (c Cluster) Announce(ctx context.Context) error {
	return kube.Update(ctx, c.API, objects.ClusterInfoPath(), func(info *corev1.ConfigMap) {
		metav1.SetMetaDataAnnotation(&info.ObjectMeta, condition.AnnotationRotation, rotation.Names(c.Keys.Subjects()))
	})
}

// EndAnnouncement undoes Announce.
func (c Cluster) EndAnnouncement(ctx context.Context) error {
	return kube.Update(ctx, c.API, objects.ClusterInfoPath(), func(info *corev1.ConfigMap) {
		delete(info.Annotations, condition.AnnotationRotation)
	})
}

// Publish gives new nodes, pods and aggregated servers the stage's CAs.
func (c Cluster) Publish(ctx context.Context) error {
	// The API servers add their CAs to this, and never take one away that is still valid.
	if err := kube.Update(ctx, c.API, kube.ConfigMaps.System().Named("extension-apiserver-authentication"), func(shared *corev1.ConfigMap) {
		for key, subject := range map[string]rotation.Subject{"client-ca-file": rotation.CA, "requestheader-client-ca-file": rotation.FrontProxyCA} {
			pair, rotates := c.Keys.Pairs[subject]
			if now := []byte(shared.Data[key]); rotates && len(now) > 0 && (!pair.New.In(now) || c.Stage >= rotation.Drop) {
				shared.Data[key] = string(pair.Bundle(c.Stage, now))
			}
		}
	}); err != nil || !c.Keys.Has(rotation.CA) {
		return err
	}
	pair := c.Keys.Pairs[rotation.CA]
	if err := kube.Update(ctx, c.API, objects.ClusterInfoPath(), func(info *corev1.ConfigMap) {
		objects.EditClusterInfoCA(info, func(now []byte) []byte { return pair.Bundle(c.Stage, now) })
	}); err != nil {
		return err
	}
	if err := wait.Until(ctx, controllerTimeout, func(ctx context.Context) error {
		published, err := kube.List[corev1.ConfigMap](ctx, c.API, kube.ConfigMaps.Where("metadata.name=kube-root-ca.crt"))
		for _, own := range published {
			if now := []byte(own.Data["ca.crt"]); !pair.New.In(now) || c.Stage >= rotation.Drop && pair.Old.In(now) {
				return fmt.Errorf("the namespace %s has other CAs", own.Namespace)
			}
		}
		return err
	}); err != nil {
		return finding.Errorf(rotation.Finding, "the controller manager has not given every namespace the new kube-root-ca.crt").Quoting(err.Error()).
			Next("see `slipway doctor`, and run the same command again")
	}
	return nil
}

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

// Holders warns of what slipway does not restart, and that may keep an old CA or token.
func Holders(ctx context.Context, api *kube.Client, keys rotation.Rotation) (found finding.List, err error) {
	system, err := systemWorkloads(ctx, api)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	if err := kube.Pages(ctx, api, kube.Pods.Where("status.phase=Running"), func(pods []corev1.Pod) error {
		for _, pod := range pods {
			if hasToken(pod.Spec) && !slices.ContainsFunc(system, func(w workload) bool { return w.runs(pod) }) {
				names[pod.Namespace+"/"+workloadName(pod)] = true
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	if len(names) > 0 {
		found = append(found, finding.Warnf("OldCredentials", "%d workload(s) get the new CA and token as files, and lose the API if they have read those only once", len(names)).
			Quoting(slices.Sorted(maps.Keys(names))...).Next("restart those of them that call the API, as with `kubectl rollout restart`"))
	}
	if pair, rotates := keys.Pairs[rotation.ServiceAccount]; rotates {
		secrets, err := tokenSecrets(ctx, api, pair.Old)
		if err != nil || len(secrets) == 0 {
			return found, err
		}
		copied := finding.Warnf("OldCredentials", "the tokens in %d Secret(s) are made anew, and copies of them stop working at the drop", len(secrets))
		for _, secret := range secrets {
			copied = copied.Quoting(secret.Namespace + "/" + secret.Name)
		}
		found = append(found, copied.Next("to hand the new ones out first, pass --keep-old"))
	}
	return found, nil
}

func hasToken(pod corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume corev1.Volume) bool {
		return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool { return source.ServiceAccountToken != nil })
	})
}

func workloadName(pod corev1.Pod) string {
	if owner := metav1.GetControllerOf(&pod); owner != nil {
		return strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	return pod.Name
}
