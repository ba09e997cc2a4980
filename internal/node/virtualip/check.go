package virtualip

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	// probes and probeWait are how often, and how long each time, the network is asked who has the address.
	probes    = 3
	probeWait = 300 * time.Millisecond
	// startLimit is for a service that has just started: a new Lease runs out once before it is taken.
	startLimit = 30 * time.Second
)

// IsNew reports a control plane that is to get an address which it may not hold yet.
func IsNew(spec *config.Spec) bool {
	recorded, _ := Recorded(os.ReadFile, spec.Layout) // most hosts have none
	return spec.ControlPlane && spec.Settings.Address().IsValid() && recorded != spec.Settings.Address()
}

func refusal(spec *config.Spec, problem string) finding.Finding {
	return finding.Errorf(Finding, "the virtual IP %s %s", spec.Settings.Address(), problem).At(spec.Place(config.SettingsKind, "virtualIP"))
}

// CheckNetwork refuses a new address that this control plane could not hold. It sends nothing.
func CheckNetwork(spec *config.Spec) finding.List {
	if !IsNew(spec) {
		return nil
	}
	address := spec.Settings.Address()
	if host.HasAddress(address.String()) && !isCarried(address) {
		return finding.List{refusal(spec, "is an address of this host").Next("choose a free one; or first stop what holds it, such as keepalived")}
	}
	if _, err := linkTo(address); err != nil {
		return finding.List{refusal(spec, "cannot be held by this control plane").Quoting(err.Error()).
			Next("choose a free address in a subnet that all control planes are on; or use a balancer of your own, with externalEndpoint")}
	}
	return nil
}

// CheckMove refuses an address that a control plane could hold only through the one that it leaves.
func CheckMove(spec *config.Spec, leaves string) finding.List {
	address := spec.Settings.Address()
	if !address.IsValid() {
		return nil
	}
	isLeft := func(own netip.Prefix) bool { return own.Addr().String() == leaves }
	link, err := linkTo(address)
	if err == nil {
		subnets := slices.DeleteFunc(host.AddressesOn(link.Name), func(own netip.Prefix) bool { return !own.Contains(address) })
		if len(subnets) != 1 || !isLeft(subnets[0]) { // it may be reached by a route alone
			return nil
		}
	}
	return finding.List{refusal(spec, "is in no subnet that this control plane has once it has left "+leaves).
		Next("set virtualIP to a free address in the new subnet, in the same edit")}
}

// CheckFree refuses a new address for which anything answers but this cluster's holder.
// That also keeps a restored copy of a cluster from taking the address of the real one.
func CheckFree(ctx context.Context, spec *config.Spec) finding.List {
	if !IsNew(spec) || len(CheckNetwork(spec)) > 0 {
		return nil
	}
	address := spec.Settings.Address()
	user, err := whoHas(ctx, address)
	if err != nil {
		return finding.List{refusal(spec, "cannot be looked for on the network").Quoting(err.Error()).Next("run this as root, with the link up")}
	}
	if user == nil {
		return nil
	}
	holder, err := ownHolder(ctx, address)
	if err != nil {
		return finding.List{refusal(spec, "is in use by the machine with the hardware address "+user.String()).
			Next("choose a free one, or stop what holds it; in a copy of a cluster that still runs, take virtualIP out of the Settings")}
	}
	if port := holder.Server.Port(); int32(port) != spec.Endpoint.BindPort {
		return finding.List{refusal(spec, "needs one port on all control planes").
			Next("set bindPort to %d, as on %s; or use a balancer of your own, with externalEndpoint", port, holder.Node)}
	}
	return nil
}

// ownHolder fails at once in a cluster that never had the address.
func ownHolder(ctx context.Context, address netip.Addr) (Holder, error) {
	_, api, err := connect(netip.Addr{})
	if err != nil {
		return Holder{}, err
	}
	if _, err := kube.Get[coordinationv1.Lease](ctx, api, LeasePath(address)); err != nil {
		return Holder{}, err
	}
	return awaitHolder(ctx, api, address, takeoverLimit)
}

// whoHas is the hardware address of another machine that answers for the address, or nil.
func whoHas(ctx context.Context, address netip.Addr) (net.HardwareAddr, error) {
	link, err := linkTo(address)
	if err != nil {
		return nil, err
	}
	peers, err := openNeighbours(link, address)
	if err != nil {
		return nil, err
	}
	defer peers.Close()
	for range probes {
		user, err := peers.ask(time.Now().Add(probeWait))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return user, err
		}
	}
	return nil, ctx.Err()
}

// AwaitHeld follows the start of the service. It ends when some control plane holds the address.
func AwaitHeld(ctx context.Context, address netip.Addr) error {
	_, api, err := connect(address)
	if err == nil {
		_, err = awaitHolder(ctx, api, address, startLimit)
	}
	if err != nil && ctx.Err() == nil {
		return errNotHeld(address, err)
	}
	return ctx.Err()
}

// Examine says who holds the address, and whether it leads to the cluster and to nothing else.
func Examine(ctx context.Context, api *kube.Client, address netip.Addr) (Status, finding.List) {
	status, found := Report(ctx, api, address)
	if len(found) > 0 {
		return status, found
	}
	if isCarried(address) {
		if user, _ := whoHas(ctx, address); user != nil && isCarried(address) { // the next check reports a link that is down
			found = append(found, finding.Errorf(Finding, "the machine with the hardware address %s also answers for the virtual IP %s", user, address).
				Next("take the address from that machine, or choose another virtualIP"))
		}
	}
	if err := tryAddress(ctx, address); err != nil {
		found = append(found, finding.Errorf(Finding, "this control plane could not serve the virtual IP %s, or does not reach the API there", address).
			Quoting(err.Error()).Next("run `slipway apply`; then see `journalctl -u %s` here and on %s", Unit, status.Holder))
	}
	return status, found
}

// tryAddress also proves that this host could take the address over.
func tryAddress(ctx context.Context, address netip.Addr) error {
	if _, err := linkTo(address); err != nil {
		return err
	}
	self, api, err := connect(address)
	if err != nil {
		return err
	}
	if err := api.Admits(ctx); err != nil {
		return err
	}
	return wait.Until(ctx, takeoverLimit, api.At("https://"+netip.AddrPortFrom(address, self.Server.Port()).String()).Admits)
}

// Prove does the part of the service's work that only reads, and uses the address.
func Prove(ctx context.Context) error {
	address, err := Recorded(os.ReadFile, host.Layout())
	if err != nil {
		return err
	}
	_, api, err := connect(netip.Addr{})
	if err != nil {
		return err
	}
	if _, err := whoHas(ctx, address); err != nil { // it needs the same sockets as an announcement
		return err
	}
	_, found := Examine(ctx, api, address)
	return found.Err()
}
