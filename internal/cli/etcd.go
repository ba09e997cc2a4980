package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
)

func (a *app) etcdCommand() *cobra.Command {
	return group("etcd", "See and mend the membership of the cluster's etcd", a.etcdMembersCommand(), a.etcdRemoveMemberCommand())
}

// openEtcd needs no API server, which is often down when etcd is unwell.
func (a *app) openEtcd(ctx context.Context) (*config.Spec, *etcd.Client, etcd.Health, error) {
	if err := host.Privileged().Err(); err != nil {
		return nil, nil, nil, err
	}
	found, err := node.Inspect(ctx, a.name, "")
	if err != nil {
		return nil, nil, nil, err
	}
	if !found.Spec.ControlPlane {
		return nil, nil, nil, finding.Errorf("", "this node is a worker, and has no certificates for etcd").Next("run this on a control plane")
	}
	client, err := etcd.ForNode(ctx, os.ReadFile, found.Spec, found.API)
	if err != nil {
		return nil, nil, nil, err
	}
	health, err := client.Health(ctx)
	if err != nil {
		return nil, nil, nil, etcd.Unreachable(err)
	}
	return found.Spec, client, health, nil
}

func (a *app) etcdMembersCommand() *cobra.Command {
	var format *outputFormat
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List etcd's members and their health",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, _, health, err := a.openEtcd(cmd.Context())
			if err != nil {
				return err
			}
			a.ui.Findings(health.Findings(a.name).Ignoring([]string{"all"})...)
			if !format.text() {
				return a.printObject(format, struct {
					Members etcd.Health `json:"members"`
				}{health})
			}
			a.ui.Printf("%s", formatMembers(health))
			return nil
		},
	}
	format = addOutputFlags(cmd)
	return cmd
}

func formatMembers(health etcd.Health) string {
	rows := []string{"NAME\tID\tROLE\tSTATE\tVERSION\tPEER URLS"}
	for _, m := range health {
		role, state := "voter", cmp.Or(strings.Join(m.Alarms, ","), "healthy")
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		switch {
		case !m.Started():
			state = "unstarted"
		case m.Problem != "" && m.Version != "":
			state = "leaderless"
		case m.Problem != "":
			state = "down"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s", cmp.Or(m.Name, "-"), m.ID, role, state, cmp.Or(m.Version, "-"), strings.Join(m.PeerURLs, ",")))
	}
	return alignColumns(rows)
}

func (a *app) etcdRemoveMemberCommand() *cobra.Command {
	var force, dryRun bool
	cmd := &cobra.Command{
		Use:   "remove-member NAME|ID",
		Short: "Remove a dead member, or a learner that never finished joining",
		Long: "Remove a member from etcd. This cannot be undone: its machine must be reset and join again.\n" +
			"The last member, and one whose loss would cost the quorum, are refused. One that is already gone is success.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			spec, client, health, err := a.openEtcd(cmd.Context())
			if err != nil {
				return err
			}
			if spec.ExternalEtcd() {
				return finding.Errorf("", "this cluster's etcd is external").Next("change its members with the tools of whoever runs it")
			}
			member, listed := health.Members().Named(args[0])
			if !listed {
				a.ui.Printf("etcd has no member %q, so nothing was removed. Its members are:\n%s", args[0], formatMembers(health))
				return nil
			}
			if err := health.CanRemove(member.ID); err != nil {
				return finding.Errorf("EtcdQuorum", "the etcd member %s cannot be removed: %v", member.Label(), err).
					Next("see `%s etcd members`; first start, or remove, the members that are down", a.name)
			}
			if dryRun {
				a.ui.Printf("Would remove the etcd member %s.\n", member.Label())
				return nil
			}
			if health.Works(member.ID) && !force && !a.ui.Confirm("The etcd member "+member.Label()+" is working. Remove it?") {
				return finding.Errorf("", "the etcd member %s is working, and was not removed", member.Label()).
					Next("to take its node out of the cluster, run `%s reset` there; to remove the member all the same, add --force", a.name)
			}
			if err := client.Remove(cmd.Context(), member); err != nil {
				return err
			}
			a.ui.Printf("Removed the etcd member %s.\n", member.Label())
			if member.Started() && !member.Learner {
				a.ui.Notef("If its machine is gone for good, also delete its Node with `kubectl delete node`.")
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "Do not ask before removing a member that is working")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Only say what would be removed")
	return cmd
}
