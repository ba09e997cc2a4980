package cli

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/config"
	"slipway/internal/fleet"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
)

type expirationOutput struct {
	metav1.TypeMeta        `json:",inline"`
	Certificates           []certificateOutput `json:"certificates"`
	CertificateAuthorities []certificateOutput `json:"certificateAuthorities"`
	// Kubelet renews its own. It is apart from the rest, whose list is kubeadm's.
	Kubelet *certificateOutput `json:"kubelet,omitempty"`
}

type certificateOutput struct {
	Name           string      `json:"name"`
	ExpirationDate metav1.Time `json:"expirationDate"`
	// ResidualTime is in seconds, and negative once the certificate has expired.
	ResidualTime      int64  `json:"residualTime"`
	ExternallyManaged bool   `json:"externallyManaged"`
	CAName            string `json:"caName,omitempty"`
	Missing           bool   `json:"missing"`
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
				return a.checkFleetExpiration(cmd, f.target, format)
			}
			inventory, err := a.inventory(cmd, &f)
			if err != nil {
				return err
			}
			leaves, authorities, unreadable := inventory.Expiries()
			if err := unreadable.Err(); err != nil {
				return err
			}
			now := time.Now()
			output := expirationOutput{
				TypeMeta:               metav1.TypeMeta{Kind: "CertificateExpirationInfo", APIVersion: outputAPIVersion},
				Certificates:           certificateOutputs(leaves, now),
				CertificateAuthorities: certificateOutputs(authorities, now),
			}
			if cert, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(host.Layout())); cert != nil && !a.asKubeadm() { // doctor reports one that cannot be read
				output.Kubelet = &certificateOutputs([]creds.Expiry{{Name: layout.KubeletConf, Cert: cert, Signer: pki.ClusterCA}}, now)[0]
			}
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
func (a *app) checkFleetExpiration(cmd *cobra.Command, target fleetFlags, format *outputFormat) error {
	answers, err := onFleet(cmd.Context(), a, target, func(ctx context.Context, file *config.File, options fleet.Options) ([]fleet.Answer[expirationOutput], error) {
		return fleet.AskControlPlanes[expirationOutput](ctx, file, options, onHosts(cmd, "--output=json")...)
	})
	var all struct {
		Hosts []hostExpiration `json:"hosts"`
	}
	var tables []string
	for _, answer := range answers {
		all.Hosts, tables = append(all.Hosts, hostExpiration{answer.Host, answer.Result}), append(tables, answer.Host+":\n"+answer.Result.tables())
	}
	if format.text() || len(answers) == 0 {
		a.ui.Printf("%s", strings.Join(tables, "\n"))
		return err
	}
	return cmp.Or(a.printObject(format, all), err)
}

func certificateOutputs(expiries []creds.Expiry, now time.Time) []certificateOutput {
	outputs := make([]certificateOutput, len(expiries))
	for n, e := range expiries {
		outputs[n] = certificateOutput{Name: e.Name, ExternallyManaged: e.External, CAName: e.Signer, Missing: e.Cert == nil}
		if e.Cert != nil {
			outputs[n].ExpirationDate, outputs[n].ResidualTime = metav1.NewTime(e.Cert.NotAfter), int64(e.Cert.NotAfter.Sub(now).Seconds())
		}
	}
	return outputs
}

func (o expirationOutput) tables() string {
	leaves := []string{"CERTIFICATE\tEXPIRES\tRESIDUAL TIME\tCERTIFICATE AUTHORITY\tEXTERNALLY MANAGED"}
	for _, c := range o.Certificates {
		leaves = append(leaves, c.row(c.CAName))
	}
	if o.Kubelet != nil {
		leaves = append(leaves, o.Kubelet.row(o.Kubelet.CAName))
	}
	authorities := []string{"CERTIFICATE AUTHORITY\tEXPIRES\tRESIDUAL TIME\tEXTERNALLY MANAGED"}
	for _, c := range o.CertificateAuthorities {
		authorities = append(authorities, c.row())
	}
	return alignColumns(leaves) + "\n" + alignColumns(authorities)
}

func (c certificateOutput) row(extra ...string) string {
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
