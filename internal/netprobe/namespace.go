package netprobe

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

const (
	// NamespacePrefix is followed by random letters.
	NamespacePrefix = "slipway-test-"
	// lockedRun labels the namespace of a test that holds the fleet's lock.
	lockedRun = "fleet"

	removalTimeout = 5 * time.Minute
	// hurriedRemoval is all that an operator who has interrupted the test is kept waiting.
	hurriedRemoval = 15 * time.Second
)

func newProbe(t Test, api *kube.Client) probe {
	return probe{Test: t, api: api, namespace: NamespacePrefix + strings.ToLower(rand.Text()[:8])}
}

// create lasts through a restart of the server. The object may be there from a try whose answer was lost.
func create[T any, Object interface {
	*T
	GetName() string
}](ctx context.Context, api *kube.Client, collection kube.Path, object Object) (made *T, err error) {
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		made, err = kube.Create[T](ctx, api, collection, object)
		if apierrors.IsAlreadyExists(err) {
			made, err = kube.Get[T](ctx, api, collection.Named(object.GetName()))
		}
		return err
	})
	return made, err
}

// open makes the namespace, and deletes those of runs that were killed.
func (p probe) open(ctx context.Context) error {
	earlier, err := kube.FindAll[corev1.Namespace](ctx, p.api, kube.Namespaces.Labelled(kube.LabelTestPod))
	if err != nil {
		return err
	}
	labels := map[string]string{kube.LabelTestPod: ""}
	if p.Locked {
		labels[kube.LabelTestPod] = lockedRun
	}
	made, err := create(ctx, p.api, kube.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.namespace, Labels: labels}})
	if err != nil {
		return err
	}
	for _, old := range earlier {
		outlived := made.CreationTimestamp.Sub(old.CreationTimestamp.Time) > podLifetime
		if outlived || p.Locked && old.Labels[kube.LabelTestPod] == lockedRun {
			_ = p.remove(ctx, old.Name) // the next run tries again
		}
	}
	return nil
}

// remove deletes the pods itself, since the namespace's controller comes to them only some seconds later.
func (p probe) remove(ctx context.Context, namespace string) error {
	if err := p.api.Discard(ctx, kube.Namespaces.Named(namespace)); err != nil {
		return err
	}
	return p.api.Discard(ctx, kube.Pods.In(namespace))
}

// close runs after an interrupt too.
func (p probe) close(ctx context.Context) finding.List {
	timeout := kube.RestartTimeout
	if ctx.Err() != nil {
		timeout = hurriedRemoval
	}
	removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	err := p.remove(removing, p.namespace)
	if err == nil && p.AwaitRemoval && ctx.Err() == nil {
		err = p.awaitRemoval(ctx)
	}
	if err == nil || errors.Is(err, context.Canceled) {
		return nil
	}
	return finding.List{finding.Warnf(Finding, "the test's namespace %s is still there", p.namespace).Quoting(err.Error()).
		Next("see `kubectl describe namespace %s`; the next test deletes it", p.namespace)}
}

func (p probe) awaitRemoval(ctx context.Context) error {
	return poll.Until(ctx, removalTimeout, func(ctx context.Context) error {
		_, err := p.api.Raw(ctx, kube.Namespaces.Named(p.namespace))
		switch {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		}
		return errors.New("it is being deleted")
	})
}
