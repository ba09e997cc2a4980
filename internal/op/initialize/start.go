package initialize

import (
	"context"
	"os"
	"slices"

	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// filesThenKubelet starts the control plane in the order that suits any node. Each key is made as soon as its CA is there.
func (i *run) filesThenKubelet() []plan.Step {
	var steps []plan.Step
	for _, cert := range pki.Certificates() {
		after := "preflight/checks"
		if !cert.IsCA() {
			after = certPhase(cert.Signer)
		}
		steps = append(steps, i.certStep(cert.Name, after))
	}
	steps = append(steps, i.certStep(pki.ServiceAccountName, "preflight/checks"))
	for _, k := range pki.Kubeconfigs() {
		steps = append(steps, i.kubeconfigStep(k.File, certPhase(pki.ClusterCA)))
	}
	written := []string{stepStartOver, "certs", "kubeconfig"}
	steps = append(steps,
		plan.Step{Name: stepStartOver, After: []string{node.Preflight}, Plan: plan.With(i.spec, planStartOver)},
		plan.Step{Name: "etcd/local", After: written, Plan: i.planEtcd})
	for _, component := range layout.APIComponents() {
		steps = append(steps, i.manifestStep(component, written...))
	}
	return append(steps, []plan.Step{
		{Name: "kubelet-start/balancer", After: written, Plan: i.planBalancer},
		{Name: "kubelet-start/files", After: []string{"etcd", "control-plane", node.KubeletStart}, Plan: i.planKubeletFiles},
		{Name: "kubelet-start/service", After: []string{"kubelet-start/files"}, Plan: i.planKubeletRestart},
	}...)
}

// kubeletThenFiles does the same work sooner. There are more keys than cores, so they are made in the order in which they are
// needed: the kubelet's, then etcd's and the API server's, and the rest while those two start.
func (i *run) kubeletThenFiles() []plan.Step {
	const files, running = "kubelet-start/files", "kubelet-start/service"
	kubeletConf := i.kubeconfigStep(layout.KubeletConf, certPhase(pki.ClusterCA))
	steps := []plan.Step{
		i.certStep(pki.ClusterCA, "preflight/checks"),
		kubeletConf,
		{Name: files, After: []string{node.Preflight, kubeletConf.Name}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			changes, err := i.planKubeletFiles(ctx, v)
			return append(kubelet.PlanManifestsDir(i.spec), changes...), err
		}},
		// A manifest that is written just as the kubelet begins to watch the folder would go unseen for 20 s.
		{Name: running, After: []string{files}, Plan: i.planKubeletRestart, Wait: func(ctx context.Context, v plan.View) error { return i.watcher(v).Kubelet(ctx) }},
		i.certStep(pki.EtcdCA, "preflight/checks"),
		i.certStep(pki.FrontProxyCA, certPhase(pki.EtcdCA)),
		i.certStep(pki.ServiceAccountName, certPhase(pki.EtcdCA)),
	}
	for _, cert := range pki.Certificates() {
		if cert.Reader != "" {
			steps = append(steps, i.certStep(cert.Name, kubeletConf.Name, certPhase(cert.Signer)))
		}
	}
	pods := newPodQueue(i.spec)
	etcd := pods.add(plan.Step{Name: "etcd/local", After: []string{running, certPhase(pki.EtcdServer), certPhase(pki.EtcdPeer)}, Plan: i.planEtcd})
	apiServer := pods.add(i.manifestStep(layout.APIServer, running, "certs"))
	steps = append(steps, etcd, apiServer)
	for _, cert := range pki.Certificates() {
		if cert.Reader == "" && !cert.IsCA() {
			steps = append(steps, i.certStep(cert.Name, apiServer.Name))
		}
	}
	for _, k := range pki.Kubeconfigs() {
		if k.File != layout.KubeletConf {
			steps = append(steps, i.kubeconfigStep(k.File, apiServer.Name))
		}
	}
	for _, component := range layout.APIClients() {
		steps = append(steps, pods.add(i.manifestStep(component, "certs", "kubeconfig")))
	}
	return append(steps, plan.Step{Name: "kubelet-start/balancer", After: []string{"etcd", "control-plane"}, Plan: i.planBalancer})
}

// startsEarly holds for a whole init on a blank node. Elsewhere the files that are there must be judged first.
// It does not hold where a pod could mount a file that is not written yet: a static pod of the operator's, such as a
// virtual IP's, or one that the config has changed.
func (i *run) startsEarly() bool {
	spec := i.spec
	if i.Phase != "" || i.DryRun || i.node.Resumed() || i.built != nil || host.Exists(spec.Cluster.CertificatesDir+"/ca.crt") {
		return false
	}
	for _, phase := range []string{"certs", "kubeconfig", "etcd", "control-plane", node.KubeletStart, "wait-control-plane"} {
		if slices.ContainsFunc(i.SkipPhases, func(skipped string) bool { return plan.Under(skipped, phase) }) {
			return false
		}
	}
	_, noService := host.Kubelet()
	manifests, _ := os.ReadDir(spec.Layout.ManifestsDir()) // no folder, no manifests
	return noService == nil && len(manifests) == 0 && len(spec.Facts.Patches) == 0 && len(spec.Cluster.APIServer.ExtraVolumes) == 0
}

func certPhase(name string) string { return "certs/" + name }

func (i *run) certStep(name string, after ...string) plan.Step {
	return plan.Step{Name: certPhase(name), After: after, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		return creds.PlanCertificate(v, i.spec, name)
	}}
}

func (i *run) kubeconfigStep(file, after string) plan.Step {
	return plan.Step{Name: "kubeconfig/" + node.KubeconfigPhase(file), After: []string{after}, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		return creds.PlanKubeconfig(v, i.spec, i.kubeconfigDir(), file)
	}}
}

func (i *run) manifestStep(component string, after ...string) plan.Step {
	return plan.Step{Name: node.PodPhase(component), After: after, Plan: plan.With(i.spec, staticpod.Planner(component))}
}
