package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kernel"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/node/virtualip"
	"slipway/internal/op/initialize"
	"slipway/internal/op/join"
	"slipway/internal/op/reset"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// TokenDescription marks the tokens that a fleet makes, and revokes.
const TokenDescription = "Made by slipway apply, for a fleet's hosts to join with."

// TokenTTL bounds a token whose run is killed and never repeated.
const TokenTTL = 15 * time.Minute

// Newcomer describes a host that is not a node yet. It cannot ask the cluster, and may not have its software or its files.
type Newcomer struct {
	Config
	// StoredKubelet and StoredKubeProxy are the cluster's component configs, if there is a cluster.
	StoredKubelet, StoredKubeProxy string
	// Kubernetes and BundledTags are those of the host's bundle.
	Kubernetes  string
	BundledTags release.BundledTags
	// Inherited is as in FromPeers.
	Inherited *config.Inherited
}

// spec is that of the node that the host is to become.
func (n Newcomer) spec(ctx context.Context, e env) (*config.Spec, files.Set, finding.List) {
	file := n.file()
	document, set, err := n.newNode(file, e.ignored)
	if err != nil {
		return nil, nil, finding.From(err)
	}
	file.Init = asInit(document)
	if file.Kubelet == nil && n.StoredKubelet != "" {
		stored, _ := config.Load("kubelet-config", []byte(n.StoredKubelet))
		file.Kubelet = stored.Kubelet
	}
	if file.KubeProxy == nil && n.StoredKubeProxy != "" {
		stored, _ := config.Load("kube-proxy", []byte(n.StoredKubeProxy))
		file.KubeProxy = stored.KubeProxy
	}
	facts, err := node.Facts(ctx, node.Need{Program: e.Program, Runtime: true}, document.Registration.CRISocket, "")
	if err == nil {
		facts.Patches, err = set.Patches(plan.Disk(), facts.Layout, document.Patches.Dir())
	}
	if err != nil {
		return nil, nil, finding.From(err)
	}
	if n.Host.Bundle != "" {
		facts.KubeletVersion, facts.BundledTags = n.Kubernetes, n.BundledTags
	}
	facts.Inherited = n.Inherited.At(n.address())
	spec, found := file.InitSpec(facts)
	switch {
	case spec == nil:
	case n.Host.Etcd():
		spec = spec.OnEtcdHost()
	default:
		spec.ControlPlane = n.Host.ControlPlane()
	}
	return spec, set, node.NeedAddress(found)
}

// Preflight checks a newcomer.
type Preflight struct {
	Newcomer
	// Founder marks the host that is to run init.
	Founder bool
	// RunsEtcd marks an etcd host whose member is a service, which is to be taken over.
	RunsEtcd bool
	// Install is tried in a dry run. It is nil for a host without a bundle.
	Install *PreviewInstall
}

// Fitness is Preflight's answer.
type Fitness struct {
	// KeepCgroupDriver is for the Install that follows. Only the host can tell, since its own files have a say.
	KeepCgroupDriver bool
}

func (t Preflight) answer(ctx context.Context, e env) (Fitness, error) {
	spec, set, found := t.spec(ctx, e)
	if spec == nil {
		return Fitness{}, found
	}
	fitness := Fitness{KeepCgroupDriver: !check.KubeletUsesSystemdDriver(spec)}
	var ofInstall finding.List
	setsDriver := false
	if t.Install != nil {
		t.Install.KeepCgroupDriver = fitness.KeepCgroupDriver
		planned, err := t.Install.showPreparation(ctx, e)
		if err != nil {
			ofInstall = finding.From(err)
		}
		setsDriver = !fitness.KeepCgroupDriver && (planned.Runtime.Restarts || err != nil)
	}
	var ofHost finding.List
	switch {
	case t.Founder:
		ofHost = slices.Concat(check.Init(ctx, spec, nil), check.EndOfLife(spec.Release, time.Now()), virtualip.CheckFree(ctx, spec))
	case spec.EtcdHost:
		found = found.With(finding.Error)
		ofHost = slices.DeleteFunc(check.EtcdHost(ctx, spec), func(f finding.Finding) bool { return t.RunsEtcd && isOfTheService(f) })
	default:
		found = found.With(finding.Error)
		ofHost = check.AheadOfJoin(ctx, spec)
	}
	ofHost = append(ofHost, kernel.Running().Check(ctx, t.modules(spec))...)
	ofHost = slices.DeleteFunc(ofHost, func(f finding.Finding) bool {
		return t.Host.Bundle != "" && mendedByInstall(f) || setsDriver && f.Name == "CgroupDriver" || mendedByFiles(set, f) || mendedByFirewall(f)
	})
	found = slices.Concat(found, check.Config(spec), checkFiles(ctx, set, spec), ofHost, ofInstall)
	return fitness, e.judge(found.Ignoring(spec.Node.IgnorePreflightErrors))
}

