package address

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Member keeps the peer URLs in etcd's own list in step with the host's manifest. No flag changes that list.
type Member struct {
	// Spec is what the host is to run.
	Spec *config.Spec
	// Move is nil without a fleet.
	Move *Move
}

// IsCutOff reports a member whose manifest has it listen at an address that the host lacks. Nobody can ask it anything.
func IsCutOff(v plan.View, l layout.Layout) bool {
	pod, err := render.ParseManifest(v.Original(l.Manifest(layout.Etcd)))
	if err != nil {
		return false
	}
	return !slices.ContainsFunc(etcd.LocalOf(pod).PeerURLs, isOnHost)
}

func isOnHost(url string) bool { return host.HasAddress(config.HostOf(url)) }

// open gives a nil client on a host without a member.
func (m Member) open(ctx context.Context, v plan.View) (*etcd.Client, *etcd.Local, error) {
	local, err := etcd.ReadLocal(v.ReadFile, m.Spec.Layout)
	if err != nil || local == nil || m.Spec.ExternalEtcd() {
		return nil, nil, err
	}
	client, err := etcd.ForNode(ctx, v.ReadFile, m.Spec, nil)
	if err == nil && m.Move != nil {
		client.Learn(m.Move.EtcdServers)
	}
	return client, local, err
}

// PlanAnnounce comes before the member moves, and tells the others where it is going. They could not send it a snapshot otherwise.
// An old URL that still works stays until PlanSettle, so that a rollback finds it there.
func (m Member) PlanAnnounce(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !m.Move.Shared() {
		return nil, nil
	}
	client, local, err := m.open(ctx, v)
	if err != nil || client == nil {
		return nil, err
	}
	coming := config.EtcdPeerURL(m.Spec.Endpoint.AdvertiseAddress)
	ctx, cancel := context.WithTimeout(ctx, m.Spec.Timeouts.EtcdAPICall.Duration)
	defer cancel()
	members, err := client.AwaitMembers(ctx)
	if err != nil {
		return nil, etcd.Unreachable(err)
	}
	own, err := ownAmong(members, *local)
	if err != nil || slices.Contains(own.PeerURLs, coming) {
		return nil, err
	}
	var changes []plan.Change
	if other, taken := members.WithPeerURL(coming); taken {
		changes = append(changes, m.set(client, other.ID, vacated(other, coming), "take "+coming+" from the etcd member "+other.Label()+", whose host has left that address"))
	}
	working := slices.DeleteFunc(slices.Clone(own.PeerURLs), func(url string) bool { return !isOnHost(url) })
	return append(changes, m.set(client, own.ID, append(working, coming), "tell etcd that its member is moving to "+coming)), nil
}

// vacated are a member's peer URLs without one. etcd wants at least one, and lets no two members share any.
func vacated(member etcd.Member, url string) []string {
	rest := slices.DeleteFunc(slices.Clone(member.PeerURLs), func(other string) bool { return other == url })
	if len(rest) == 0 {
		return []string{config.EtcdPeerURL("moved-" + member.ID.String() + ".invalid")}
	}
	return rest
}

// PlanSettle leaves the member only the peer URLs of its manifest. moved says that the manifest has, or will have, a new one.
// Without a fleet it touches only a lone member. With a stale URL, all seems well until a second one joins.
func (m Member) PlanSettle(ctx context.Context, v plan.View, moved bool) ([]plan.Change, error) {
	client, local, err := m.open(ctx, v)
	if err != nil || client == nil {
		return nil, err
	}
	stale := func(members etcd.Members) (*etcd.Member, error) {
		if len(members) != 1 && !m.Move.Shared() {
			return nil, nil
		}
		own, err := ownAmong(members, *local)
		if err != nil || slices.Equal(own.PeerURLs, local.PeerURLs) {
			return nil, err
		}
		return &own, nil
	}
	members, unanswered := client.Members(ctx)
	if unanswered != nil && !moved { // a dry run finds nobody at a new address yet
		return nil, nil
	}
	if unanswered == nil {
		if own, err := stale(members); own == nil {
			return nil, err
		}
	}
	return []plan.Change{plan.Action{Name: "set the etcd member's peer URL to " + strings.Join(local.PeerURLs, ", "), Do: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, m.Spec.Timeouts.EtcdAPICall.Duration)
		defer cancel()
		members, err := client.AwaitMembers(ctx)
		if err != nil {
			return err
		}
		own, err := stale(members)
		if own == nil {
			return err
		}
		return client.SetPeerURLs(ctx, own.ID, local.PeerURLs)
	}}}, nil
}

func (m Member) set(client *etcd.Client, id etcd.ID, urls []string, name string) plan.Action {
	return plan.Action{Name: name, Do: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, m.Spec.Timeouts.EtcdAPICall.Duration)
		defer cancel()
		return client.SetPeerURLs(ctx, id, urls)
	}}
}

// ownAmong goes by the ID in the member's log, since its peer URL may have passed to another host.
func ownAmong(members etcd.Members, local etcd.Local) (etcd.Member, error) {
	log, err := local.ReadLog()
	if err != nil && len(members) == 1 {
		return members[0], nil
	}
	if err != nil {
		return etcd.Member{}, finding.Errorf("EtcdData", "the log of this host's etcd member cannot be read, so nothing shows which member it is").
			Quoting(err.Error()).Next("see that %s is mounted, and run the same command again", local.DataDir)
	}
	own, listed := members.Named(log.Member.String())
	if !listed {
		return own, finding.Errorf(etcd.QuorumFinding, "etcd no longer has this host's member %s", log.Member).Next("`slipway etcd recover` joins it again")
	}
	return own, nil
}
