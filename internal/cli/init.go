package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/initialize"
	"slipway/internal/plan"
)

func initPhases() phases {
	const (
		certs      = "cert-dir kubernetes-version"
		endpoint   = " apiserver-advertise-address apiserver-bind-port control-plane-endpoint"
		kubeconfig = certs + endpoint + " kubeconfig-dir"
		pod        = certs + " image-repository patches"
		addon      = "kubeconfig kubernetes-version image-repository print-manifest"
	)
	return phases{
		{path: "preflight", summary: "Check the config and the host, and pull images", flags: "cri-socket ignore-preflight-errors image-repository"},
		{path: "certs", summary: "Make the keys and certificates"},
		{path: "certs/ca", summary: "The cluster's CA", flags: certs},
		{path: "certs/apiserver", summary: "What the API server serves", flags: certs + " apiserver-advertise-address apiserver-cert-extra-sans control-plane-endpoint service-cidr service-dns-domain"},
		{path: "certs/apiserver-kubelet-client", summary: "The API server as a client of kubelets", flags: certs},
		{path: "certs/front-proxy-ca", summary: "The CA of the API aggregator", flags: certs},
		{path: "certs/front-proxy-client", summary: "The API aggregator as a client", flags: certs},
		{path: "certs/etcd-ca", summary: "etcd's CA", flags: certs},
		{path: "certs/etcd-server", summary: "What etcd serves to clients", flags: certs},
		{path: "certs/etcd-peer", summary: "What etcd's members show each other", flags: certs},
		{path: "certs/etcd-healthcheck-client", summary: "A client for checks of etcd", flags: certs},
		{path: "certs/apiserver-etcd-client", summary: "The API server as a client of etcd", flags: certs},
		{path: "certs/sa", summary: "The key pair that signs service-account tokens", flags: certs},
		{path: "kubeconfig", summary: "Make the kubeconfig files"},
		{path: "kubeconfig/admin", summary: "For administrators", flags: kubeconfig},
		{path: "kubeconfig/super-admin", summary: "For emergencies: it bypasses authorization", flags: kubeconfig},
		{path: "kubeconfig/kubelet", summary: "For this node's kubelet", flags: kubeconfig + " node-name"},
		{path: "kubeconfig/controller-manager", summary: "For the controller manager", flags: kubeconfig},
		{path: "kubeconfig/scheduler", summary: "For the scheduler", flags: kubeconfig},
		{path: "etcd", summary: "Write etcd's static pod"},
		{path: "etcd/local", summary: "An etcd of one member, on this node", flags: "cert-dir image-repository patches"},
		{path: "control-plane", summary: "Write the control plane's static pods"},
		{path: "control-plane/apiserver", summary: "kube-apiserver", flags: pod + endpoint + " feature-gates service-cidr"},
		{path: "control-plane/controller-manager", summary: "kube-controller-manager", flags: pod + " pod-network-cidr"},
		{path: "control-plane/scheduler", summary: "kube-scheduler", flags: pod},
		{path: "kubelet-start", summary: "Write the kubelet's config and flags, and restart it", flags: "cri-socket image-repository node-name patches"},
		{path: "wait-control-plane", summary: "Wait until every component is healthy", flags: "ignore-preflight-errors"},
		{path: "upload-config", summary: "Store the configuration in the cluster", alias: "uploadconfig"},
		{path: "upload-config/kubeadm", summary: "The ClusterConfiguration", flags: "cri-socket kubeconfig"},
		{path: "upload-config/kubelet", summary: "The kubelet config that all nodes share", flags: "cri-socket kubeconfig"},
		{path: "upload-certs", summary: "Store the shared keys, encrypted, for other control planes", flags: "certificate-key kubeconfig skip-certificate-key-print upload-certs"},
		{path: "mark-control-plane", summary: "Label and taint this node", flags: "node-name"},
		{path: "bootstrap-token", summary: "Create the tokens and rights with which nodes join", flags: "kubeconfig skip-token-print", alias: "bootstraptoken"},
		{path: "kubelet-finalize", summary: "Finish the kubelet's set-up"},
		{path: "kubelet-finalize/enable-client-cert-rotation", summary: "Move it to the certificate that it renews itself", flags: "cert-dir", alias: "experimental-cert-rotation"},
		{path: "addon", summary: "Install the addons"},
		{path: "addon/coredns", summary: "The cluster's DNS", flags: addon + " feature-gates service-cidr service-dns-domain"},
		{path: "addon/kube-proxy", summary: "Services on every node", flags: addon + endpoint + " pod-network-cidr"},
		{path: "show-join-command", summary: "Print how other nodes join", flags: "skip-token-print skip-certificate-key-print"},
	}
}

