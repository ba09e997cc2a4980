package join

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/atomicfile"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kernel"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/creds"
	"slipway/internal/node/files"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// oldStaticPodPlanner corrects a manifest that is there already, so that the waits before its turn do not trip over it.
func oldStaticPodPlanner(component string) node.Planner {
	return func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		if !v.Exists(spec.Layout.Manifest(component)) {
			return nil, nil
		}
		return staticpod.Plan(ctx, v, spec, component)
	}
}

func (j *run) judge(v plan.View, findings ...finding.List) error {
	return v.Judge(slices.Concat(findings...).Ignoring(j.Ignoring(j.join.NodeRegistration.IgnorePreflightErrors)))
}

func (j *run) planHostChecks(ctx context.Context, v plan.View) ([]plan.Change, error) {
	err := j.judge(v, check.JoinConfig(j.file, j.join, j.facts.KubeletVersion), check.Join(ctx, j.facts, j.join, v))
	if err != nil && j.built != nil {
		return nil, finding.Errorf("AlreadyInitialized", "this node is already in a cluster, and this join differs in: %s", strings.Join(j.differences(), ", ")).
			Next("change it in place with `slipway apply -f FILE`, or run `%s reset` and join anew", j.Program)
	}
	return nil, err
}

func (j *run) planClusterChecks(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	return nil, j.judge(v, check.Config(cluster.spec), files.CheckContent(cluster.spec), check.JoinCluster(ctx, cluster.spec, cluster.client, v))
}

func planKernel(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	needs := kernel.OfPodNetwork(cluster.spec)
	if cluster.runsKubeProxy {
		needs = append(kernel.OfKubeProxy(cluster.spec), needs...)
	}
	return kernel.Running().Prepare(ctx, v, needs, cluster.spec.Node.IgnorePreflightErrors)
}

func (j *run) planSharedCerts(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if err := objects.CheckSharedCerts(v, spec); err != nil {
		return nil, err
	}
	cluster, err := j.cluster(ctx, v)
	if err != nil {
		return nil, err
	}
	return creds.PlanBridgesOfCluster(ctx, v, spec, cluster.client)
}

// planStoreCheck proves the store of backups before the node joins etcd.
// It follows admin.conf, since a token may not read whether the backups are paused.
func (j *run) planStoreCheck(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Settings.Backups == nil {
		return nil, nil
	}
	api, err := j.api()
	if err != nil {
		return nil, err
	}
	return nil, j.judge(v, timer.TryStore(ctx, spec, v.ReadFile, api))
}

// credentialSteps make a joining control plane's own keys. It never makes a CA.
func (j *run) credentialSteps(after string) []plan.Step {
	var steps []plan.Step
	add := func(name string, planner node.Planner) {
		steps = append(steps, plan.Step{Name: phasePrepare + "/" + name, After: []string{after}, Plan: j.onControlPlane(planner)})
	}
	for _, cert := range pki.Certificates() {
		if !cert.IsCA() {
			add("certs/"+cert.Name, func(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
				return creds.PlanCertificate(v, spec, cert.Name)
			})
		}
	}
	for _, file := range []string{layout.AdminConf, layout.ControllerManagerConf, layout.SchedulerConf} {
		add("kubeconfig/"+node.KubeconfigPhase(file), func(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
			return creds.PlanKubeconfig(v, spec, spec.Layout.KubernetesDir(), file)
		})
	}
	return steps
}

// bootstrapped reports a kubelet that has got its certificate in this unfinished join. kubelet.conf alone does not show that:
// the kubelet writes it first, and until the certificate follows it needs the token of the present run.
func bootstrapped(v plan.View, spec *config.Spec) bool {
	cert, _ := pki.ReadFile(v.ReadFile).Leaf(pki.KubeletCredential(spec.Layout)) // one that cannot be read is none
	return cert != nil && v.Wrote(spec.Layout.KubeletFlags())
}

