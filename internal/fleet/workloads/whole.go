package workloads

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"slipway/internal/kube"
)

// wholeManager owns the fields of an object that was written whole, until they are claimed for the manifests a moment later.
const wholeManager = "slipway-whole"

// writeWhole is for the manifests that kubectl takes and server-side apply does not. It merges them here, and sends the whole object.
func (a applier) writeWhole(ctx context.Context, path kube.Path, live, wanted *unstructured.Unstructured, dryRun bool) (*unstructured.Unstructured, error) {
	if live == nil {
		return exchange(wanted, func(content []byte) ([]byte, error) { return a.api.CreateAs(ctx, wholeManager, path, content, dryRun) })
	}
	all := ownersOf(live)
	merged := &unstructured.Unstructured{Object: ownership{all.ours(), all.theirs()}.mergeMap(live.DeepCopy().Object, wanted.DeepCopy().Object)}
	replace := func(content []byte) ([]byte, error) { return a.api.ReplaceAs(ctx, wholeManager, path, content, dryRun) }
	next, err := exchange(merged, replace)
	if dropForbidden(merged, wanted, err) {
		return exchange(merged, replace)
	}
	return next, err
}

// dropForbidden removes the fields that the server forbids and the manifest does not set, and reports whether there were any.
// They are defaults that no longer fit, such as rollingUpdate once the strategy is Recreate.
func dropForbidden(merged, wanted *unstructured.Unstructured, refusal error) (dropped bool) {
	status, isStatus := errors.AsType[*apierrors.StatusError](refusal)
	if !isStatus || status.ErrStatus.Details == nil {
		return false
	}
	for _, cause := range status.ErrStatus.Details.Causes {
		path := strings.Split(cause.Field, ".")
		_, present, _ := unstructured.NestedFieldNoCopy(merged.Object, path...)
		set, _, _ := unstructured.NestedFieldNoCopy(wanted.Object, path...)
		if cause.Type == metav1.CauseTypeForbidden && present && set == nil {
			unstructured.RemoveNestedField(merged.Object, path...)
			dropped = true
		}
	}
	return dropped
}

// ownership has the fields below some place in an object: those from the manifests, and those that others have set.
type ownership struct{ ours, theirs *fieldpath.Set }

func (o ownership) below(element fieldpath.PathElement) ownership {
	return ownership{o.ours.WithPrefix(element), o.theirs.WithPrefix(element)}
}

func owns(fields *fieldpath.Set, element fieldpath.PathElement) bool {
	return fields.Members.Has(element) || !fields.WithPrefix(element).Empty()
}

// merge lays a manifest's value over the live one. What slipway had set and the manifest lacks goes, and the rest stays.
func (o ownership) merge(live, wanted any) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		return o.mergeMap(fields, wanted)
	case []any:
		items, _ := live.([]any)
		return o.mergeList(items, wanted)
	}
	return wanted
}

func (o ownership) mergeMap(live, wanted map[string]any) map[string]any {
	merged := map[string]any{}
	for name, old := range live {
		field := fieldpath.FieldNameElement(name)
		inner := o.below(field)
		fields, isMap := old.(map[string]any)
		items, isList := old.([]any)
		switch {
		case !owns(o.ours, field):
			merged[name] = old
		case isMap && (!inner.theirs.Empty() || name == "metadata"):
			merged[name] = inner.mergeMap(fields, nil)
		case isList && !inner.theirs.Empty():
			merged[name] = inner.mergeList(items, nil)
		case o.theirs.Members.Has(field):
			merged[name] = old
		}
	}
	for name, next := range wanted {
		field := fieldpath.FieldNameElement(name)
		inner := o.below(field)
		atomic := inner.ours.Empty() && inner.theirs.Empty() && (o.ours.Members.Has(field) || o.theirs.Members.Has(field))
		if atomic {
			merged[name] = next
		} else {
			merged[name] = inner.merge(live[name], next)
		}
	}
	return merged
}

// mergeList has the manifest's items, and then the live ones that never came from a manifest.
// The owners show how items are told apart. Where they do not, the list is the manifest's.
func (o ownership) mergeList(live, wanted []any) []any {
	all := o.ours.Union(o.theirs)
	known := slices.Concat(slices.Collect(all.Members.All()), slices.Collect(all.Children.All()))
	if len(known) == 0 {
		return wanted
	}
	merged := slices.Clone(wanted)
	for _, old := range live {
		element := elementOf(old, known[0])
		same := func(item any) bool { return selects(element, item) }
		i := slices.IndexFunc(wanted, same)
		switch {
		case i < 0 && (!owns(o.ours, element) || owns(o.theirs, element)):
			merged = append(merged, old)
		case i >= 0 && count(live, same) == 1 && count(wanted, same) == 1:
			merged[i] = o.below(element).merge(old, wanted[i])
		}
	}
	return merged
}

// elementOf names a list's item in the way that like names another.
func elementOf(item any, like fieldpath.PathElement) fieldpath.PathElement {
	if like.Key == nil {
		return fieldpath.ValueElement(value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any) // only maps have keys
	var key []value.Field
	for _, part := range *like.Key {
		key = append(key, value.Field{Name: part.Name, Value: value.NewValueInterface(fields[part.Name])})
	}
	return fieldpath.KeyElement(key...)
}

func count(items []any, counts func(any) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}