type initFlags struct {
	runFlags
	node         nodeFlags
	controlPlane controlPlaneFlags
	// settings are the flags that stand in for a config file.
	settings *pflag.FlagSet
	cluster  config.ClusterConfiguration
	gates    string
	network  string
	token    string
	tokenTTL time.Duration

	kubeconfig, kubeconfigDir                      string
	uploadCerts, hideToken, hideKey, printManifest bool
}

func (f *initFlags) declare() *pflag.FlagSet {
	l := host.Layout()
	f.settings = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.controlPlane.declare(f.settings)
	f.settings.StringSliceVar(&f.cluster.APIServer.CertSANs, "apiserver-cert-extra-sans", nil, "More names and addresses for the API server's certificate")
	f.settings.StringVar(&f.cluster.CertificatesDir, "cert-dir", l.PKIDir(), "The folder of the keys and certificates")
	f.settings.StringVar(&f.cluster.ControlPlaneEndpoint, "control-plane-endpoint", "", "A HOST[:PORT] that leads to every control plane; needed to have more than one")
	f.settings.StringVar(&f.gates, "feature-gates", "", "kubeadm's own feature gates, as NAME=true,NAME=false")
	f.settings.StringVar(&f.cluster.ImageRepository, "image-repository", config.DefaultImageRepository, "The registry of the control plane's images")
	f.settings.StringVar(&f.cluster.KubernetesVersion, "kubernetes-version", "", "A version, or a label such as stable-1 to look up; by default the installed kubelet's")
	f.settings.StringVar(&f.network, "pod-network", "", "Install a pod network, and wait until DNS answers: flannel, or by default none")
	f.settings.StringVar(&f.cluster.Networking.PodSubnet, "pod-network-cidr", "", "The range from which each node gets its pods' addresses")
	f.settings.StringVar(&f.cluster.Networking.ServiceSubnet, "service-cidr", config.DefaultServiceSubnet, "The range of Services' addresses")
	f.settings.StringVar(&f.cluster.Networking.DNSDomain, "service-dns-domain", config.DefaultDNSDomain, "The domain of Services' names")
	f.settings.StringVar(&f.token, "token", "", "The bootstrap token to create, in the form [a-z0-9]{6}.[a-z0-9]{16}; by default a random one")
	f.settings.DurationVar(&f.tokenTTL, "token-ttl", config.DefaultTokenTTL, "How long the token lasts; 0 is for ever")

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(f.settings)
	f.runFlags.declare(flags)
	f.node.declare(flags)
	flags.BoolVar(&f.uploadCerts, "upload-certs", false, "Store the shared keys in the cluster for two hours, encrypted, so that other control planes can join")
	flags.BoolVar(&f.hideToken, "skip-token-print", false, "Keep the token out of the output")
	flags.BoolVar(&f.hideKey, "skip-certificate-key-print", false, "Keep the certificate key out of the output")
	flags.StringVar(&f.kubeconfig, "kubeconfig", l.Kubeconfig(layout.AdminConf), "The kubeconfig with which to reach the cluster")
	flags.StringVar(&f.kubeconfigDir, "kubeconfig-dir", l.KubernetesDir(), "The folder to write the kubeconfig into")
	flags.BoolVar(&f.printManifest, "print-manifest", false, "Print the addon's objects, and install nothing")
	return flags
}

