package check

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

// EtcdHost examines a machine that is to run only etcd.
func EtcdHost(ctx context.Context, spec *config.Spec) finding.List {
	m := thisMachine()
	n, kubelet := subjectOf(spec, nil), m.plannedKubelet(spec)
	found := slices.Concat(m.privileged(), kubeletPresent(n, spec.Facts), m.advertiseAddress(spec))
	for _, file := range []string{n.layout.Kubeconfig(layout.KubeletConf), n.layout.Manifest(layout.Etcd), n.layout.PKIDir() + "/etcd/ca.crt"} {
		found = append(found, m.fileAvailable(n, file)...)
	}
	return run(ctx,
		[]probe{settled(found), m.kubeletService(n), m.runtime(n, spec.Node.CRISocket, kubelet)},
		platformChecks(m, n),
		m.kubeletNeeds(n, kubelet),
		m.newMember(n, spec),
	)
}

// NewMember examines a control plane that is to get an etcd member while it runs.
func NewMember(ctx context.Context, spec *config.Spec) finding.List {
	return run(ctx, thisMachine().newMember(subjectOf(spec, nil), spec))
}

func (m *machine) newMember(n *subject, spec *config.Spec) []probe {
	dir := spec.Cluster.Etcd.Local.DataDir
	probes := []probe{settled(m.etcdDirAvailable(n, dir), m.etcdSpace(dir))}
	for _, l := range listeners(n, spec) {
		if l.program == layout.Etcd {
			probes = append(probes, m.port(n, l))
		}
	}
	return probes
}
