package cli

import (
	"cmp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/op/join"
)

func joinPhases() phases {
	const (
		discovery = "discovery-file discovery-token discovery-token-ca-cert-hash discovery-token-unsafe-skip-ca-verification tls-bootstrap-token token"
		member    = "apiserver-advertise-address control-plane node-name"
	)
	return phases{
		{path: "preflight", summary: "Check the host, find the cluster, and pull images", flags: discovery + " " + member + " apiserver-bind-port certificate-key cri-socket ignore-preflight-errors"},
		{path: "control-plane-prepare", summary: "Prepare a control plane's files"},
		{path: "control-plane-prepare/download-certs", summary: "Fetch the shared keys that --upload-certs stored", flags: discovery + " certificate-key control-plane"},
		{path: "control-plane-prepare/certs", summary: "Make this node's certificates", flags: discovery + " " + member},
		{path: "control-plane-prepare/kubeconfig", summary: "Make this node's kubeconfig files", flags: discovery + " certificate-key control-plane"},
		{path: "control-plane-prepare/control-plane", summary: "Write the static pods", flags: "apiserver-advertise-address apiserver-bind-port control-plane patches"},
		{path: "check-etcd", summary: "Check that etcd can take another member", flags: member, hidden: true},
		{path: "kubelet-start", summary: "Write the kubelet's config, flags and token, and restart it", flags: discovery + " cri-socket node-name patches no-cluster-kubelet-args"},
		{path: "etcd-join", summary: "Add this control plane to etcd, first as a learner", flags: member + " patches"},
		{path: "kubelet-wait-bootstrap", summary: "Wait until the kubelet has its certificate and its Node", flags: member + " cri-socket"},
		{path: "control-plane-join", summary: "Finish a control plane's join"},
		{path: "control-plane-join/etcd", summary: "The name of etcd-join before Kubernetes 1.33", flags: member + " patches"},
		{path: "control-plane-join/mark-control-plane", summary: "Label and taint this node", flags: "control-plane node-name"},
		{path: "wait-control-plane", summary: "Wait until every component on this node is healthy", flags: member + " ignore-preflight-errors"},
	}
}

type joinFlags struct {
	runFlags
	node         nodeFlags
	controlPlane controlPlaneFlags
	// settings are the flags that stand in for a config file.
	settings                          *pflag.FlagSet
	byToken                           config.BootstrapTokenDiscovery
	discoveryFile, token, tlsToken    string
	asControlPlane, noClusterKubeArgs bool
}

func (f *joinFlags) declare() *pflag.FlagSet {
	f.settings = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.controlPlane.declare(f.settings)
	f.settings.BoolVar(&f.asControlPlane, "control-plane", false, "Join as another control plane")
	f.settings.StringVar(&f.discoveryFile, "discovery-file", "", "Take the cluster's address and CA from this kubeconfig, a path or an HTTPS URL")
	f.settings.StringVar(&f.byToken.Token, "discovery-token", "", "The token that proves the cluster's address and CA")
	f.settings.StringSliceVar(&f.byToken.CACertHashes, "discovery-token-ca-cert-hash", nil, "Trust only a CA whose public key has this hash, as sha256:HEX")
	f.settings.BoolVar(&f.byToken.UnsafeSkipCAVerification, "discovery-token-unsafe-skip-ca-verification", false, "Join without a CA hash, trusting whoever knows the token")
	f.settings.StringVar(&f.tlsToken, "tls-bootstrap-token", "", "The token with which the kubelet asks for its certificate")
	f.settings.StringVar(&f.token, "token", "", "The default of --discovery-token and --tls-bootstrap-token")

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(f.settings)
	f.runFlags.declare(flags)
	f.node.declare(flags)
	flags.BoolVar(&f.noClusterKubeArgs, "no-cluster-kubelet-args", false, "Do not give this kubelet the flags that the cluster has for all nodes")
	return flags
}

