// Package workloads keeps the objects of a fleet's manifests in its cluster.
package workloads

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
	"slipway/internal/kube"
)

const manifestFinding = "Manifest"

// Manifests are a fleet's objects, in the order in which they are applied.
type Manifests []check.Manifest

// Read puts namespaces and definitions of kinds before the objects that need them.
func Read(fleet *inventory.Fleet) (all Manifests, found finding.List) {
	for i, path := range fleet.Manifests {
		manifests, unread, err := check.ReadManifests([]string{fleet.LocalPath(path)})
		if err != nil {
			found = append(found, finding.From(err)[0].At(fleet.Place("manifests[%d]", i)))
		}
		for _, f := range unread {
			found = append(found, finding.Errorf(manifestFinding, "a manifest cannot be read").Quoting(f.Evidence...).At(f.SetBy).Next("%s", f.Remedy))
		}
		for _, manifest := range manifests {
			all = append(all, itemsOf(manifest)...)
		}
	}
	for _, manifest := range all {
		if object := manifest.Object; object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			found = append(found, finding.Errorf(manifestFinding, "a manifest lacks apiVersion, kind or metadata.name").At(manifest.Place).
				Next("give it all three; keep other files out of the folder"))
		}
	}
	rank := func(m check.Manifest) int {
		if m.Object.GetKind() == "Namespace" || m.Object.GetKind() == "CustomResourceDefinition" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(all, func(a, b check.Manifest) int { return rank(a) - rank(b) })
	return all, found
}

func itemsOf(manifest check.Manifest) (items []check.Manifest) {
	if manifest.Object.IsList() && manifest.Object.EachListItem(func(item runtime.Object) error {
		items = append(items, check.Manifest{Object: item.(*unstructured.Unstructured), File: manifest.File, Place: manifest.Place})
		return nil
	}) == nil {
		return items
	}
	return []check.Manifest{manifest}
}

func nameOf(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

// applier keeps objects in a cluster.
type applier struct {
	api *kube.Client
	// served has the resources of each API version that was looked up.
	served map[string][]metav1.APIResource
}

func newApplier(api *kube.Client) applier { return applier{api, map[string][]metav1.APIResource{}} }

var errUnknownKind = errors.New("the cluster has no such kind")

func (a applier) pathOf(ctx context.Context, object *unstructured.Unstructured) (kube.Path, error) {
	version := object.GetAPIVersion()
	root := kube.Path("/apis/" + version)
	if !strings.Contains(version, "/") {
		root = kube.Path("/api/" + version)
	}
	isKind := func(resource metav1.APIResource) bool {
		return resource.Kind == object.GetKind() && !strings.Contains(resource.Name, "/")
	}
	if !slices.ContainsFunc(a.served[version], isKind) {
		if served, err := kube.Get[metav1.APIResourceList](ctx, a.api, root); err == nil {
			a.served[version] = served.APIResources
		} else if !apierrors.IsNotFound(err) {
			return "", err
		}
	}
	i := slices.IndexFunc(a.served[version], isKind)
	if i < 0 {
		return "", errUnknownKind
	}
	resource := a.served[version][i]
	collection := root + "/" + kube.Path(resource.Name)
	if resource.Namespaced {
		collection = collection.In(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	}
	return collection.Named(object.GetName()), nil
}

// apply returns "create", "change", or "" for an object that is as its manifest says.
func (a applier) apply(ctx context.Context, object *unstructured.Unstructured, dryRun bool) (change string, err error) {
	content, err := json.Marshal(object.Object)
	if err != nil {
		return "", err
	}
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		path, err := a.pathOf(ctx, object)
		if err != nil {
			return err
		}
		old, err := a.api.Raw(ctx, path)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		next, err := a.api.ServerSideApply(ctx, path, content, dryRun)
		if old == nil {
			change = "create"
		} else if err == nil && !reflect.DeepEqual(meaningOf(old), meaningOf(next)) {
			change = "change"
		}
		return err
	})
	return change, err
}

// meaningOf leaves out what changes by itself, and the record of who set which field.
func meaningOf(content []byte) map[string]any {
	var object map[string]any
	_ = json.Unmarshal(content, &object) // the API server answers with an object
	delete(object, "status")
	for _, field := range []string{"resourceVersion", "managedFields"} {
		unstructured.RemoveNestedField(object, "metadata", field)
	}
	return object
}
