package node

import (
	"context"
	"errors"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// ApplyOptions are the choices of apply. With DryRun it is diff.
type ApplyOptions struct {
	Options
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	// Preview is told of the dry run that comes first.
	Preview func(plan.Event)
	// Confirm is asked between the dry run and the first change. An error stops the run.
	Confirm func(ApplyResult) error
}

// ApplyResult says what differed from the config.
type ApplyResult struct {
	Node         string `json:"node"`
	ControlPlane bool   `json:"controlPlane"`
	// Differences are the changes that the node and the cluster need, or with Applied those that they got.
	Differences []Difference `json:"differences"`
	// Restarts names static pods, "kubelet", "kube-proxy" and "coredns", in the order of their restarts.
	Restarts []string `json:"restarts"`
	Applied  bool     `json:"applied"`
	// Behind is worked out only on a control plane.
	Behind []NodeBehind `json:"behind"`
}

// Difference is one change.
type Difference struct {
	Step   string `json:"step"`
	Change string `json:"change"`
}

// NodeBehind is another node that does not run the config yet.
type NodeBehind struct {
	Name         string   `json:"name"`
	ControlPlane bool     `json:"controlPlane"`
	Reasons      []string `json:"reasons"`
}

// Apply brings this node, and on a control plane the cluster's objects, up to a file. What the file leaves out stays as stored.
func Apply(context.Context, *config.File, ApplyOptions) (ApplyResult, error) {
	return ApplyResult{}, errors.New("apply is not implemented yet")
}