func (j *run) planKubeletFiles(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	spec, bootstrap := cluster.spec, cluster.bootstrap.DeepCopy()
	server, _, err := pki.Current(bootstrap)
	if err != nil {
		return nil, err
	}
	switch {
	case spec.ControlPlane && spec.Gate(release.ControlPlaneKubeletLocalMode):
		server.Server = spec.LocalAPIURL()
	case balancer.RunsOn(spec):
		server.Server = balancer.URL
	case spec.Balanced():
		server.Server = cluster.client.Server()
	case balancer.OnDisk(v, spec.Layout).Also.IsValid():
		if server.Server, err = j.kubeProxyServer(ctx, cluster); err != nil {
			return nil, err
		}
	}
	kubeletConf := spec.Layout.Kubeconfig(layout.KubeletConf)
	changes := kubelet.PlanForgetIdentity(v, spec, server.CertificateAuthorityData, kubeletConf)
	if changes != nil || !bootstrapped(v, spec) {
		content, err := clientcmd.Write(*bootstrap)
		if err != nil {
			return nil, err
		}
		changes = append(changes, plan.File{
			Path: spec.Layout.Kubeconfig(layout.BootstrapKubeletConf), Content: content, Mode: 0o600, Secret: true, Owes: []string{kubelet.Owed},
		})
	}
	if !v.Exists(j.join.CACertPath) || !spec.ControlPlane && v.Wrote(j.join.CACertPath) {
		changes = append(changes, plan.File{Path: j.join.CACertPath, Content: server.CertificateAuthorityData, Mode: 0o644, Owes: []string{kubelet.Owed}})
	}
	changes = slices.Concat(changes, j.planClientCA(v, spec, server.CertificateAuthorityData), kubelet.PlanManifestsDir(spec), planKubeletKernel(v, spec))
	// Windows ignores the mode that the kubelet gives its keys: they get their folder's ACL.
	if dir := path.Dir(spec.Layout.KubeletClientCert()); spec.Layout.Windows() && !v.Exists(kubeletConf) {
		changes = append(changes, plan.Action{
			Name: "keep " + dir + " to SYSTEM and Administrators", Do: func(context.Context) error { return atomicfile.PrivateDir(dir) },
		})
	}
	own, err := kubelet.PlanFiles(spec)
	return slices.Concat(changes, kubelet.PlanForgetServingPair(v, spec), own), err
}

// planClientCA gives a worker the CA in the cluster's certificatesDir too, which is where its kubelet looks for it.
func (j *run) planClientCA(v plan.View, spec *config.Spec, ca []byte) []plan.Change {
	file := spec.Layout.Path(path.Join(spec.Cluster.CertificatesDir, "ca.crt"))
	present, _ := v.ReadFile(file) // a new host has none
	if spec.ControlPlane || file == j.join.CACertPath || bytes.Contains(present, bytes.TrimSpace(ca)) ||
		spec.Layout.Path(spec.Kubelet.String("authentication", "x509", "clientCAFile")) != file {
		return nil
	}
	return []plan.Change{plan.File{Path: file, Content: ca, Mode: 0o644, Owes: []string{kubelet.Owed}}}
}

// planKubeletKernel does what the other tool has done for the kubelets from which this one inherits protectKernelDefaults.
func planKubeletKernel(v plan.View, spec *config.Spec) []plan.Change {
	if protects, _ := spec.Facts.Inherited.Under(config.Document{}).Bool("protectKernelDefaults"); !protects {
		return nil
	}
	return kernel.Running().ForKubelet(v)
}

func (j *run) planKubeletRestart(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, cluster.spec, kubelet.StartsAfresh(j.Phase, j.node.Resumed()))
}

func (j *run) planFinish(_ context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	return node.State{
		Node: cluster.spec.Node, PatchesDir: cluster.spec.PatchesDir, Patches: j.facts.Patches,
		NoClusterKubeletArgs: j.NoClusterKubeletArgs, Asked: j.asked(), Inherited: j.Inherited,
	}.Plan(v, j.facts.Layout)
}
