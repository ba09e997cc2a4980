// Package servicecidr changes the ranges from which a running cluster's Services get their addresses.
//
// The API servers make the ServiceCIDR "kubernetes" from their flag. It cannot be edited, but they make it anew once it is gone.
// So a change of serviceSubnet has three parts. Open gives the new ranges ServiceCIDRs of slipway's, called bridges, and closes
// what goes. Then the caller changes the flag on each control plane. Settle has "kubernetes" made anew, and deletes the bridges.
// Each extra range has a ServiceCIDR of slipway's for good. All that a later run must know is in these objects.
package servicecidr

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/ranges"
)

const (
	// Finding names what is said of the Services' ranges.
	Finding = "ServiceRange"

	// Collection has the cluster's ServiceCIDRs.
	Collection kube.Path = "/apis/networking.k8s.io/v1/servicecidrs"

	// DefaultName is that of the API servers' own.
	DefaultName = "kubernetes"

	// labelRole marks slipway's own objects. Its values end in the version of what such an object holds.
	labelRole = "slipway/service-range"
	// annotationUnproved has a new part of an object's range, until a Service there has been reached.
	annotationUnproved = "slipway/unproved"
	// holdFinalizer keeps the default object closed. An API server with the old flag would otherwise make it anew, as it was.
	holdFinalizer = "slipway/service-range"
	// usedFinalizer is the controller manager's. It goes ten seconds after a deletion, unless an address would be left without a range.
	usedFinalizer = "networking.k8s.io/service-cidr-finalizer"
)

// role is why slipway has made an object.
type role string

const (
	extra  role = "extra-v1"
	bridge role = "bridge-v1"
)

// object is a ServiceCIDR.
type object struct{ networkingv1.ServiceCIDR }

func (o object) path() kube.Path     { return Collection.Named(o.Name) }
func (o object) ranges() ranges.List { return ranges.ListOf(o.Spec.CIDRs...) }
func (o object) role() role          { return role(o.Labels[labelRole]) }
func (o object) isDefault() bool     { return o.Name == DefaultName }
func (o object) isOwn() bool         { return o.role() == extra || o.role() == bridge }
func (o object) isForeign() bool     { return !o.isOwn() && !o.isDefault() }
func (o object) isHeld() bool        { return slices.Contains(o.Finalizers, holdFinalizer) }

// isOpen reports an object that gives out addresses.
func (o object) isOpen() bool { return o.DeletionTimestamp == nil }

func (o object) isReady() bool {
	return o.isOpen() && meta.IsStatusConditionTrue(o.Status.Conditions, networkingv1.ServiceCIDRConditionReady)
}

func (o object) unproved() ranges.List { return ranges.ListOf(o.Annotations[annotationUnproved]) }

type objects []object

// list gives none for a cluster that lacks the kind.
func list(ctx context.Context, api *kube.Client) (objects, error) {
	all, err := kube.FindAll[object](ctx, api, Collection)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return all, err
}

func (all objects) where(matches func(object) bool) objects {
	return slices.DeleteFunc(slices.Clone(all), func(o object) bool { return !matches(o) })
}

func (all objects) any(matches func(object) bool) bool { return slices.ContainsFunc(all, matches) }

func (all objects) ranges() (each ranges.List) {
	for _, o := range all {
		each = append(each, o.ranges()...)
	}
	return each
}

// lacking makes an object for each of the ranges that has no open one in that role.
func (all objects) lacking(wanted ranges.List, r role) (made objects) {
	have := all.where(func(o object) bool { return o.role() == r && o.isOpen() }).ranges()
	for _, prefix := range wanted {
		if slices.Contains(have, prefix) {
			continue
		}
		var o object
		o.TypeMeta = metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "ServiceCIDR"}
		o.ObjectMeta = metav1.ObjectMeta{Name: all.freeName(prefix), Labels: map[string]string{labelRole: string(r)}}
		o.Spec.CIDRs = []string{prefix.String()}
		made = append(made, o)
	}
	return made
}

// freeName passes over a name that is taken. A deletion cannot be taken back, so a range that returns needs another.
func (all objects) freeName(prefix netip.Prefix) string {
	plain := "slipway-" + strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(prefix.String())
	name := plain
	for n := 2; all.any(func(o object) bool { return o.Name == name }); n++ {
		name = fmt.Sprintf("%s.%d", plain, n)
	}
	return name
}

// Initial are the objects that a new cluster needs.
func Initial(spec *config.Spec) ([]runtime.Object, error) {
	var made []runtime.Object
	for _, o := range (objects{}).lacking(spec.ExtraServiceRanges(), extra) {
		made = append(made, &o.ServiceCIDR)
	}
	return made, nil
}
