package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
)

type tokenOutput struct {
	metav1.TypeMeta `json:",inline"`
	config.BootstrapToken
}

func (a *app) tokenListCommand(f *tokenFlags) *cobra.Command {
	var format *outputFormat
	cmd := &cobra.Command{
		Use: "list", Short: "List the cluster's tokens", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := kube.FromFile(f.path(cmd))
			if err != nil {
				return err
			}
			a.warnOfExpiry()
			var secrets []corev1.Secret
			err = a.callAPI(cmd.Context(), client, tokenPatience, func(ctx context.Context) error {
				secrets, err = kube.List[corev1.Secret](ctx, client, kube.Secrets.System().Where("type="+string(bootstrapapi.SecretTypeBootstrapToken)))
				return err
			})
			if err != nil {
				return a.explainAPI(client, "list the tokens", err)
			}
			var tokens []tokenOutput
			for _, secret := range secrets {
				token, err := node.TokenFrom(&secret)
				if err != nil {
					a.ui.Findings(finding.Warnf("", "%v", err).Next("remove it with kubectl"))
					continue
				}
				tokens = append(tokens, tokenOutput{metav1.TypeMeta{Kind: "BootstrapToken", APIVersion: outputAPIVersion}, token})
			}
			if format.text() {
				a.ui.Printf("%s", tokenTable(tokens, time.Now()))
				return nil
			}
			for _, token := range tokens {
				if err := a.printObject(format, token); err != nil {
					return err
				}
			}
			return nil
		},
	}
	format = addOutputFlags(cmd)
	return cmd
}

// tokenTable is empty when there are no tokens: scripts count its lines.
func tokenTable(tokens []tokenOutput, now time.Time) string {
	if len(tokens) == 0 {
		return ""
	}
	rows := []string{"TOKEN\tTTL\tEXPIRES\tUSAGES\tDESCRIPTION\tEXTRA GROUPS"}
	cell := func(text string) string { return cmp.Or(strings.Join(strings.Fields(text), " "), "<none>") }
	for _, token := range tokens {
		ttl, expires := "<forever>", "<never>"
		if token.Expires != nil {
			ttl, expires = duration.ShortHumanDuration(token.Expires.Sub(now)), token.Expires.UTC().Format(time.RFC3339)
		}
		rows = append(rows, strings.Join([]string{
			token.Token, ttl, expires, cell(strings.Join(token.Usages, ",")), cell(token.Description), cell(strings.Join(token.Groups, ",")),
		}, "\t"))
	}
	return alignColumns(rows)
}