func (a *app) initCommand() *cobra.Command {
	var f initFlags
	return phased{
		phases: initPhases(), flags: f.declare(), everywhere: "config dry-run",
		phaseOnly: []string{"kubeconfig", "kubeconfig-dir", "print-manifest"},
		run:       func(cmd *cobra.Command, phase string, _ []string) error { return a.runInit(cmd, &f, phase) },
	}.attach(&cobra.Command{
		Use:   "init",
		Short: "Make this host the first control plane of a new cluster",
		Long: "Make this host the first control plane of a new cluster.\n" +
			"If it fails or is interrupted, run it again, with a corrected config if need be: no reset is needed.",
		Args: cobra.NoArgs,
	})
}

func (a *app) runInit(cmd *cobra.Command, f *initFlags, phase string) error {
	if err := cmp.Or(a.useOutput(f.node.output), refuseWindowsControlPlane(), refuseMixed(cmd, f.settings)); err != nil {
		return err
	}
	file, read, err := a.initFile(f)
	if err != nil {
		return err
	}
	options, err := a.options(cmd, &f.runFlags, initPhases(), phase, file.Init.DryRun, file.Init.SkipPhases)
	if err != nil {
		return err
	}
	spec, err := a.initSpec(cmd.Context(), file, read, phase)
	if err != nil {
		return err
	}
	if f.printManifest {
		return a.printAddons(spec, phase)
	}
	initOptions := initialize.Options{Options: options, KubeconfigDir: f.kubeconfigDir, UploadCerts: f.uploadCerts}
	if f.kubeconfig != spec.Layout.Kubeconfig(layout.AdminConf) {
		initOptions.Kubeconfig = f.kubeconfig
	}
	defer a.printTimings(&f.runFlags)
	result, err := initialize.Run(cmd.Context(), spec, initOptions)
	if err != nil {
		return err
	}
	return a.printInitResult(spec, f, options, result)
}

// initSpec reports the mistakes of the file's reading together with all the others.
func (a *app) initSpec(ctx context.Context, file *config.File, read finding.List, phase string) (*config.Spec, error) {
	usesRuntime := phase == "" || slices.ContainsFunc([]string{"preflight", "kubelet-start", "wait-control-plane", "upload-config"},
		func(user string) bool { return plan.Under(phase, user) })
	spec, findings := node.InitSpec(ctx, file, node.Need{Program: a.name, Runtime: usesRuntime})
	if phase == "" {
		findings = node.NeedAddress(findings)
	}
	findings = append(a.tolerate(read, file.Init.NodeRegistration.IgnorePreflightErrors), findings...)
	if findings.Err() != nil && spec != nil {
		findings = append(findings, check.Config(spec)...)
	}
	return spec, a.judge(findings)
}

// initFile gives the config file with what its reading found, or the file that the flags amount to.
func (a *app) initFile(f *initFlags) (file *config.File, read finding.List, err error) {
	file, read = a.readConfig(f.config)
	switch {
	case f.config == "":
		if f.cluster.FeatureGates, err = parseGates(f.gates); err != nil {
			return nil, nil, err
		}
		if file.Cluster = &f.cluster; f.network != "" {
			file.Settings = &config.Settings{PodNetwork: config.PodNetwork(f.network)}
		}
		file.Init = &config.InitConfiguration{
			LocalAPIEndpoint: f.controlPlane.endpoint,
			CertificateKey:   f.controlPlane.certificateKey,
			Patches:          patchesIn(f.controlPlane.patches),
			BootstrapTokens: []config.BootstrapToken{{
				Token: f.token, TTL: &metav1.Duration{Duration: f.tokenTTL}, Description: "Made by " + a.name + " init, for the first nodes to join with.",
			}},
		}
	case file.Init == nil && file.Cluster == nil:
		return nil, nil, cmp.Or(read.Err(), file.Require(config.InitKind, config.ClusterKind))
	case file.Init == nil:
		file.Init = &config.InitConfiguration{}
	}
	f.node.override(&file.Init.NodeRegistration, f.ignored)
	return file, read, nil
}

func refuseWindowsControlPlane() error {
	if !host.Layout().Windows() {
		return nil
	}
	return finding.Errorf("", "control planes need Linux").Next("a Windows host can join a cluster as a worker")
}
