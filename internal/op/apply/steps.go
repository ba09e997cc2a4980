package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/creds"
	"slipway/internal/node/edits"
	"slipway/internal/node/harden"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/pull"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// pass goes once over the steps of a change: first dry, then real.
type pass struct {
	*change
	node    *node.Node
	rollout *staticpod.Rollout
	// restarts names what the steps so far restart.
	restarts []string
	// kubeletKeepsPods is set once the kubelet's restart is known to end no pod.
	kubeletKeepsPods bool
	// kubeletChange is set once its files are written.
	kubeletChange kubelet.Change
	// kubeProxyHere and coreDNSServed say that a restarted addon had a pod whose successor can be waited for.
	kubeProxyHere, coreDNSServed bool
}

func (c *change) newPass(s *node.Node) *pass {
	return &pass{change: c, node: s, restarts: []string{}, rollout: &staticpod.Rollout{
		Node: s, Previous: c.running, Spec: c.wanted, Moving: c.etcdCannotBeAsked(s.View(staticpod.Phase)), Peers: c.Move.Peers(),
		Settled: edits.Settled(s.View(staticpod.Phase), c.wanted), StaysUnfinished: true, SkipEtcd: c.awaitsMember,
	}}
}

func (a *pass) willRestart(names ...string) {
	for _, name := range names {
		if !slices.Contains(a.restarts, name) {
			a.restarts = append(a.restarts, name)
		}
	}
}

// steps is the whole of apply, one after another. The cluster's objects change only once this node has shown that the config works.
func (a *pass) steps() []plan.Step {
	kubelet := a.kubeletSteps()
	host := []plan.Step{
		{Name: "kube-proxy-mode", Plan: a.checkProxyMode},
		{Name: "security/encryption", Plan: plan.With(a.wanted, harden.PlanTakeOver)}, {Name: "security/policy", Plan: plan.With(a.wanted, harden.PlanPolicy)},
		{Name: stepFiles, Plan: a.planFiles}, {Name: "registries", Plan: a.planRegistries},
		{Name: "kernel", Plan: a.planKernel},
	}
	// Before the kubelet's live config is read, which takes its serving certificate.
	settings := harden.Steps(harden.Known(a.wanted))
	balancer, noBalancer := plan.Step{Name: "balancer/pod", Plan: a.planBalancer, Wait: a.waitBalancer}, plan.Step{Name: "balancer/old", Plan: a.planNoBalancer}
	// Files go only once nothing that runs, and nothing that is stored, leads to them.
	oldFiles := plan.Step{Name: stepFiles + "/old", Plan: a.planOldFiles}
	proxyRules := plan.Step{Name: StepProxyRules, Plan: a.planProxyRules}
	if !a.wanted.ControlPlane {
		return plan.InOrder(slices.Concat(host, []plan.Step{
			balancer, {Name: "endpoint", Wait: a.waitEndpoint},
		}, kubelet, settings, []plan.Step{{Name: "kubelet/live", Wait: a.proveKubelet}, noBalancer, oldFiles, a.leftRulesStep(), proxyRules}))
	}
	steps := slices.Concat(host, []plan.Step{{Name: "images", Plan: a.planImages}, {Name: "open-services", Plan: a.planOpenServices}})
	steps = append(steps, plan.Step{Name: "etcd/announce", Plan: a.member().PlanAnnounce})
	for _, name := range a.servingCertificates() {
		steps = append(steps, plan.Step{Name: "certs/" + name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return a.planServingCertificate(v, name)
		}})
	}
	steps = append(steps,
		plan.Step{Name: "kubeconfig", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return a.planKubeconfigs(v, layout.AdminConf, layout.SuperAdminConf, layout.ControllerManagerConf, layout.SchedulerConf)
		}},
		plan.Step{Name: "running", Plan: a.planDrift})
	// A kubelet that has just restarted is slow to replace a pod, so it goes last unless the pods need it to go first.
	switch {
	case a.moves():
		steps, kubelet = slices.Concat(steps, []plan.Step{{Name: "move", Plan: a.rollout.PlanMove}}, kubelet), nil
	case !a.kubeletActive:
		steps, kubelet = slices.Concat(steps, kubelet), nil
	}
	steps = append(steps, a.rolloutSteps()...)
	steps = append(steps, plan.Step{Name: "served", Wait: a.waitServed}, balancer, plan.Step{Name: "endpoint", Wait: a.waitEndpoint})
	return plan.InOrder(a.withRoom(slices.Concat(steps, kubelet, settings, []plan.Step{
		{Name: "kubelet/live", Wait: a.proveKubelet},
		a.rollout.Steady(),
		{Name: "node", Plan: a.planTaints, Wait: a.waitNodeAddress},
		{Name: "addon/kube-proxy", Plan: a.planKubeProxy, Wait: a.waitKubeProxy},
		{Name: "addon/coredns", Plan: a.planCoreDNS, Wait: a.waitCoreDNS},
		{Name: stepPodNetwork, Plan: a.planPodNetwork, Wait: a.waitPodNetwork},
		proxyRules,
		{Name: "balancer/list", Plan: a.planEnlist},
		noBalancer,
		{Name: "cluster-info", Plan: a.planClusterInfo},
		// A node must never see the new config without its history.
		{Name: stepHistory, Plan: a.planHistory},
		{Name: "upload-config", Plan: a.planStored},
		oldFiles,
	}, a.policySteps(), []plan.Step{
		// Last, since a rollback does not put these back.
		{Name: "etcd/peer-url", Plan: a.planPeerURL},
		{Name: "settle-services", Plan: a.planSettleServices},
	})))
}

