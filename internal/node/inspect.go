package node

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// Inspected is a node as far as it can be known, with or without its cluster.
type Inspected struct {
	Spec *config.Spec
	// FromDisk says that Spec holds only what the node's files show, and defaults for the rest.
	FromDisk bool
	// API is nil when no API server answers.
	API *kube.Client
	// Findings say what stood in the way.
	Findings finding.List
}

// Inspect describes a node that may be broken, and takes no lock. An empty kubeconfig means the best that the node has.
func Inspect(ctx context.Context, program, kubeconfig string) (Inspected, error) {
	l := host.Layout()
	hasManifest := func(component string) bool { return host.Exists(l.Manifest(component)) }
	controlPlane := slices.ContainsFunc(layout.StaticPods(), hasManifest) && !IsEtcdHost(l)
	if !controlPlane && !host.Exists(l.KubeletConfig()) && !host.Exists(l.Kubeconfig(layout.KubeletConf)) {
		return Inspected{}, finding.Errorf("", "this machine is not a node: it has neither %s nor %s", l.Kubeconfig(layout.KubeletConf), l.KubeletConfig()).
			Next("to check it before it becomes one, add --dry-run to its `%s join` command, or to init on the first node", program)
	}
	local, err := ReadLocal(ctx, program)
	if err != nil && local.Facts.Hostname == "" {
		return Inspected{}, err
	}
	if controlPlane && local.Endpoint == nil { // its API server's manifest is broken or gone, which is for the caller to find
		local.Endpoint = &config.APIEndpoint{}
	}

	var node Inspected
	if kubeconfig != "" {
		if _, err := kube.FromFile(kubeconfig); err != nil {
			return node, err
		}
	}
	found, err := local.FindConfig(ctx, plan.Disk(), Search{AllowSlow: true, Kubeconfig: kubeconfig, Everywhere: true, Fallbacks: []Source{FromDisk}})
	if err != nil {
		return node, err
	}
	node.API, node.Findings, node.FromDisk = found.API, found.Obstacles, found.From == FromDisk
	if node.Spec, err = local.Spec(found.Stored); err != nil && !node.FromDisk {
		node.FromDisk, node.Findings = true, append(node.Findings, unusableConfig(err))
		node.Spec, err = local.Spec(StoredOnDisk(local.Facts))
	}
	return node, err
}
