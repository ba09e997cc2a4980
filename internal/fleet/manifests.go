package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	manifestFinding = "Manifest"
	// kindPatience is how long the API server gets to serve a kind whose definition was just applied.
	kindPatience = 30 * time.Second
)

// readManifests puts namespaces and definitions of kinds before the objects that need them.
func (s *state) readManifests() (found finding.List) {
	for i, path := range s.fleet.Manifests {
		manifests, unread, err := check.ReadManifests([]string{s.localPath(path)})
		if err != nil {
			found = append(found, finding.From(err)[0].At(s.file.Place(config.FleetKind, fmt.Sprintf("manifests[%d]", i))))
		}
		for _, f := range unread {
			found = append(found, finding.Errorf(manifestFinding, "a manifest cannot be read").Quoting(f.Evidence...).At(f.SetBy).Next("%s", f.Remedy))
		}
		for _, manifest := range manifests {
			s.manifests = append(s.manifests, itemsOf(manifest)...)
		}
	}
	for _, manifest := range s.manifests {
		if object := manifest.Object; object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			found = append(found, finding.Errorf(manifestFinding, "a manifest lacks apiVersion, kind or metadata.name").At(manifest.Place).
				Next("give it all three; keep other files out of the folder"))
		}
	}
	basic := func(m check.Manifest) bool {
		return m.Object.GetKind() == "Namespace" || m.Object.GetKind() == "CustomResourceDefinition"
	}
	s.manifests = inFront(s.manifests, basic)
	return found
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
	err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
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

func refused(manifest check.Manifest, err error) finding.Finding {
	return finding.Errorf(manifestFinding, "the cluster does not take the %s", nameOf(manifest.Object)).Quoting(err.Error()).At(manifest.Place).
		Next("correct it, and run the same command again")
}

// previewManifests only warns of a refusal: another manifest, or the new version, may bring what is missing.
func (r *run) previewManifests(ctx context.Context) error {
	served := map[string][]metav1.APIResource{}
	for _, manifest := range r.manifests {
		change := "create"
		if r.cluster != nil {
			var err error
			switch change, err = (applier{r.cluster.api, served}).apply(ctx, manifest.Object, true); {
			case ctx.Err() != nil:
				return ctx.Err()
			case errors.Is(err, errUnknownKind) || apierrors.IsNotFound(err):
				change = "create"
			case err != nil:
				change = cmp.Or(change, "change")
				r.warn(finding.List{refused(manifest, err)}.Ignoring([]string{manifestFinding})[0])
			}
		}
		if change != "" {
			r.objectChanges = append(r.objectChanges, Change{Text: change + " the " + nameOf(manifest.Object)})
		}
	}
	return nil
}

func applyManifests(ctx context.Context, e *execution, step Step) error {
	if err := e.recordManifests(ctx); err != nil { // first, so that no object is ever unlisted
		return err
	}
	a := applier{e.cluster.api, map[string][]metav1.APIResource{}}
	for _, manifest := range e.manifests {
		change, err := a.apply(ctx, manifest.Object, false)
		if errors.Is(err, errUnknownKind) {
			_ = wait.Until(ctx, kindPatience, func(ctx context.Context) error { // the next try reports it
				_, err := a.pathOf(ctx, manifest.Object)
				return err
			})
			change, err = a.apply(ctx, manifest.Object, false)
		}
		if err != nil {
			return refused(manifest, err)
		}
		if change != "" {
			e.note(step, change+" the "+nameOf(manifest.Object))
		}
	}
	return nil
}
