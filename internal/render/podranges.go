package render

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/ranges"
)

const (
	allocateFlag = "allocate-node-cidrs"
	// annotationRangesChange is on the controller manager's pod, so that a control plane can tell the condition from its disk.
	annotationRangesChange = "slipway/pod-ranges-change"
)

// withoutAllocation keeps the controller manager running while Nodes lie outside its range. With the flag on, it exits at the first.
func (c component) withoutAllocation() component {
	c.args = slices.DeleteFunc(c.args, func(arg config.Arg) bool { return arg.Name == allocateFlag })
	c.args = slices.Insert(c.args, 0, config.Arg{Name: allocateFlag, Value: "false"})
	c.annotations[annotationRangesChange] = "true"
	return c
}

// ChangesPodRanges reports a controller manager that was rendered for such a change. The pod may be nil.
func ChangesPodRanges(controllerManager *corev1.Pod) bool {
	return controllerManager != nil && controllerManager.Annotations[annotationRangesChange] != ""
}

// Allocates reports a controller manager that gives the Nodes their ranges.
func Allocates(controllerManager *corev1.Pod) bool {
	on, _ := strconv.ParseBool(FlagValue(controllerManager, allocateFlag)) // it is off by default
	return on
}

// PodRangesOf are a Node's. An old Node may have only the older field.
func PodRangesOf(node *corev1.Node) ranges.List {
	if len(node.Spec.PodCIDRs) == 0 {
		return ranges.ListOf(node.Spec.PodCIDR)
	}
	return ranges.ListOf(node.Spec.PodCIDRs...)
}
