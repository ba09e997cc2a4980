package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/config"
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
			cluster, err := a.tokensOf(cmd, f)
			if err != nil {
				return err
			}
			tokens, err := cluster.List(cmd.Context())
			if err != nil {
				return err
			}
			if format.text() {
				a.ui.Printf("%s", tokenTable(tokens, time.Now()))
				return nil
			}
			for _, token := range tokens {
				if err := a.printObject(format, tokenOutput{metav1.TypeMeta{Kind: "BootstrapToken", APIVersion: outputAPIVersion}, token}); err != nil {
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
func tokenTable(tokens []config.BootstrapToken, now time.Time) string {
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
