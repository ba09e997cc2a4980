package staticpod

import (
	"testing"

	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestEtcdsDataStaysWhereItWasBeforeAnUnfinishedRun(t *testing.T) {
	n := nodetest.NewFiles(t)
	write := func(dataDir, tag string, guarded bool) error {
		spec := WithEtcdTag(n.Spec, tag)
		spec.Cluster.Etcd.Local.DataDir = dataDir
		pod, err := render.StaticPod(spec, layout.Etcd)
		n.Must(err)
		return n.Run(func(v plan.View) ([]plan.Change, error) {
			return Replacement{Spec: spec, Component: layout.Etcd, Pod: pod, NotInService: !guarded, Alone: true}.Plan(t.Context(), v)
		})
	}
	n.Must(write("/var/lib/etcd", "3.7.0-0", false))
	n.Forget()
	n.WantRefused(write("/empty", "3.7.0-0", true), "etcd's data folder cannot change from /var/lib/etcd to /empty")

	n.Must(write("/var/lib/etcd", "3.7.1-0", true))
	n.WantRefused(write("/empty", "3.7.1-0", true), "etcd's data folder cannot change")

	// 2e1e4d2 could leave such a manifest behind, and the way back must be open.
	n.Must(write("/empty", "3.7.1-0", false))
	n.Must(write("/var/lib/etcd", "3.7.1-0", true))
}
