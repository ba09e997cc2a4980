package cli

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/pki"
)

// How long list and delete wait for an API server that is restarting.
const tokenPatience = 10 * time.Second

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
				token, err := node.NewToken()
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
	spec, err := a.tokensToCreate(f)
	if err != nil {
		return err
	}
	kubeconfig, err := kube.LoadKubeconfig(f.path(cmd))
	if err != nil {
		return err
	}
	result := spec.Tokens[0].Token
	if f.printJoinCommand {
		join, err := node.NewJoinCommand(a.name, kubeconfig, result)
		if err != nil {
			return err
		}
		join.CertificateKey = f.certificateKey
		result = join.String()
	}
	client, err := kube.FromKubeconfig(kubeconfig)
	if err != nil {
		return err
	}
	a.warnOfExpiry()
	for _, token := range spec.Tokens {
		secret := node.TokenSecret(token, time.Now())
		if f.dryRun {
			a.ui.Notef("[dry-run] would create secrets/%s in %s", secret.Name, secret.Namespace)
		} else if err := a.storeToken(cmd.Context(), client, secret, spec.Timeouts.KubernetesAPICall.Duration); err != nil {
			return err
		}
	}
	a.ui.Printf("%s\n", result)
	return nil
}

// tokensToCreate gives a Spec of which only the tokens and timeouts count: the rest of a config
// file is about another machine, and need not suit this one.
func (a *app) tokensToCreate(f *tokenCreation) (*config.Spec, error) {
	file, err := a.loadConfig(f.config)
	if err != nil {
		return nil, err
	}
	wanted := config.InitConfiguration{BootstrapTokens: []config.BootstrapToken{f.token}}
	if file.Init != nil {
		wanted.Timeouts = file.Init.Timeouts
		if len(file.Init.BootstrapTokens) > 0 {
			if f.token.Token != "" {
				a.ui.Findings(finding.Warnf("", "the tokens in %s are created, and the one on the command line is not", f.config))
			}
			wanted.BootstrapTokens = file.Init.BootstrapTokens
		}
	}
	file.Init, file.Cluster, file.Kubelet, file.KubeProxy, file.Settings = &wanted, nil, nil, nil, nil
	spec, findings := file.InitSpec(config.Facts{Program: a.name, Offline: true})
	if err := findings.Err(); err != nil {
		return nil, err
	}
	for n := range spec.Tokens {
		if spec.Tokens[n].Token == "" {
			if spec.Tokens[n].Token, err = node.NewToken(); err != nil {
				return nil, err
			}
		}
	}
	return spec, nil
}

func (a *app) storeToken(ctx context.Context, client *kube.Client, secret *corev1.Secret, timeout time.Duration) error {
	retried := false
	err := a.callAPI(ctx, client, timeout, func(ctx context.Context) error {
		_, err := kube.Create(ctx, client, kube.Secrets.System(), secret)
		if apierrors.IsAlreadyExists(err) && retried { // the try before may have arrived after all
			if stored, getErr := kube.Get[corev1.Secret](ctx, client, kube.Secrets.System().Named(secret.Name)); getErr == nil &&
				maps.EqualFunc(stored.Data, secret.Data, bytes.Equal) {
				return nil
			}
		}
		retried = true
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return finding.Errorf("", "a token with this ID already exists").Quoting(err.Error()).
			Next("remove it with `%s token delete`, or choose another", a.name)
	}
	return a.explainAPI(client, "create the token", err)
}

// callAPI retries a call through a restart of the API server, and says so when it has to wait.
func (a *app) callAPI(ctx context.Context, client *kube.Client, timeout time.Duration, call func(context.Context) error) error {
	start, said := time.Now(), false
	return kube.Retry(ctx, timeout, func(ctx context.Context) error {
		err := call(ctx)
		if err != nil && !said && time.Since(start) > 3*time.Second && ctx.Err() == nil {
			a.ui.Findings(finding.Warnf("", "still trying to reach %s, for up to %s", client.Server(), timeout).Quoting(err.Error()))
			said = true
		}
		return err
	})
}

func (a *app) explainAPI(client *kube.Client, action string, err error) error {
	if err == nil {
		return nil
	}
	return finding.Errorf("", "cannot %s at %s", action, client.Server()).Quoting(err.Error()).
		Next("check that the kubeconfig is an administrator's for this cluster; `%s doctor` on a control plane shows why its API is down", a.name)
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
			client, err := kube.FromFile(f.path(cmd))
			if err != nil {
				return err
			}
			a.warnOfExpiry()
			// A token that is already gone must not leave those after it alive.
			var unknown finding.List
			for _, id := range ids {
				if f.dryRun {
					a.ui.Printf("[dry-run] would delete the token %q\n", id)
					continue
				}
				err := a.callAPI(cmd.Context(), client, tokenPatience, func(ctx context.Context) error { return client.Delete(ctx, node.TokenPath(id)) })
				switch {
				case apierrors.IsNotFound(err):
					unknown = append(unknown, finding.Errorf("", "the cluster has no token %q", id).Quoting(err.Error()).Next("see `%s token list`", a.name))
				case err != nil:
					return a.explainAPI(client, fmt.Sprintf("delete the token %q", id), err)
				default:
					a.ui.Printf("bootstrap token %q deleted\n", id)
				}
			}
			return unknown.Err()
		},
	}
}