func (a *app) joinCommand() *cobra.Command {
	var f joinFlags
	return phased{
		phases: joinPhases(), flags: f.declare(), everywhere: "config dry-run",
		run: func(cmd *cobra.Command, phase string, args []string) error { return a.runJoin(cmd, &f, phase, args) },
	}.attach(&cobra.Command{
		Use:   "join [api-server-endpoint]",
		Short: "Add this host to a cluster",
		Long: "Add this host to a cluster, as a worker or as another control plane.\n" +
			"`" + a.name + " token create --print-join-command` on a control plane prints the whole command.\n" +
			"If it fails or is interrupted, run it again: no reset is needed.",
		Args: cobra.MaximumNArgs(1),
	})
}

func (a *app) runJoin(cmd *cobra.Command, f *joinFlags, phase string, args []string) error {
	if err := cmp.Or(a.useOutput(f.node.output), refuseMixed(cmd, f.settings)); err != nil {
		return err
	}
	file, err := a.joinFile(f, args)
	if err != nil {
		return err
	}
	if file.Join.ControlPlane != nil {
		if err := refuseWindowsControlPlane(); err != nil {
			return err
		}
	}
	options, err := a.options(cmd, &f.runFlags, joinPhases(), phase, file.Join.DryRun, file.Join.SkipPhases)
	if err != nil {
		return err
	}
	defer a.printTimings(&f.runFlags)
	result, err := join.Run(cmd.Context(), file, join.Options{Options: options, FromFile: f.config != "", NoClusterKubeletArgs: f.noClusterKubeArgs})
	switch {
	case err != nil || phase != "":
		return err
	case options.DryRun:
		return a.finishDryRun(result)
	case a.ui.JSON:
		return a.ui.Result(result)
	case result.AlreadyDone:
		a.ui.Printf("\nThis node had already joined the cluster as %s. Nothing was changed.\n", result.NodeName)
	default:
		a.ui.Printf("\nThis node has joined the cluster as %s. `kubectl get nodes` on a control plane shows it.\n", result.NodeName)
	}
	return nil
}

// joinFile gives the config file, or the one that the flags amount to.
func (a *app) joinFile(f *joinFlags, args []string) (*config.File, error) {
	file, read := a.readConfig(f.config)
	switch {
	case f.config == "":
		file.Join = a.joinFromFlags(f, args)
	case file.Join == nil:
		return nil, cmp.Or(read.Err(), file.Require(config.JoinKind))
	case len(args) > 0:
		a.ui.Findings(finding.Warnf(config.Invalid, "the endpoint %s is not used: %s says where the cluster is", args[0], f.config))
	}
	f.node.override(&file.Join.NodeRegistration, f.ignored)
	return file, a.judge(a.tolerate(read, file.Join.NodeRegistration.IgnorePreflightErrors))
}

func (a *app) joinFromFlags(f *joinFlags, args []string) *config.JoinConfiguration {
	join := &config.JoinConfiguration{Patches: patchesIn(f.controlPlane.patches)}
	join.Discovery.TLSBootstrapToken = cmp.Or(f.tlsToken, f.token)
	if f.discoveryFile != "" {
		join.Discovery.File = &config.FileDiscovery{KubeConfigPath: f.discoveryFile}
	}
	if len(args) > 0 || f.byToken.Token != "" || f.token != "" && f.discoveryFile == "" {
		byToken := f.byToken
		byToken.Token = cmp.Or(byToken.Token, f.token)
		if len(args) > 0 {
			byToken.APIServerEndpoint = args[0]
		}
		join.Discovery.BootstrapToken = &byToken
	}
	if f.asControlPlane {
		join.ControlPlane = &config.JoinControlPlane{LocalAPIEndpoint: f.controlPlane.endpoint, CertificateKey: f.controlPlane.certificateKey}
		return join
	}
	for _, name := range []string{"apiserver-advertise-address", "apiserver-bind-port", "certificate-key"} {
		if f.settings.Changed(name) {
			a.ui.Findings(finding.Warnf(config.Invalid, "--%s is for control planes, and this node joins as a worker", name).Next("add --control-plane, or drop the flag"))
		}
	}
	return join
}
