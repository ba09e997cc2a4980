package cli

import (
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/tokens"
	"slipway/internal/op/token"
	"slipway/internal/pki"
)

// tokenFlags are shared by the subcommands of token, and may come before them.
type tokenFlags struct {
	kubeconfig string
	dryRun     bool
}

// path is the flag's value, else the first that exists of $KUBECONFIG, ~/.kube/config and admin.conf.
func (f *tokenFlags) path(cmd *cobra.Command) string {
	if cmd.Flags().Changed("kubeconfig") && f.kubeconfig != "" {
		return f.kubeconfig
	}
	for _, path := range clientcmd.NewDefaultClientConfigLoadingRules().Precedence {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return host.Layout().Kubeconfig(layout.AdminConf)
}

func (a *app) tokenCommand() *cobra.Command {
	f := &tokenFlags{}
	cmd := group("token", "Manage the tokens with which nodes join",
		a.tokenCreateCommand(f), a.tokenDeleteCommand(f), a.tokenListCommand(f), &cobra.Command{
			Use: "generate", Short: "Print a random token, without storing it in a cluster", Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error {
				token, err := tokens.New()
				if err == nil {
					a.ui.Printf("%s\n", token)
				}
				return err
			},
		})
	cmd.PersistentFlags().StringVar(&f.kubeconfig, "kubeconfig", host.Layout().Kubeconfig(layout.AdminConf),
		"The kubeconfig with which to reach the cluster; without the flag, $KUBECONFIG or ~/.kube/config comes first if it exists")
	cmd.PersistentFlags().BoolVar(&f.dryRun, "dry-run", false, "Say what would change, and change nothing")
	return cmd
}

type tokenCreation struct {
	*tokenFlags
	config, certificateKey string
	printJoinCommand       bool
	token                  config.BootstrapToken
	ttl                    time.Duration
}

func (a *app) tokenCreateCommand(shared *tokenFlags) *cobra.Command {
	f := &tokenCreation{tokenFlags: shared}
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.StringVar(&f.token.Description, "description", "", "A note on what the token is for")
	settings.StringSliceVar(&f.token.Groups, "groups", []string{config.DefaultTokenGroup}, "The groups of whoever holds the token; each starts with system:bootstrappers:")
	settings.StringSliceVar(&f.token.Usages, "usages", []string{"signing", "authentication"}, "What the token may do: signing (proves the cluster to a node), authentication (the node to the cluster)")
	settings.DurationVar(&f.ttl, "ttl", config.DefaultTokenTTL, "How long the token lasts; 0 is for ever")
	cmd := &cobra.Command{
		Use:   "create [token]",
		Short: "Store a token in the cluster and print it",
		Long:  "Store a token in the cluster and print it. Without an argument the token is random.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseMixed(cmd, settings); err != nil {
				return err
			}
			if len(args) > 0 {
				f.token.Token = args[0]
			}
			if !cmd.Flags().Changed("groups") { // the default is only for a token that authenticates
				f.token.Groups = nil
			}
			f.token.TTL = &metav1.Duration{Duration: f.ttl}
			return a.createTokens(cmd, f)
		},
	}
	cmd.Flags().AddFlagSet(settings)
	cmd.Flags().StringVar(&f.config, "config", "", "Create the bootstrapTokens of this config file")
	cmd.Flags().BoolVar(&f.printJoinCommand, "print-join-command", false, "Print the command that joins a node, in place of the token alone")
	cmd.Flags().StringVar(&f.certificateKey, "certificate-key", "", "Print a control plane's join command, with this key from 'init phase upload-certs --upload-certs'")
	return cmd
}

func (a *app) createTokens(cmd *cobra.Command, f *tokenCreation) error {
	if f.certificateKey != "" {
		if !f.printJoinCommand {
			return finding.Errorf("", "--certificate-key is only for the join command").Next("add --print-join-command")
		}
		if _, err := pki.NewCipher(f.certificateKey); err != nil {
			return finding.Errorf("", "%v", err).Next("use the key that `%s init phase upload-certs --upload-certs` prints", a.name)
		}
	}
	file, err := a.loadConfigFor(f.config, "bootstrapTokens", "timeouts")
	if err != nil {
		return err
	}
	if file.Init != nil && len(file.Init.BootstrapTokens) > 0 && f.token.Token != "" {
		a.ui.Findings(finding.Warnf("", "the tokens in %s are created, and the one on the command line is not", f.config))
	}
	spec, err := token.Resolve(a.name, file, f.token)
	if err != nil {
		return err
	}
	kubeconfig, err := kube.LoadKubeconfig(f.path(cmd))
	if err != nil {
		return err
	}
	result := spec.Tokens[0].Token
	if f.printJoinCommand {
		join, err := tokens.NewJoinCommand(a.name, kubeconfig, result)
		if err != nil {
			return err
		}
		// No other host reaches this one at a loopback address. Callers of kubeadm get what they have always got.
		own, _ := node.Endpoint(host.Layout()) // the command may run anywhere
		if own != nil && config.LoopbackAddress(join.Endpoint).Port() == uint16(own.BindPort) && a.name != "kubeadm" {
			join.Endpoint = strings.TrimPrefix(own.URL(), "https://")
		}
		join.CertificateKey = f.certificateKey
		result = join.String()
	}
	cluster, err := a.tokensOf(cmd, f.tokenFlags)
	if err != nil {
		return err
	}
	for _, wanted := range spec.Tokens {
		secret := tokens.Secret(wanted, time.Now())
		if f.dryRun {
			a.ui.Notef("[dry-run] would create secrets/%s in %s", secret.Name, secret.Namespace)
		} else if err := cluster.Create(cmd.Context(), secret, spec.APITimeout()); err != nil {
			return err
		}
	}
	a.ui.Printf("%s\n", result)
	return nil
}

func (a *app) tokenDeleteCommand(f *tokenFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "delete [token-value] ...",
		Short: "Remove tokens from the cluster",
		Long:  "Remove tokens from the cluster. Name each in full, or by its ID: the six characters before the dot.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ids := make([]string, len(args))
			for n, arg := range args {
				if !bootstraputil.IsValidBootstrapToken(arg) && !bootstraputil.IsValidBootstrapTokenID(arg) {
					return finding.Errorf("", "argument %d is neither a token nor a token's ID", n+1).Next("see `%s token list`", a.name)
				}
				ids[n], _, _ = strings.Cut(arg, ".")
			}
			cluster, err := a.tokensOf(cmd, f)
			if err != nil {
				return err
			}
			if !f.dryRun {
				return cluster.Delete(cmd.Context(), ids, func(id string) { a.ui.Printf("bootstrap token %q deleted\n", id) })
			}
			for _, id := range ids {
				a.ui.Printf("[dry-run] would delete the token %q\n", id)
			}
			return nil
		},
	}
}

func (a *app) tokensOf(cmd *cobra.Command, f *tokenFlags) (token.Cluster, error) {
	client, err := kube.FromFile(f.path(cmd))
	if err == nil {
		a.warnOfExpiry()
	}
	return token.Cluster{Program: a.name, Client: client, Warn: a.ui.Findings}, err
}
