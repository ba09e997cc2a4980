package rotate

import (
	"os"
	"testing"

	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

// lateWorker has only the CA that it joined with.
func lateWorker(t *testing.T, joinedAfterTheDrop bool) (*nodetest.Files, *run) {
	n, other := nodetest.WithPKI(t), nodetest.WithPKI(t)
	n.Spec.ControlPlane = false
	pair := rotation.Pair{Old: rotation.Key{Public: n.Read("ca.crt")}, New: rotation.Key{Public: other.Read("ca.crt")}}
	if joinedAfterTheDrop {
		pair.Old, pair.New = pair.New, pair.Old
	}
	keys := rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{rotation.CA: pair}}
	task := Task{Rotation: keys, Stage: rotation.KubeletsTrust, ClusterStage: rotation.Drop}
	return n, &run{Task: task, spec: n.Spec, dir: n.Spec.Cluster.CertificatesDir}
}

func TestALateWorkerLearnsTheNewCAAndNeverTheDroppedOne(t *testing.T) {
	for _, joinedAfterTheDrop := range []bool{false, true} {
		n, r := lateWorker(t, joinedAfterTheDrop)
		n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return r.planKubeletFiles(t.Context(), v) }))
		kubeconfig, err := pki.ReadFile(os.ReadFile).Kubeconfig(n.Path(layout.KubeletConf))
		n.Must(err)
		cluster, _, err := pki.Current(kubeconfig)
		n.Must(err)
		pair := r.Rotation.Pairs[rotation.CA]
		for _, bundle := range [][]byte{n.Read("ca.crt"), cluster.CertificateAuthorityData} {
			if !pair.New.In(bundle) || pair.Old.In(bundle) == joinedAfterTheDrop {
				t.Errorf("joined after the drop: %t; has the new CA: %t, the old: %t", joinedAfterTheDrop, pair.New.In(bundle), pair.Old.In(bundle))
			}
		}
	}
}

func TestOnlyALateKubeletIsProvedInALaterStage(t *testing.T) {
	for _, test := range []struct {
		stage, cluster rotation.Stage
		proved         bool
	}{
		{rotation.KubeletsTrust, rotation.Trust, true},
		{rotation.KubeletsTrust, rotation.KubeletsTrust, true},
		{rotation.KubeletsTrust, rotation.Switch, false},
		{rotation.KubeletsTrust, rotation.Finished, false},
		{rotation.KubeletsSwitch, rotation.Drop, true},
		{rotation.KubeletsDrop, rotation.Finished, true},
	} {
		if got := !(Task{Stage: test.stage, ClusterStage: test.cluster}).provedLater(); got != test.proved {
			t.Errorf("stage %d of a cluster at %d is proved: %t", test.stage, test.cluster, got)
		}
	}
}
