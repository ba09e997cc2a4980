package member

import (
	"context"
	"errors"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/plan"
)

func removeMember(client *etcd.Client, member etcd.Member) plan.Action {
	return plan.Action{
		Name:         "remove the etcd member " + member.Label(),
		Irreversible: true,
		Do:           func(ctx context.Context) error { return client.Remove(ctx, member) },
	}
}

func readHealth(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) (*etcd.Client, etcd.Health, error) {
	client, err := etcd.ForNode(ctx, v.ReadFile, spec, api)
	if err != nil {
		return nil, nil, err
	}
	health, err := client.Health(ctx)
	return client, health, err
}

// CheckLoss refuses to end a member without which the others would lose their quorum. leaves says that it is removed first.
// A member that does not answer is no part of a quorum, so it may go.
func CheckLoss(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client, leaves bool) finding.List {
	local, _ := etcd.ReadLocal(v.ReadFile, spec.Layout) // PlanLeave reports a manifest that cannot be read
	if local == nil {
		return nil
	}
	look := func() finding.List {
		_, health, _ := readHealth(ctx, v, spec, api)
		own, listed := health.Members().WithPeerURL(local.PeerURLs...)
		if !listed {
			return nil
		}
		return health.CanLose(own.ID, leaves, spec.Program)
	}
	if look() == nil {
		return nil
	}
	// A member that was being reset at the same moment has left the list by now.
	return look()
}

// PlanLeave takes this node out of etcd for a reset. api may be nil. A broken node must
// still be resettable, so an etcd that is in no state to remove the member is a warning, unless mustLeave is set.
func PlanLeave(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client, mustLeave bool) ([]plan.Change, error) {
	local, err := etcd.ReadLocal(v.ReadFile, spec.Layout)
	if err == nil && local == nil {
		return nil, nil
	}
	stays := func(member etcd.Member, cause error) error {
		if mustLeave {
			return finding.Errorf("EtcdMemberStays", "this node's etcd member cannot be removed, so nothing was deleted").Quoting(cause.Error()).
				Next("see `%s doctor`, and run the same command again", spec.Program)
		}
		v.Warn(finding.Warnf("EtcdMemberStays", "this node's etcd member was not removed").Quoting(cause.Error()).
			Next("if the cluster has other control planes, run `%s` on one of them", etcd.RemoveCommand(spec.Program, member)))
		return nil
	}
	var client *etcd.Client
	var health etcd.Health
	if err == nil {
		client, health, err = readHealth(ctx, v, spec, api)
	}
	if err != nil {
		return nil, stays(etcd.Member{Name: spec.Node.Name}, err)
	}
	own, listed := health.Members().WithPeerURL(local.PeerURLs...)
	if !listed {
		return nil, nil
	}
	if err := health.CanRemove(own.ID); errors.Is(err, etcd.ErrLastMember) && !mustLeave {
		return nil, nil
	} else if err != nil {
		return nil, stays(own, err)
	}
	leave := removeMember(client, own)
	leave.Do = func(ctx context.Context) error {
		if err := client.Remove(ctx, own); err != nil && ctx.Err() == nil {
			return finding.Errorf("EtcdMemberStays", "reset stopped before it deleted anything").Quoting(err.Error()).
				Next("run it again; or run `%s` on another control plane first", etcd.RemoveCommand(spec.Program, own))
		}
		return ctx.Err()
	}
	return []plan.Change{leave}, nil
}
