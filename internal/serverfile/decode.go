package serverfile

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	quotainstall "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota/install"
	webhookinstall "k8s.io/apiserver/pkg/admission/plugin/webhook/config/apis/webhookadmission/install"
	serverinstall "k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/audit"
	auditinstall "k8s.io/apiserver/pkg/apis/audit/install"
	podsecurity "k8s.io/pod-security-admission/admission/api/scheme"
)

// scheme has every version of every kind that the newest API server reads.
var scheme = sync.OnceValue(func() *runtime.Scheme {
	all := runtime.NewScheme()
	auditinstall.Install(all)
	serverinstall.Install(all)
	quotainstall.Install(all)
	webhookinstall.Install(all)
	podsecurity.AddToScheme(all)
	return all
})

// gluedValue matches the value that a missing space, as in {secret:abc}, makes part of a field's name.
var gluedValue = regexp.MustCompile(`(field "[^":]*:)[^"]*`)

// decode reads a file into the server's internal type T. An unknown or repeated field is an error if strict, and else passed over.
func decode[T runtime.Object](j *judge, content []byte, strict bool) (none T, err error) {
	var into runtime.Object
	if reflect.TypeFor[T]() == reflect.TypeFor[*audit.Policy]() { // only this loader lets a file leave its kind out
		into = new(audit.Policy)
	}
	object, kind, err := serializer.NewCodecFactory(scheme(), serializer.EnableStrict).UniversalDecoder().Decode(content, nil, into)
	var mistakes error
	if runtime.IsStrictDecodingError(err) {
		mistakes = errors.New(gluedValue.ReplaceAllString(strings.TrimPrefix(err.Error(), "strict decoding error: "), "$1..."))
		object, kind, err = serializer.NewCodecFactory(scheme()).UniversalDecoder().Decode(content, nil, into)
	}
	// The decoder's own errors for a missing kind or version quote the whole file.
	untyped := runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) || runtime.IsNotRegisteredError(err)
	kinds := j.kindsOf(reflect.TypeFor[T]().Elem())
	if untyped || kind != nil && !slices.Contains(kinds, *kind) {
		return none, fmt.Errorf("it needs apiVersion: %s and kind: %s", kinds[0].GroupVersion(), kinds[0].Kind)
	}
	switch {
	case err != nil:
		return none, err
	case mistakes != nil && strict:
		return none, mistakes
	case mistakes != nil:
		j.passedOver = append(j.passedOver, mistakes.Error())
	}
	return object.(T), nil
}

// kindsOf lists the kinds that this release decodes into an internal type, the one to advise first.
func (j *judge) kindsOf(internal reflect.Type) (kinds []schema.GroupVersionKind) {
	known := scheme().AllKnownTypes()
	for kind := range known {
		same := known[kind.GroupKind().WithVersion(runtime.APIVersionInternal)] == internal || known[kind].Name() == internal.Name() && kind.Group == ""
		if same && kind.Version != runtime.APIVersionInternal && j.Release.ServerReads(kind.Version, kind.Kind) {
			kinds = append(kinds, kind)
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int {
		return cmp.Or(version.CompareKubeAwareVersionStrings(b.Version, a.Version), strings.Compare(b.Group, a.Group))
	})
	return kinds
}
