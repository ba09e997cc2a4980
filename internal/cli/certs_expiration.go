package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/config"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/status"
	"slipway/internal/node/creds"
)

type expirationOutput struct {
	metav1.TypeMeta `json:",inline"`
	creds.ExpiryReport
}

func expirationOf(report creds.ExpiryReport) expirationOutput {
	return expirationOutput{metav1.TypeMeta{Kind: "CertificateExpirationInfo", APIVersion: outputAPIVersion}, report}
}

func (a *app) checkExpirationCommand() *cobra.Command {
	var (
		f      inventoryFlags
		format *outputFormat
	)
	cmd := &cobra.Command{
		Use: "check-expiration", Short: "Show when each certificate expires", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.target.file != "" {
				return a.checkFleetExpiration(cmd, &f, format)
			}
			inventory, err := a.inventory(cmd, &f)
			if err != nil {
				return err
			}
			now := time.Now()
			report, err := inventory.Report(now)
			if err != nil {
				return err
			}
			if a.asKubeadm() {
				report.Kubelet = nil
			}
			output := expirationOf(report)
			if format.text() {
				a.ui.Printf("%s", output.tables())
			} else if err := a.printObject(format, output); err != nil {
				return err
			}
			a.ui.Findings(inventory.ExpiryWarnings(a.name, now)...)
			return nil
		},
	}
	f.declare(cmd.Flags())
	format = addOutputFlags(cmd)
	return cmd
}

type hostExpiration struct {
	Host string `json:"host"`
	expirationOutput
}

// checkFleetExpiration prints what it has learnt even if a host fails.
func (a *app) checkFleetExpiration(cmd *cobra.Command, f *inventoryFlags, format *outputFormat) error {
	ask := func(ctx context.Context, file *config.File, options engine.Options) ([]status.HostExpiries, error) {
		return status.Expiries(ctx, file, options, f.paths(cmd))
	}
	answers, err := onFleet(cmd.Context(), a, f.target, ask)
	var all struct {
		Hosts []hostExpiration `json:"hosts"`
	}
	var tables []string
	for _, answer := range answers {
		output := expirationOf(answer.ExpiryReport)
		all.Hosts = append(all.Hosts, hostExpiration{answer.Host, output})
		tables = append(tables, answer.Host+":\n"+output.tables())
	}
	if format.text() || len(answers) == 0 {
		a.ui.Printf("%s", strings.Join(tables, "\n"))
		return err
	}
	return cmp.Or(a.printObject(format, all), err)
}

func (o expirationOutput) tables() string {
	leaves := []string{"CERTIFICATE\tEXPIRES\tRESIDUAL TIME\tCERTIFICATE AUTHORITY\tEXTERNALLY MANAGED"}
	for _, c := range o.Certificates {
		leaves = append(leaves, expiryRow(c, c.CAName))
	}
	if o.Kubelet != nil {
		leaves = append(leaves, expiryRow(*o.Kubelet, o.Kubelet.CAName))
	}
	authorities := []string{"CERTIFICATE AUTHORITY\tEXPIRES\tRESIDUAL TIME\tEXTERNALLY MANAGED"}
	for _, c := range o.CertificateAuthorities {
		authorities = append(authorities, expiryRow(c))
	}
	return alignColumns(leaves) + "\n" + alignColumns(authorities)
}

func expiryRow(c creds.ExpiryRow, extra ...string) string {
	if c.Missing {
		return "!MISSING! " + c.Name + strings.Repeat("\t", 3+len(extra))
	}
	external := "no"
	if c.ExternallyManaged {
		external = "yes"
	}
	cells := []string{c.Name, c.ExpirationDate.UTC().Format("Jan 02, 2006 15:04 MST"), duration.ShortHumanDuration(time.Duration(c.ResidualTime) * time.Second)}
	return strings.Join(append(append(cells, extra...), external), "\t")
}
