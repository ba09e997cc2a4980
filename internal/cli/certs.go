package cli

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
)

func (a *app) certsCommand() *cobra.Command {
	cmd := group("certs", "Inspect and renew this node's certificates",
		a.checkExpirationCommand(), a.renewCommand(), a.autoRenewCommand(), a.generateCSRCommand(), &cobra.Command{
			Use: "certificate-key", Short: "Print a random value for --certificate-key", Args: cobra.NoArgs,
			Run: func(*cobra.Command, []string) { a.ui.Printf("%s\n", pki.NewCertificateKey()) },
		})
	cmd.Aliases = []string{"certificates"}
	return cmd
}

// warnOfExpiry is for commands that work on a node which is already in a cluster. It reads only files.
func (a *app) warnOfExpiry() {
	a.ui.Findings(creds.NewInventory(nil, "").ExpiryWarnings(a.name, time.Now())...)
}

// inventoryFlags say where a node's certificates and their settings are.
type inventoryFlags struct {
	certDir, config, kubeconfig string
	target                      fleetFlags
}

func (f *inventoryFlags) declare(flags *pflag.FlagSet) {
	l := host.Layout()
	flags.StringVar(&f.certDir, "cert-dir", l.PKIDir(), "The folder of the certificates, if not the one that the cluster uses")
	flags.StringVar(&f.config, "config", "", "Take the ClusterConfiguration from this file, not from the cluster")
	flags.StringVar(&f.kubeconfig, "kubeconfig", l.Kubeconfig(layout.AdminConf), "The kubeconfig with which to read the cluster's configuration")
	f.target.declare(flags, onAllControlPlanes)
}

// inventory goes on without the cluster's configuration when that cannot be read.
// paths has only those that were given, since a fleet's host has defaults of its own.
func (f *inventoryFlags) paths(cmd *cobra.Command) creds.Paths {
	paths := creds.Paths{Config: f.config}
	if cmd.Flags().Changed("cert-dir") {
		paths.CertDir = f.certDir
	}
	if cmd.Flags().Changed("kubeconfig") {
		paths.Kubeconfig = f.kubeconfig
	}
	return paths
}

func (a *app) inventory(cmd *cobra.Command, f *inventoryFlags) (creds.Inventory, error) {
	var file *config.File
	if f.config != "" {
		var err error
		if file, err = a.loadConfigFor(f.config, creds.ConfigFields()...); err != nil {
			return creds.Inventory{}, err
		}
	}
	return f.paths(cmd).Inventory(cmd.Context(), file, a.ui.Notef)
}

func (a *app) generateCSRCommand() *cobra.Command {
	var configPath, certDir, kubeconfigDir string
	cmd := &cobra.Command{
		Use:   "generate-csr",
		Short: "Make keys and signing requests, for a CA whose key is kept elsewhere",
		Long: "Make a key and a signing request (.csr) for each certificate and kubeconfig of a control plane.\n" +
			"Put each signed certificate beside its key as .crt; give each kubeconfig its certificate and the CA's.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec, err := a.controlPlaneSpec(cmd.Context(), configPath, certDir)
			if err != nil {
				return err
			}
			return creds.GenerateRequests(cmd.Context(), spec, cmp.Or(kubeconfigDir, spec.Layout.KubernetesDir()), a.reporter(false))
		},
	}
	cmd.Flags().StringVar(&configPath, "config", "", "Take names and addresses from this config file")
	cmd.Flags().StringVar(&certDir, "cert-dir", "", "The folder for the certificates' keys and requests")
	cmd.Flags().StringVar(&kubeconfigDir, "kubeconfig-dir", host.Layout().KubernetesDir(), "The folder for the kubeconfigs and their requests")
	return cmd
}

// controlPlaneSpec resolves a config file, or the defaults, for a command that only signs or requests certificates.
func (a *app) controlPlaneSpec(ctx context.Context, configPath, certDir string) (*config.Spec, error) {
	file, err := a.loadConfigFor(configPath, creds.ConfigFields()...)
	if err == nil {
		err = file.Require(config.InitKind, config.ClusterKind)
	}
	if err != nil {
		return nil, err
	}
	if certDir != "" {
		file.Cluster = cmp.Or(file.Cluster, &config.ClusterConfiguration{})
		if file.Cluster.CertificatesDir, err = filepath.Abs(certDir); err != nil {
			return nil, finding.Errorf("", "cannot use --cert-dir %s", certDir).Quoting(err.Error())
		}
	}
	spec, findings := node.InitSpec(ctx, file, node.Need{Program: a.name})
	if spec != nil {
		findings = config.Beyond(findings, creds.ConfigFields())
	}
	return spec, a.judge(findings)
}