// planImages pulls only what is new, before anything stops for it.
func (a *pass) planImages(ctx context.Context, v plan.View) ([]plan.Change, error) {
	var images []string
	for _, component := range a.rollout.Components() {
		pod, _, err := a.rollout.Pod(v, component)
		if err != nil {
			return nil, err
		}
		old := node.Manifest(v, a.wanted.Layout, component)
		images = append(images, slices.DeleteFunc(render.Images(pod), func(image string) bool { return old != nil && slices.Contains(render.Images(old), image) })...)
	}
	for _, addon := range []string{config.KubeProxyImage, config.CoreDNSImage} {
		if image := a.shared.Image(addon); image != a.stored.Image(addon) && slices.Contains(a.shared.Images(), image) {
			images = append(images, image)
		}
	}
	if a.getsFlannel() {
		images = append(images, a.shared.FlannelImage())
	}
	if a.needsEnforcerImage() {
		images = append(images, a.shared.PolicyEnforcerImage())
	}
	return pull.Plan(ctx, v, a.wanted, images)
}

// servingCertificates are the only ones that say anything of the config.
func (c *change) servingCertificates() []string {
	switch {
	case !c.wanted.ControlPlane:
		return nil
	case c.wanted.ExternalEtcd() || c.awaitsMember:
		return []string{pki.APIServer}
	}
	return []string{pki.APIServer, pki.EtcdServer, pki.EtcdPeer}
}

func (a *pass) planServingCertificate(v plan.View, name string) ([]plan.Change, error) {
	c, _ := pki.CertificateNamed(name)
	path := c.CertPath(a.wanted.Cluster.CertificatesDir)
	chain, err := pki.ReadFile(v.ReadFile).Certs(path)
	if err != nil {
		return nil, err
	}
	differences := []string{"it is missing"}
	if chain != nil {
		differences = c.Profile(a.wanted).Differences(chain[0])
	}
	if len(differences) == 0 && !v.Wrote(c.KeyPath(a.wanted.Cluster.CertificatesDir)) {
		return nil, nil
	}
	changes, err := creds.ReissueCertificate(v, a.wanted, name)
	if len(changes) > 0 && len(differences) > 0 {
		v.InPreview().Notef("%s differs: %s", path, strings.Join(differences, "; "))
	}
	return changes, err
}

// planKubeconfigs points those of the files that the node has at the right server.
func (a *pass) planKubeconfigs(v plan.View, files ...string) ([]plan.Change, error) {
	var changes []plan.Change
	for _, file := range files {
		k, _ := pki.KubeconfigNamed(file)
		server, wanted, err := a.serverIn(v, k)
		if err != nil {
			return nil, err
		}
		if server == "" || k.Reader != "" && a.wanted.ControlPlane && server == a.wanted.LocalAPIURL() || !a.outdated(server, wanted) {
			continue
		}
		v.InPreview().Notef("%s dials %s, not %s", file, server, wanted)
		spec := *a.wanted
		spec.Cluster.ControlPlaneEndpoint = strings.TrimPrefix(a.server(a.wanted), "https://")
		rewritten, err := creds.ReissueKubeconfig(v, &spec, spec.Layout.KubernetesDir(), file)
		if err != nil {
			return nil, err
		}
		changes = append(changes, rewritten...)
	}
	return changes, nil
}

// serverIn returns the address in a kubeconfig, which is empty when there is no such file, and the one that it is to have.
func (a *pass) serverIn(v plan.View, k pki.Kubeconfig) (server, wanted string, err error) {
	path := a.wanted.Layout.Kubeconfig(k.File)
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(path)
	if err != nil || kubeconfig == nil {
		return "", "", err
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return "", "", fmt.Errorf("%s: %w", path, err)
	}
	if !a.wanted.ControlPlane {
		return cluster.Server, a.server(a.wanted), nil
	}
	return cluster.Server, k.Server(a.wanted), nil
}

// waitEndpoint proves a new address before any other node is sent there, and on a worker before the kubelet is.
func (a *pass) waitEndpoint(ctx context.Context, v plan.View) error {
	client, err := a.connect()
	if err != nil {
		return err
	}
	wanted := a.server(a.wanted)
	moved := v.Wrote(a.wanted.Layout.Kubeconfig(layout.AdminConf)) || v.Wrote(a.wanted.Layout.Manifest(layout.Balancer))
	if a.wanted.ControlPlane && !moved || !a.wanted.ControlPlane && !a.outdated(client.Server(), wanted) {
		return nil
	}
	// Only the same cluster admits this node's credentials.
	err = wait.Until(ctx, balancer.Patience, client.At(wanted).Admits)
	if err == nil {
		v.Notef("the cluster answers at %s", wanted)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return v.Judge(finding.List{finding.Errorf(ready.EndpointCheck, "the cluster cannot be reached at %s", wanted).Quoting(err.Error()).
		At(a.file.Place(config.ClusterKind, "controlPlaneEndpoint")).
		Next("make that address lead to the API servers, or correct it; then run the same command again")}.Ignoring(a.Ignored))
}

// planTaints carries over only what the config changes, so a taint that an operator has removed stays away.
func (a *pass) planTaints(ctx context.Context, v plan.View) ([]plan.Change, error) {
	old, next := a.running.Node.Taints, a.wanted.Node.Taints
	among := func(taints []corev1.Taint, taint corev1.Taint) bool {
		return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) && other.Value == taint.Value })
	}
	return kube.Edit(ctx, v, kube.Nodes.Named(a.wanted.Node.Name), func(node *corev1.Node) {
		for _, taint := range next {
			if !among(old, taint) && !among(node.Spec.Taints, taint) {
				node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }), taint)
			}
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return among(old, taint) && !among(next, taint) })
	})
}
