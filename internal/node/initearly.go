package node

import (
	"context"
	"os"

	"slipway/internal/diagnose"
	"slipway/internal/host"
	"slipway/internal/plan"
)

const (
	stepEarlyKubelet = phaseKubeletStart + "/early"
	stepKubeletConf  = "kubeconfig/kubelet"
)

// mayStartKubeletEarly holds for a whole init on a blank node. Elsewhere the files that are there must be judged first, and
// a static pod of the operator's, such as a virtual IP's, may mount a kubeconfig that is not written yet.
func (i *initRun) mayStartKubeletEarly() bool {
	if i.Phase != "" || i.DryRun || i.session.resumed() || i.built != nil || exists(i.spec.Cluster.CertificatesDir+"/ca.crt") {
		return false
	}
	for _, step := range []string{"certs/ca", stepKubeletConf, phaseKubeletStart, waitPhase(diagnose.Kubelet)} {
		if !i.runs(step) {
			return false
		}
	}
	_, noService := host.Kubelet()
	manifests, _ := os.ReadDir(i.spec.Layout.ManifestsDir()) // no folder, no manifests
	return noService == nil && len(manifests) == 0
}

// earlyKubeletSteps start the kubelet while the keys are being made. They end only when it is healthy:
// a manifest written just as it begins to watch the folder would go unseen for 20 s.
func (i *initRun) earlyKubeletSteps() []plan.Step {
	return []plan.Step{
		{Name: stepEarlyKubelet + "/files", After: []string{phasePreflight, stepKubeletConf}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			files, err := i.planKubeletFiles(ctx, v)
			return append(planManifestsDir(i.spec), files...), err
		}},
		{Name: stepEarlyKubelet + "/service", After: []string{stepEarlyKubelet}, Plan: i.planKubeletRestart, Wait: func(ctx context.Context, v plan.View) error {
			return i.watcher(v).Kubelet(ctx)
		}},
	}
}
