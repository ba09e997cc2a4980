package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	fleetstatus "slipway/internal/fleet/status"
	"slipway/internal/node/virtualip"
	"slipway/internal/shelf"
)

const prometheusFormat = "prometheus"

func (a *app) statusCommand() *cobra.Command {
	var (
		f      fleetFlags
		format *outputFormat
		check  bool
	)
	cmd := &cobra.Command{
		Use:   "status -f FILE",
		Short: "Show a fleet's hosts and its etcd in one table",
		Long: "Show each host's Node, versions, nearest certificate expiry and what it still owes, and then etcd's leader, size and quota.\n" +
			"A host that does not answer is a row and a warning, not a failure. Nothing is changed.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := onFleet(cmd.Context(), a, f, fleetstatus.Read)
			switch {
			case err != nil:
				return err
			case format.spec == prometheusFormat:
				a.ui.Printf("%s", statusMetrics(status))
			case format.text():
				a.ui.Printf("%s", formatStatus(status))
			default:
				return cmp.Or(a.printObject(format, status), verdictOf(status, check))
			}
			a.ui.Findings(status.Findings...)
			return verdictOf(status, check)
		},
	}
	f.declare(cmd.Flags(), "The fleet's file")
	cmd.Flags().BoolVar(&check, "check", false, "Fail if anything needs a person, and say what")
	format = addOutputFlags(cmd)
	cmd.Flags().Lookup("output").Usage += ", " + prometheusFormat
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if format.spec == prometheusFormat {
			return nil
		}
		return format.prepare()
	}
	return cmd
}

func verdictOf(status fleetstatus.Status, check bool) error {
	if lines := status.Attention(); check && len(lines) > 0 {
		return finding.Errorf("", "the fleet needs a person").Quoting(lines...).Next("`slipway doctor` with the same -f says what to do")
	}
	return nil
}

func formatStatus(status fleetstatus.Status) string {
	rows := []string{"HOST\tNODE\tROLE\tSTATE\tAPI SERVER\tKUBELET\tRUNTIME\tCERTIFICATES\tOWES"}
	for _, h := range status.Hosts {
		if h.Emulates != "" {
			h.APIServer += " as " + h.Emulates
		}
		cells := []string{h.Host, h.Node, string(h.Role), stateOf(h), h.APIServer, h.Kubelet, h.Runtime, expiryOf(h, status.Time), owedBy(h)}
		for i, cell := range cells {
			cells[i] = cmp.Or(cell, "-")
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	text := alignColumns(rows)
	if store := status.Etcd; store != nil {
		var working int
		for _, member := range store.Members {
			if member.Problem == "" && len(member.Alarms) == 0 {
				working++
			}
		}
		text += fmt.Sprintf("\netcd: %d of %d members healthy, leader %s, size %s", working, len(store.Members), cmp.Or(store.Leader, "none"), etcd.MiB(store.DBBytes))
		if store.QuotaBytes > 0 {
			text += " of a quota of " + etcd.MiB(store.QuotaBytes)
		}
		text += "\n"
	}
	return text + formatVirtualIP(status.VirtualIP) + formatLastBackup(status.LastBackup)
}

func formatVirtualIP(held *virtualip.Status) string {
	if held == nil {
		return ""
	}
	return "virtual IP: " + held.String() + "\n"
}

func formatLastBackup(last *shelf.Good) string {
	if last == nil {
		return ""
	}
	return fmt.Sprintf("last good backup: %s ago, by %s, at %s\n", duration.HumanDuration(time.Since(last.Time)), last.Node, last.Place)
}

func stateOf(h fleetstatus.HostStatus) string {
	state := "Unknown"
	switch {
	case h.Ready != nil && *h.Ready:
		state = "Ready"
	case h.Ready != nil:
		state = "NotReady"
	case h.Member != nil && h.Member.Problem != "":
		state = "Down"
	case h.Member != nil && h.Member.Learner:
		state = "Learner"
	case h.Member != nil:
		state = "Voter"
	case h.Blank():
		state = "NotJoined"
	}
	if h.Cordoned {
		state += ",Cordoned"
	}
	if !h.Reachable {
		state += ",NoSSH"
	}
	return state
}

func expiryOf(h fleetstatus.HostStatus, now time.Time) string {
	switch {
	case h.Expiry == nil:
		return ""
	case h.Expiry.Time.Before(now):
		return "expired (" + h.Expiry.Certificate + ")"
	}
	return duration.ShortHumanDuration(h.Expiry.Time.Sub(now)) + " (" + h.Expiry.Certificate + ")"
}

func owedBy(h fleetstatus.HostStatus) string {
	var owed []string
	for _, operation := range h.Unfinished {
		owed = append(owed, "unfinished "+string(operation))
	}
	if h.RebootOwed {
		owed = append(owed, "reboot")
	}
	if h.RebootUnknown {
		owed = append(owed, "reboot unknown")
	}
	return strings.Join(owed, ", ")
}
