package check

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

// AheadOfJoin is as much of Join and JoinCluster as can be told from the cluster's settings, before there is a cluster to ask.
func AheadOfJoin(ctx context.Context, spec *config.Spec) finding.List {
	m := thisMachine()
	n, kubelet := subjectOf(spec, nil), m.plannedKubelet(spec)
	found := slices.Concat(versions(spec, finding.Warning), m.forwarding(n, rangeAddresses(spec)...), m.fileAvailable(n, n.layout.Kubeconfig(layout.BootstrapKubeletConf)))
	ofRole := []probe{settled(m.fileAvailable(n, n.layout.PKIDir()+"/ca.crt"))}
	if spec.ControlPlane {
		ofRole = m.controlPlane(n, spec)
	}
	return run(ctx, []probe{settled(found), m.runtime(n, spec.Node.CRISocket, kubelet)}, m.anyNode(n, spec.Facts, spec.Node, kubelet), m.kubeletNeeds(n, kubelet), ofRole)
}
