package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// appliedObjects lists what the manifests have held, until it is gone from the cluster.
const appliedObjects kube.Record[[]objectName] = "slipway-manifests"

type objectName struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func (n objectName) object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(n.APIVersion)
	object.SetKind(n.Kind)
	object.SetNamespace(n.Namespace)
	object.SetName(n.Name)
	return object
}

// leftover is an object that is still in the cluster, and no longer in the manifests.
type leftover struct {
	objectName
	path kube.Path
	live *metav1.PartialObjectMetadata
}

func (s *state) listedObjects() (names []objectName) {
	for _, m := range s.manifests {
		names = append(names, objectName{m.Object.GetAPIVersion(), m.Object.GetKind(), m.Object.GetNamespace(), m.Object.GetName()})
	}
	return names
}

// lookUp leaves live nil for an object that is not there.
func (a applier) lookUp(ctx context.Context, name objectName) (found leftover, err error) {
	found.objectName = name
	if err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		found.path, err = a.pathOf(ctx, name.object())
		return err
	}); errors.Is(err, errUnknownKind) {
		return found, nil
	} else if err == nil {
		found.live, err = find[metav1.PartialObjectMetadata](ctx, a.api, found.path)
	}
	return found, err
}

// leftovers go by UID: one object has many spellings, such as another API version or a namespace left out.
func (s *state) leftovers(ctx context.Context, recorded []objectName) (all []leftover, err error) {
	a, listed := applier{s.cluster.api, map[string][]metav1.APIResource{}}, s.listedObjects()
	for _, name := range filter(recorded, func(name objectName) bool { return !slices.Contains(listed, name) }) {
		old, err := a.lookUp(ctx, name)
		if err != nil {
			return nil, err
		}
		gone := old.live == nil || old.live.DeletionTimestamp != nil
		for _, other := range filter(listed, func(other objectName) bool { return !gone && other.Name == name.Name }) {
			current, err := a.lookUp(ctx, other)
			if err != nil {
				return nil, err
			}
			// A version that is not served yet may be this same object's.
			gone = gone || current.live != nil && current.live.UID == old.live.UID || current.path == "" && other.Kind == name.Kind
		}
		if !gone {
			all = append(all, old)
		}
	}
	return all, nil
}

// recordManifests also keeps what has left them, so that it is pruned whenever the file asks for that.
func (s *state) recordManifests(ctx context.Context) error {
	recorded, err := appliedObjects.Read(ctx, s.cluster.api)
	if err != nil {
		return err
	}
	left, err := s.leftovers(ctx, recorded)
	names := s.listedObjects()
	for _, object := range left {
		names = append(names, object.objectName)
	}
	if err != nil || slices.Equal(names, recorded) {
		return err
	}
	return appliedObjects.Write(ctx, s.cluster.api, names)
}

// whyKept is "" for an object that may be pruned.
func (l leftover) whyKept() string {
	managed := func(operation metav1.ManagedFieldsOperationType, managers ...string) bool {
		return slices.ContainsFunc(l.live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			// A status says nothing of who made the object: the API server writes a budget's at each eviction.
			return entry.Subresource == "" && entry.Operation == operation && slices.Contains(managers, entry.Manager)
		})
	}
	switch {
	case slices.Contains([]string{"Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"}, l.Kind):
		return "data would go with it"
	case managed(metav1.ManagedFieldsOperationUpdate, "slipway", "kubeadm", "kube-apiserver", "kubelet"):
		return "it is a part of the cluster itself"
	case !managed(metav1.ManagedFieldsOperationApply, "slipway"):
		return "someone else has taken it over"
	}
	return ""
}

func (r *run) previewPruning(ctx context.Context) error {
	if r.cluster == nil || !r.fleet.Prune {
		return nil
	}
	recorded, err := appliedObjects.Read(ctx, r.cluster.api)
	if err != nil {
		return err
	}
	left, err := r.leftovers(ctx, recorded)
	for _, object := range slices.Backward(left) {
		if why := object.whyKept(); why != "" {
			r.warn(finding.Warnf("NotPruned", "the %s has left the manifests, and stays because %s", nameOf(object.object()), why).
				Next("if it is to go, delete it with kubectl"))
		} else {
			r.prunable = append(r.prunable, object)
		}
	}
	return err
}

func (s *state) planPruning(p *Plan) {
	step := stepf("prune", "delete what has left the manifests").doing(prune)
	for _, object := range s.prunable {
		step.Changes = append(step.Changes, Change{Text: "delete the " + nameOf(object.object())})
	}
	if step.Changes != nil {
		p.addForCluster(step)
	}
}

// prune deletes only the very objects that the plan showed.
func prune(ctx context.Context, e *execution, step Step) error {
	for _, object := range e.prunable {
		err := kube.Retry(ctx, apiPatience, func(ctx context.Context) error { return e.cluster.api.DeleteExactly(ctx, object.path, object.live.UID) })
		if err == nil {
			e.note(step, "delete the "+nameOf(object.object()))
		} else if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("cannot delete the %s: %w", nameOf(object.object()), err)
		}
	}
	return nil
}
