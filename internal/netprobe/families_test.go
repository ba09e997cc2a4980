package netprobe

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
)

func TestEachFamilyMustBeTried(t *testing.T) {
	server := func(node string, addresses ...corev1.PodIP) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIPs: addresses}}
	}
	servers := []corev1.Pod{
		server("both", corev1.PodIP{IP: "10.244.0.2"}, corev1.PodIP{IP: "fd00:244::2"}),
		server("old", corev1.PodIP{IP: "10.244.1.2"}),
	}
	var result Result
	result.addMissingFamilies(servers, []config.Family{config.IPv4, config.IPv6})
	if len(result.Traffic) != 1 || !slices.Equal(result.Traffic[0].Evidence, []string{"old"}) {
		t.Errorf("got %v", result.Traffic)
	}
}
