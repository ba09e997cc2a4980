package render

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// EmulationFlag makes a component act as an earlier minor.
const EmulationFlag = "emulated-version"

// annotationEmulates tells a trial from an operator's own use of that flag, and keeps the patch release.
const annotationEmulates = "slipway/emulates"

// Emulated is the cluster's version for a component on trial, and else "".
func Emulated(pod *corev1.Pod) string { return pod.Annotations[annotationEmulates] }

// ActsAs is the version by which the skew rules judge a component.
func ActsAs(pod *corev1.Pod) string { return cmp.Or(Emulated(pod), ImageTag(pod)) }

// VersionInWords is a component's version, for a message.
func VersionInWords(pod *corev1.Pod) string {
	if Emulated(pod) != "" {
		return ImageTag(pod) + " on trial"
	}
	return ImageTag(pod)
}
