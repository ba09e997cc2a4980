package join

import (
	"context"
	"os"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

func (j *run) asked() node.Fingerprint {
	return node.JoinFingerprint(j.join, j.facts.Patches).Skipping(j.SkipPhases)
}

func (j *run) differences() []string {
	differences := j.asked().Differences(j.built.Asked)
	if token := j.join.Discovery.BootstrapToken; token != nil && len(token.CACertHashes) > 0 && !pinned(j.join.CACertPath, token.CACertHashes) {
		differences = append(differences, "the cluster's CA")
	}
	if j.NoClusterKubeletArgs != j.built.NoClusterKubeletArgs {
		differences = append(differences, "--no-cluster-kubelet-args")
	}
	return slices.Compact(differences)
}

func pinned(caFile string, pins []string) bool {
	bundle, err := pki.ReadFile(os.ReadFile).Certs(caFile)
	return err == nil && pki.Pinned(bundle, pins)
}

// confirmDone changes nothing and needs no token: it checks that the node is healthy and still in the cluster.
func (j *run) confirmDone(ctx context.Context) error {
	local, err := node.ReadLocal(ctx, j.Program)
	if err != nil {
		return err
	}

	found, err := local.FindConfig(ctx, j.node.View(node.Preflight), node.Search{Everywhere: true, Remedy: "this host has joined before; see `" + j.Program + " doctor`"})
	if err != nil {
		return err
	}
	client := found.API
	spec, err := local.Spec(found.Stored)
	if err != nil {
		return err
	}
	if _, err := client.Raw(ctx, kube.Nodes.Named(spec.Node.Name)); err != nil {
		return finding.Errorf("NodeRegistration", "this host has joined before, but the cluster does not show its Node %s", spec.Node.Name).
			Quoting(err.Error()).Next("restart the kubelet to register it again, or run `%s reset` and join anew", j.Program)
	}
	spec.Node.IgnorePreflightErrors = j.join.NodeRegistration.IgnorePreflightErrors
	j.found = &foundCluster{client: client, spec: spec}
	return j.node.Run(ctx, plan.Select(j.waits().Steps(), j.Runs))
}