// mendedByInstall reports what init and join will check again, once the bundle is installed.
func mendedByInstall(f finding.Finding) bool {
	return f.Name == "CRI" || f.Name == "Service-Kubelet" || strings.HasPrefix(f.Name, "FileContent-")
}

// modules are those that the node will need. A cluster that has no config for kube-proxy runs none.
func (t Preflight) modules(spec *config.Spec) []kernel.Need {
	if spec.EtcdHost {
		return nil
	}
	first := t.file().Init
	skipped := first != nil && slices.ContainsFunc(first.SkipPhases, func(phase string) bool { return plan.Under("addon/kube-proxy", phase) })
	if skipped || t.StoredKubelet != "" && t.StoredKubeProxy == "" {
		return kernel.OfPodNetwork(spec)
	}
	return append(kernel.OfKubeProxy(spec), kernel.OfPodNetwork(spec)...)
}

// Init founds the cluster.
type Init struct{ Config }

// Effects implements Change.
func (Init) Effects() Effects { return Effects{Command: condition.Init} }

func (t Init) carryOut(ctx context.Context, e env) error {
	file := t.file()
	if file.Init != nil {
		e.SkipPhases = file.Init.SkipPhases
	}
	document, _, err := t.newNode(file, e.ignored)
	if err != nil {
		return err
	}
	file.Init = asInit(document)
	file.Init.BootstrapTokens = []config.BootstrapToken{{Description: TokenDescription, TTL: &metav1.Duration{Duration: TokenTTL}}}
	spec, findings := node.InitSpec(ctx, file, node.Need{Program: e.Program, Runtime: true})
	if err := e.judge(node.NeedAddress(findings)); err != nil {
		return err
	}
	_, err = initialize.Run(ctx, spec, initialize.Options{Options: e.Options})
	return err
}

// UploadCerts has a control plane put its keys into the cluster, encrypted, for those that join.
type UploadCerts struct {
	Stored         config.Stored
	CertificateKey string
}

// Effects implements Change.
func (UploadCerts) Effects() Effects { return Effects{Command: condition.Join} }

func (t UploadCerts) carryOut(ctx context.Context, e env) error {
	_, spec, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return err
	}
	spec.CertificateKey = t.CertificateKey
	e.Phase = "upload-certs"
	options := initialize.Options{Options: e.Options, UploadCerts: true, Kubeconfig: host.Layout().Kubeconfig(layout.AdminConf)}
	_, err = initialize.Run(ctx, spec, options)
	return err
}

// Join makes the host a node.
type Join struct {
	Config
	Peers     FromPeers
	Discovery config.Discovery
	// CertificateKey is for a control plane.
	CertificateKey string
}

// Effects implements Change.
func (t Join) Effects() Effects {
	return Effects{Command: condition.Join, AddsMember: t.Host.ControlPlane(), ChangesTraffic: true}
}

func (t Join) carryOut(ctx context.Context, e env) error {
	file := t.file()
	document, _, err := t.newNode(file, e.ignored)
	if err != nil {
		return err
	}
	asked := asJoin(document)
	asked.Discovery = t.Discovery
	if t.Host.ControlPlane() {
		asked.ControlPlane = &config.JoinControlPlane{LocalAPIEndpoint: *document.Endpoint, CertificateKey: t.CertificateKey}
	} else if file.Join != nil {
		asked.CACertPath = file.Join.CACertPath
		e.SkipPhases = file.Join.SkipPhases
	}
	options := join.Options{Options: e.Options, FromFile: true, ProveServices: true, BalancerImage: t.Peers.BalancerImage}
	options.Inherited = t.Peers.Inherited.At(t.address())
	options.Backends, _ = render.ParseBackends(strings.Join(t.Peers.Backends, ",")) // without any, join finds one itself
	// The other documents come from the cluster.
	_, err = join.Run(ctx, &config.File{Name: file.Name, Join: asked}, options)
	return err
}

// Reset takes the host out of etcd, and deletes its keys and its data.
type Reset struct {
	Config
	// MustLeaveEtcd is for a member that works. The host then refuses if another has failed since the engine looked.
	MustLeaveEtcd bool
	Leaving       reset.Leaving
}

// Effects implements Change.
func (Reset) Effects() Effects {
	return Effects{Command: condition.Reset, RemovesMember: true, DeletesData: true, StopsAPIServer: true, DisturbsPods: true, EndsNode: true}
}

func (t Reset) carryOut(ctx context.Context, e env) error {
	file := t.file()
	file.Reset = cmp.Or(file.Reset, &config.ResetConfiguration{})
	file.Reset.Force = true
	e.SkipPhases = file.Reset.SkipPhases
	options := reset.Options{Options: e.Options, Kubeconfig: host.Layout().Kubeconfig(layout.AdminConf), MustLeaveEtcd: t.MustLeaveEtcd}
	options.Leaving = &t.Leaving
	return reset.Run(ctx, file, options)
}
