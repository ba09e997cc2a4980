// Package rekey is the part of a rotation that goes through the API: what the cluster publishes, and the pods that have read it.
package rekey

import (
	"context"
	"fmt"
	"time"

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
	if err := c.API.Discard(ctx, publicationRecord.Path()); err != nil {
		return err
	}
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
