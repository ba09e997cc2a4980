package workloads

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
)

// Record lists what the manifests have held, until it is gone from the cluster.
const Record kube.Record[[]ObjectName] = "slipway-manifests"

// ObjectName is an entry of the Record.
type ObjectName struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func (n ObjectName) object() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(n.APIVersion)
	object.SetKind(n.Kind)
	object.SetNamespace(n.Namespace)
	object.SetName(n.Name)
	return object
}

// leftover is an object that is still in the cluster, and no longer in the manifests.
type leftover struct {
	ObjectName
	path kube.Path
	live *metav1.PartialObjectMetadata
}

func (m Manifests) names() (names []ObjectName) {
	for _, manifest := range m {
		object := manifest.Object
		names = append(names, ObjectName{object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName()})
	}
	return names
}

// lookUp leaves live nil for an object that is not there.
func (a applier) lookUp(ctx context.Context, name ObjectName) (leftover, error) {
	found := leftover{ObjectName: name}
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) (err error) {
		found.path, err = a.pathOf(ctx, name.object())
		return err
	})
	if errors.Is(err, errUnknownKind) {
		return found, nil
	}
	if err == nil {
		found.live, err = kube.Find[metav1.PartialObjectMetadata](ctx, a.api, found.path)
	}
	return found, err
}

// leftovers are the recorded objects that are still there, and no longer in the manifests.
func (m Manifests) leftovers(ctx context.Context, api *kube.Client, recorded []ObjectName) ([]leftover, error) {
	a, listed := newApplier(api), m.names()
	var all []leftover
	for _, name := range recorded {
		if slices.Contains(listed, name) {
			continue
		}
		old, err := a.lookUp(ctx, name)
		if err != nil {
			return nil, err
		}
		if old.live == nil || old.live.DeletionTimestamp != nil {
			continue
		}
		respelt, err := a.isAmong(ctx, old, listed)
		if err != nil {
			return nil, err
		}
		if !respelt {
			all = append(all, old)
		}
	}
	return all, nil
}

// isAmong goes by UID: one object has many spellings, such as another API version or a namespace left out.
func (a applier) isAmong(ctx context.Context, old leftover, listed []ObjectName) (bool, error) {
	for _, other := range listed {
		if other.Name != old.Name {
			continue
		}
		current, err := a.lookUp(ctx, other)
		if err != nil {
			return false, err
		}
		// A version that is not served yet may be this same object's.
		if current.live != nil && current.live.UID == old.live.UID || current.path == "" && other.Kind == old.Kind {
			return true, nil
		}
	}
	return false, nil
}

// Record notes the manifests in the cluster. It also keeps what has left them, so that it is pruned whenever the file asks for that.
func (m Manifests) Record(ctx context.Context, api *kube.Client) error {
	recorded, err := Record.Read(ctx, api)
	if err != nil {
		return err
	}
	left, err := m.leftovers(ctx, api, recorded)
	names := m.names()
	for _, object := range left {
		names = append(names, object.ObjectName)
	}
	if err != nil || slices.Equal(names, recorded) {
		return err
	}
	return Record.Write(ctx, api, names)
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

// PreviewPruning gives the step that deletes what has left the manifests, which is empty if nothing is to go.
func (m Manifests) PreviewPruning(ctx context.Context, api *kube.Client) (engine.Step, finding.List) {
	recorded, err := Record.Read(ctx, api)
	if err != nil {
		return engine.Step{}, finding.From(err)
	}
	left, err := m.leftovers(ctx, api, recorded)
	if err != nil {
		return engine.Step{}, finding.From(err)
	}
	step := engine.NewStep("prune", "delete what has left the manifests")
	var found finding.List
	for _, object := range slices.Backward(left) {
		if why := object.whyKept(); why != "" {
			found = append(found, finding.Warnf("NotPruned", "the %s has left the manifests, and stays because %s", nameOf(object.object()), why).
				Next("if it is to go, delete it with kubectl"))
			continue
		}
		step.Changes = append(step.Changes, engine.Change{Text: "delete the " + nameOf(object.object())})
		step = step.Doing(engine.Call(object.prune))
	}
	if step.Changes == nil {
		return engine.Step{}, found
	}
	return step, found
}

// prune deletes only the very object that the plan showed.
func (l leftover) prune(ctx context.Context, r *engine.Run, step engine.Step) error {
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error { return r.API().DeleteExactly(ctx, l.path, l.live.UID) })
	switch {
	case err == nil:
		r.Note(step, "delete the "+nameOf(l.object()))
	case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
		return fmt.Errorf("cannot delete the %s: %w", nameOf(l.object()), err)
	}
	return nil
}
