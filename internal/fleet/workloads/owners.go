package workloads

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"slipway/internal/kube"
)

// The server removes a field that leaves a manifest only if nobody else owns it. This file decides which fields are slipway's alone.

// owner is an entry of an object's managedFields.
type owner struct {
	metav1.ManagedFieldsEntry
	fields *fieldpath.Set
}

type owners []owner

func ownersOf(object *unstructured.Unstructured) (all owners) {
	for _, entry := range object.GetManagedFields() {
		fields := fieldpath.NewSet()
		if entry.FieldsV1 != nil {
			_ = fields.FromJSON(entry.FieldsV1.GetRawReader()) // the server stores only sets that it can read
		}
		all = append(all, owner{entry, fields})
	}
	return all
}

func (all owners) entries() (entries []metav1.ManagedFieldsEntry) {
	for _, o := range all {
		text, _ := o.fields.ToJSON() // it was decoded from JSON
		o.FieldsV1 = metav1.NewFieldsV1(string(text))
		entries = append(entries, o.ManagedFieldsEntry)
	}
	return entries
}

func (all owners) equal(others owners) bool {
	return slices.EqualFunc(all, others, func(a, b owner) bool { return a.Manager == b.Manager && a.fields.Equals(b.fields) })
}

// isManifests reports the entry of the fields that come from a manifest.
func isManifests(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
}

func (all owners) ours() *fieldpath.Set   { return all.fieldsOf(true) }
func (all owners) theirs() *fieldpath.Set { return all.fieldsOf(false) }

func (all owners) fieldsOf(manifests bool) *fieldpath.Set {
	fields := fieldpath.NewSet()
	for _, o := range all {
		if isManifests(o.ManagedFieldsEntry) == manifests {
			fields = fields.Union(o.fields)
		}
	}
	return fields
}

// withOurs sets slipway's fields, and leaves out each owner that has none.
func (all owners) withOurs(fields *fieldpath.Set, apiVersion string) owners {
	all = slices.Clone(all)
	if i := slices.IndexFunc(all, func(o owner) bool { return isManifests(o.ManagedFieldsEntry) }); i >= 0 {
		all[i].fields = fields
	} else {
		entry := metav1.ManagedFieldsEntry{
			Manager: kube.FieldManager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1",
		}
		all = append(all, owner{entry, fields})
	}
	return slices.DeleteFunc(all, func(o owner) bool { return o.fields.Empty() })
}

// handedOver gives slipway the fields that `kubectl apply` would remove, were they missing from the manifest.
// Those are all that an earlier `kubectl apply` has set, and what has left the manifest of those that kubectl set in other ways.
func (all owners) handedOver(wanted *unstructured.Unstructured) owners {
	ours, dropped := all.ours(), all.dropped(wanted)
	adopting := ours.Empty()
	all = slices.Clone(all)
	for i, o := range all {
		kept := o.fields
		switch {
		case o.Subresource != "":
		case o.Manager == wholeManager, o.Manager == "kubectl-client-side-apply", o.Manager == "kubectl-last-applied", o.Manager == "kubectl" && adopting:
			kept = fieldpath.NewSet()
		case strings.HasPrefix(o.Manager, "kubectl"), o.Manager == "before-first-apply":
			kept = o.fields.RecursiveDifference(dropped)
		}
		ours = ours.Union(o.fields.Difference(kept))
		all[i].fields = kept
	}
	return all.withOurs(asStored(ours, wanted), wanted.GetAPIVersion())
}

// claimed leaves the owners as server-side apply would have, after an object was written whole.
func (all owners) claimed(wanted *unstructured.Unstructured) owners {
	ours := fieldpath.NewSet()
	all = slices.Clone(all)
	for i, o := range all {
		for path := range o.fields.All() {
			if o.Subresource == "" && depthIn(wanted.Object, path) == len(path) {
				ours.Insert(path)
			}
		}
		if o.Manager == wholeManager {
			all[i].fields = fieldpath.NewSet()
		}
	}
	return all.withOurs(ours.Leaves().Union(listItems(ours)), wanted.GetAPIVersion())
}

func listItems(fields *fieldpath.Set) *fieldpath.Set {
	items := fieldpath.NewSet()
	for path := range fields.All() {
		if path[len(path)-1].Key != nil {
			items.Insert(path)
		}
	}
	return items
}

// asStored spells a Secret's stringData as data. Whoever applied stringData on the server's side owns only that spelling.
func asStored(fields *fieldpath.Set, wanted *unstructured.Unstructured) *fieldpath.Set {
	if wanted.GroupVersionKind().GroupKind().String() != "Secret" {
		return fields
	}
	stored := fieldpath.NewSet()
	for path := range fields.All() {
		if *path[0].FieldName == "stringData" {
			path = append(fieldpath.MakePathOrDie("data"), path[1:]...)
		}
		stored.Insert(path)
	}
	return stored
}

// sharedMaps are those in which each key stands alone. The rest of such a map stays when the manifest's last key goes.
var sharedMaps = []string{"metadata", "labels", "annotations", "data", "binaryData", "spec"}

// dropped are the parts that have left the manifest. Each is whole, such as a probe with the defaults in it.
func (all owners) dropped(wanted *unstructured.Unstructured) *fieldpath.Set {
	parts := fieldpath.NewSet()
	for path := range asStored(all.ours(), wanted).All() {
		for depth := depthIn(wanted.Object, path); depth < len(path); depth++ {
			if name := path[depth].FieldName; name == nil || !slices.Contains(sharedMaps, *name) {
				parts.Insert(path[:depth+1])
				break
			}
		}
	}
	return parts
}

// depthIn counts the elements of a path that a value has.
func depthIn(within any, path fieldpath.Path) int {
	if len(path) == 0 {
		return 0
	}
	depth := 0
	switch within := within.(type) {
	case map[string]any:
		if name := path[0].FieldName; name != nil {
			if inner, has := within[*name]; has {
				depth = 1 + depthIn(inner, path[1:])
			}
		}
	case []any:
		for _, item := range within {
			if selects(path[0], item) {
				depth = max(depth, 1+depthIn(item, path[1:]))
			}
		}
	}
	return depth
}

// selects reports whether an element of a path means a list's item. An item may leave a part of its key to the default.
func selects(element fieldpath.PathElement, item any) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	fields, isMap := item.(map[string]any)
	if element.Key == nil || !isMap {
		return false
	}
	return !slices.ContainsFunc(*element.Key, func(part value.Field) bool {
		own, has := fields[part.Name]
		if !has && part.Name == "protocol" {
			own, has = "TCP", true
		}
		return has && !value.Equals(part.Value, value.NewValueInterface(own))
	})
}
