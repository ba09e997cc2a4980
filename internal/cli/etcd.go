package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/status"
	"slipway/internal/fleet/upkeep"
	"slipway/internal/op/members"
)

func (a *app) etcdCommand() *cobra.Command {
	return group("etcd", "See and mend the cluster's etcd",
		a.etcdStatusCommand(), a.etcdMembersCommand(), a.etcdRemoveMemberCommand(), a.etcdDefragCommand(), a.etcdRecoverCommand())
}

func (a *app) etcdMembersCommand() *cobra.Command {
	var (
		format *outputFormat
		target fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List etcd's members and their health",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			health, err := a.etcdHealth(cmd.Context(), target)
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
	target.declare(cmd.Flags(), onAControlPlane)
	return cmd
}

func (a *app) etcdHealth(ctx context.Context, target fleetFlags) (etcd.Health, error) {
	if target.file != "" {
		return onFleet(ctx, a, target, status.EtcdMembers)
	}
	cluster, err := members.Open(ctx, a.name)
	if err != nil {
		return nil, err
	}
	return cluster.Health, nil
}

func formatMembers(health etcd.Health) string {
	rows := []string{"NAME\tID\tROLE\tSTATE\tVERSION\tPEER URLS"}
	for _, m := range health {
		role, state := roleAndState(m)
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s", cmp.Or(m.Name, "-"), m.ID, role, state, cmp.Or(m.Version, "-"), strings.Join(m.PeerURLs, ",")))
	}
	return alignColumns(rows)
}

func roleAndState(m etcd.MemberHealth) (role, state string) {
	role, state = "voter", cmp.Or(strings.Join(m.Alarms, ","), "healthy")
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
	return role, state
}

func (a *app) etcdRemoveMemberCommand() *cobra.Command {
	var (
		force, dryRun bool
		target        fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "remove-member NAME|ID",
		Short: "Remove a dead member, or a learner that never finished joining",
		Long: "Remove a member from etcd. This cannot be undone: its machine must be reset and join again.\n" +
			"The last member, and one whose loss would cost the quorum, are refused. One that is already gone is success.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			remove := a.removeMemberHere
			if target.file != "" {
				remove = a.removeMemberOf(target)
			}
			removal, err := remove(cmd.Context(), args[0], force, dryRun)
			member := removal.Member
			switch {
			case err != nil:
				return err
			case member == nil:
				a.ui.Printf("etcd has no member %q, so nothing was removed. Its members are:\n%s", args[0], formatMembers(removal.Members))
				return nil
			case dryRun:
				a.ui.Printf("Would remove the etcd member %s.\n", member.Label())
				return nil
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
	target.declare(cmd.Flags(), onAControlPlane+"; a member that works then needs --force")
	return cmd
}

func (a *app) removeMemberHere(ctx context.Context, name string, force, dryRun bool) (upkeep.Removal, error) {
	cluster, err := members.Open(ctx, a.name)
	if err != nil {
		return upkeep.Removal{}, err
	}
	removal := upkeep.Removal{Members: cluster.Health}
	member, listed, err := cluster.Removable(name)
	if err != nil || !listed {
		return removal, err
	}
	removal.Member = &member
	if dryRun {
		return removal, nil
	}
	return removal, cluster.Remove(ctx, member, func(question string) bool { return force || a.ui.Confirm(question) })
}

func (a *app) removeMemberOf(target fleetFlags) func(ctx context.Context, name string, force, dryRun bool) (upkeep.Removal, error) {
	return func(ctx context.Context, name string, force, dryRun bool) (removal upkeep.Removal, err error) {
		err = a.onControlPlanes(target, func(file *config.File, options engine.Options) error {
			options.DryRun = dryRun
			removal, err = upkeep.RemoveMember(ctx, file, options, name, force)
			return err
		})
		return removal, err
	}
}
