package cli

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/tokens"
	"slipway/internal/op/initialize"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// withheld stands for a secret that the operator asked not to see.
const withheld = "<value withheld>"

// initOutput is the result event of `init -o json`.
type initOutput struct {
	NodeName          string   `json:"nodeName"`
	KubernetesVersion string   `json:"kubernetesVersion"`
	Kubeconfig        string   `json:"kubeconfig"`
	AlreadyDone       bool     `json:"alreadyDone"`
	DryRun            bool     `json:"dryRun,omitempty"`
	Endpoint          string   `json:"endpoint,omitempty"`
	CACertHashes      []string `json:"caCertHashes,omitempty"`
	Token             string   `json:"token,omitempty"`
	CertificateKey    string   `json:"certificateKey,omitempty"`
	// The commands are there when there is a token to join with.
	JoinCommand             string `json:"joinCommand,omitempty"`
	ControlPlaneJoinCommand string `json:"controlPlaneJoinCommand,omitempty"`
}

func (a *app) printInitResult(spec *config.Spec, f *initFlags, options node.Options, result initialize.Result) error {
	out := initOutput{
		NodeName: spec.Node.Name, KubernetesVersion: spec.Release.Kubernetes(), Kubeconfig: spec.Layout.Kubeconfig(layout.AdminConf),
		AlreadyDone: result.AlreadyDone, DryRun: options.DryRun,
	}
	if options.DryRun {
		return a.finishDryRun(out)
	}
	if len(result.Tokens) > 0 && !f.hideToken {
		out.Token = result.Tokens[0]
	}
	if !f.hideKey {
		out.CertificateKey = result.CertificateKey
	}
	showJoin := options.Phase == "show-join-command" || options.Phase == "" && !slices.Contains(options.SkipPhases, "show-join-command")
	if showJoin {
		if err := a.addJoinCommands(&out, spec, result); err != nil {
			return err
		}
	}
	if a.ui.JSON {
		return a.ui.Result(out)
	}

	if out.Token != "" && !showJoin {
		a.ui.Progress("bootstrap-token", "Using token: "+out.Token)
	}
	// Callers take the line after this marker, which in a single phase is the last one, as the key.
	if out.CertificateKey != "" {
		a.ui.Progress("upload-certs", "Using certificate key:\n"+out.CertificateKey)
	}
	if showJoin {
		a.printNextSteps(out)
	}
	return nil
}

func (a *app) addJoinCommands(out *initOutput, spec *config.Spec, result initialize.Result) error {
	kubeconfig, err := kube.LoadKubeconfig(out.Kubeconfig)
	if err != nil {
		return err
	}
	command, err := tokens.NewJoinCommand(a.name, kubeconfig, cmp.Or(out.Token, withheld))
	out.Endpoint, out.CACertHashes = command.Endpoint, command.CAHashes
	if err != nil || len(result.Tokens) == 0 {
		return err
	}
	out.JoinCommand = command.String()
	if spec.Cluster.ControlPlaneEndpoint != "" {
		command.ControlPlane = true
		if result.CertificateKey != "" {
			command.CertificateKey = cmp.Or(out.CertificateKey, withheld)
		}
		out.ControlPlaneJoinCommand = command.String()
	}
	return nil
}

func (a *app) printNextSteps(out initOutput) {
	if out.AlreadyDone {
		a.ui.Printf("\nThis node was already set up with this config. Nothing was changed.\n")
	} else {
		a.ui.Printf("\nThe control plane has initialized successfully.\n")
	}
	a.ui.Printf("\nTo use the cluster:\n\n  export KUBECONFIG=%s\n\nNodes become Ready once a pod network is installed.\n", out.Kubeconfig)
	if out.ControlPlaneJoinCommand != "" {
		a.ui.Printf("\nTo add a control plane, run there as root")
		if out.CertificateKey == "" {
			a.ui.Printf(", with the --certificate-key that `%s init phase upload-certs --upload-certs` prints here", a.name)
		}
		a.ui.Printf(":\n\n  %s\n", out.ControlPlaneJoinCommand)
	}
	if out.JoinCommand == "" {
		a.ui.Printf("\nThere is no live token from init. To add a node, run here:\n\n  %s token create --print-join-command\n", a.name)
		return
	}
	a.ui.Printf("\nTo add a worker, run there as root, or in an elevated PowerShell:\n\n%s\n", out.JoinCommand)
}

// printAddons is --print-manifest.
func (a *app) printAddons(spec *config.Spec, phase string) error {
	for _, addon := range []struct {
		phase   string
		objects func(*config.Spec) ([]runtime.Object, error)
	}{{"addon/coredns", render.CoreDNS}, {"addon/kube-proxy", render.KubeProxy}} {
		if !plan.Under(addon.phase, phase) {
			continue
		}
		objects, err := addon.objects(spec)
		if err != nil {
			return err
		}
		for _, object := range objects {
			text, err := yaml.Marshal(object)
			if err != nil {
				return err
			}
			a.ui.Printf("---\n%s", text)
		}
	}
	return nil
}
