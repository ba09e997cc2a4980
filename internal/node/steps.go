package node

import (
	"context"
	"strings"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// The steps that several operations have.
const (
	Preflight       = "preflight"
	KubeletStart    = "kubelet-start"
	ShowJoinCommand = "show-join-command"
	Finish          = "finish"
)

// Planner plans one part of a node from its Spec.
type Planner = func(context.Context, plan.View, *config.Spec) ([]plan.Change, error)

// PodPhase is kubeadm's phase for a component's manifest.
func PodPhase(component string) string {
	return "control-plane/" + strings.TrimPrefix(component, "kube-")
}

// KubeconfigPhase is the last part of the phase that writes a kubeconfig.
func KubeconfigPhase(file string) string { return strings.TrimSuffix(file, ".conf") }
