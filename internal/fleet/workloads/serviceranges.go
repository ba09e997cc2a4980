package workloads

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/check"
	"slipway/internal/ranges"
)

const serviceCIDRKind = "ServiceCIDR"

// ServiceRanges stand for the ranges that Services will have, among the objects that Preview is told are coming.
func ServiceRanges(all ranges.List) (coming Manifests) {
	for _, prefix := range all {
		object := &unstructured.Unstructured{}
		object.SetKind(serviceCIDRKind)
		_ = unstructured.SetNestedStringSlice(object.Object, []string{prefix.String()}, "spec", "cidrs") // nothing is in the way
		coming = append(coming, check.Manifest{Object: object})
	}
	return coming
}

// mayGiveAddress reports a ServiceCIDR with an address that a Service was refused. A dry run knows only the range of the server's flag.
func mayGiveAddress(other, service *unstructured.Unstructured, refusal error) bool {
	if other.GetKind() != serviceCIDRKind || service.GetKind() != "Service" {
		return false
	}
	cidrs, _, _ := unstructured.NestedStringSlice(other.Object, "spec", "cidrs")
	asked, _, _ := unstructured.NestedStringSlice(service.Object, "spec", "clusterIPs")
	first, _, _ := unstructured.NestedString(service.Object, "spec", "clusterIP")
	return slices.ContainsFunc(append(asked, first), func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err == nil && ranges.ListOf(cidrs...).Serves(address) && strings.Contains(refusal.Error(), "("+text+") is not in the valid range")
	})
}
