// Package workloads keeps the objects of a fleet's manifests in its cluster.
package workloads

import (
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
)

const manifestFinding = "Manifest"

// Manifests are a fleet's objects, in the order in which they are applied.
type Manifests []check.Manifest

// firstKinds are applied before the rest and in this order, since the server admits no object that names a missing one.
var firstKinds = []string{"Namespace", "CustomResourceDefinition", "ServiceAccount", "PriorityClass", "RuntimeClass"}

// Read reads the files and folders that a fleet lists.
func Read(fleet *inventory.Fleet) (all Manifests, found finding.List) {
	for i, path := range fleet.Manifests {
		manifests, problems := readPath(fleet.LocalPath(path), fleet.Place("manifests[%d]", i))
		all = append(all, manifests...)
		found = append(found, problems...)
	}
	rank := func(m check.Manifest) int {
		if i := slices.Index(firstKinds, m.Object.GetKind()); i >= 0 {
			return i
		}
		return len(firstKinds)
	}
	slices.SortStableFunc(all, func(a, b check.Manifest) int { return rank(a) - rank(b) })
	return all, found
}

// readPath reads one entry of the list. place is where that stands in the fleet's file.
func readPath(path, place string) (all Manifests, found finding.List) {
	documents, unread, err := check.ReadManifests([]string{path})
	if err != nil {
		return nil, finding.List{finding.From(err)[0].At(place)}
	}
	// The files beside a kustomization are its parts, so what is wrong with them as objects is not worth telling.
	if i := slices.IndexFunc(documents, isKustomization); i >= 0 {
		file := documents[i].File
		return nil, finding.List{finding.Errorf(manifestFinding, "%s is a kustomization, which slipway does not render", file).At(place).
			Next("save the output of `kubectl kustomize %s` in a file, and list that instead", filepath.Dir(file))}
	}
	for _, f := range unread {
		found = append(found, finding.Errorf(manifestFinding, "a manifest cannot be read").Quoting(f.Evidence...).At(f.SetBy).Next("%s", f.Remedy))
	}
	for _, document := range documents {
		for _, object := range itemsOf(document.Object) {
			if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
				found = append(found, finding.Errorf(manifestFinding, "a manifest lacks apiVersion, kind or metadata.name").At(document.Place).
					Next("give it all three; keep other files out of the folder"))
			}
			all = append(all, check.Manifest{Object: object, File: document.File, Place: document.Place})
		}
	}
	return all, found
}

// isKustomization goes by the group where there is one, since Flux has a real kind of the same name.
func isKustomization(m check.Manifest) bool {
	if m.Object.GetAPIVersion() == "" {
		return slices.Contains(check.KustomizationFiles, filepath.Base(m.File))
	}
	return m.Object.GroupVersionKind().Group == "kustomize.config.k8s.io"
}

// itemsOf gives the objects of a list, and of the lists in it. Any other object is its own only item.
func itemsOf(list *unstructured.Unstructured) (all []*unstructured.Unstructured) {
	itemKind, namedList := strings.CutSuffix(list.GetKind(), "List")
	value, hasItems := list.Object["items"]
	items, isList := value.([]any)
	if !namedList || !hasItems || !isList && value != nil {
		return []*unstructured.Unstructured{list}
	}
	for _, item := range items {
		fields, _ := item.(map[string]any) // anything else is reported as an object with no name
		object := &unstructured.Unstructured{Object: fields}
		if object.GetKind() == "" && object.GetAPIVersion() == "" { // the API leaves both out in a list of one kind
			object.SetAPIVersion(list.GetAPIVersion())
			object.SetKind(itemKind)
		}
		all = append(all, itemsOf(object)...)
	}
	return all
}

func nameOf(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}
