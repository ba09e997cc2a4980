package apply

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/netprobe"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/ranges"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

const serviceRangeFlag = "service-cluster-ip-range"

// knownSubnets are the values that serviceSubnet has and has had.
func (c *change) knownSubnets() []ranges.List {
	known := []ranges.List{c.stored.ServiceRanges()}
	for _, earlier := range c.history.Earlier {
		if earlier.Needs.ServiceSubnet != "" {
			known = append(known, ranges.ListOf(earlier.Needs.ServiceSubnet))
		}
	}
	return known
}

// extendNoProxy goes by the history too, since a control plane may be behind the stored config.
func (c *change) extendNoProxy() {
	for _, known := range c.knownSubnets() {
		c.shared.ExtendNoProxy(slices.DeleteFunc(c.shared.ServiceRanges(), known.Holds))
	}
}

func (c *change) refuseServiceRanges() finding.List {
	return servicecidr.Check(c.stored, c.shared, slices.Concat(c.knownSubnets()...))
}

// judgeServiceRanges leaves the ServiceCIDRs to a fleet, which knows when every API server has its flag.
// It only sees to it that the fleet has opened them before a new serviceSubnet is stored.
func (c *change) judgeServiceRanges(ctx context.Context, v plan.View) error {
	added := servicecidr.NewParts(c.stored, c.shared)
	if err := v.Judge(slices.Concat(c.checkOwnNetworks(added), check.ServicesProxied(c.wanted, added)).Ignoring(c.Ignored)); err != nil {
		return err
	}
	resized := !slices.Equal(c.stored.ServiceRanges(), c.shared.ServiceRanges())
	if !c.shared.ControlPlane || c.InFleet && (c.DryRun || !resized) {
		return nil
	}
	services, err := servicecidr.Look(ctx, c.reader, c.stored, c.shared)
	if err != nil {
		return err
	}
	edited := servicecidr.Edited(c.stored, c.shared)
	switch {
	case resized && services.Unseen() && !c.serverHasNewRange(v), c.InFleet && !services.Unseen() && services.Opening() != nil:
		return finding.Errorf(servicecidr.Finding, "%s cannot change yet: other work comes first, or no API server shows the ServiceCIDRs", config.ServiceSubnetField).
			At(c.file.Place(config.ClusterKind, config.ServiceSubnetField)).
			Next("first apply the file with %s: %s", config.ServiceSubnetField, c.stored.Cluster.Networking.ServiceSubnet)
	case c.InFleet:
		return nil
	case services.OfSubnet() && slices.ContainsFunc(c.otherNodes(), render.IsControlPlane):
		if !edited {
			return nil
		}
		return finding.Errorf(servicecidr.Finding, "with several control planes, only a fleet can change %s: all API servers must have it before it is settled", config.ServiceSubnetField).
			At(c.file.Place(config.ClusterKind, config.ServiceSubnetField)).
			Next("use a fleet's file, which `slipway adopt` writes; or add a range to the Settings' %s", config.ExtraServiceSubnetsField)
	case services.Unseen() && (c.resumed || !edited): // the API server is down. A run that is carried on was judged before.
		if edited {
			c.services = services
		}
		return nil
	}
	c.services = services
	refused, err := services.Judge(ctx, nil)
	if err != nil {
		return err
	}
	return v.Judge(refused)
}

// serverHasNewRange reports an earlier run that got as far as the manifest, and so has opened the ranges.
func (c *change) serverHasNewRange(v plan.View) bool {
	server := node.Manifest(v, c.wanted.Layout, layout.APIServer)
	return server != nil && ranges.ListOf(render.FlagValue(server, serviceRangeFlag)).Equal(c.shared.ServiceRanges())
}

// checkOwnNetworks finds a new part in which a Service would hide one of the host's neighbours.
func (c *change) checkOwnNetworks(added ranges.List) (found finding.List) {
	if len(added) == 0 {
		return nil
	}
	assigned, err := net.InterfaceAddrs()
	if err != nil {
		return finding.List{finding.Errorf(servicecidr.Finding, "this host's networks cannot be read").Quoting(err.Error())}
	}
	for _, address := range assigned {
		network, err := netip.ParsePrefix(address.String())
		if err != nil || network.IsSingleIP() { // kube-proxy's IPVS mode gives the host each Service's address
			continue
		}
		if at := slices.IndexFunc(added, network.Overlaps); at >= 0 {
			found = append(found, servicecidr.RefuseOverlap(c.stored, c.shared, added[at], "this host's network "+network.Masked().String()))
		}
	}
	return found
}

// refuseServiceFlags holds the flag to serviceSubnet: neither changes without the other.
func (c *change) refuseServiceFlags(v plan.View, pods *staticpod.Rollout) (refused finding.List) {
	wanted := ranges.List(c.shared.ServiceRanges())
	for _, component := range []string{layout.APIServer, layout.ControllerManager} {
		old := node.Manifest(v, c.wanted.Layout, component)
		if old == nil || !c.wanted.ControlPlane {
			continue
		}
		next, _, err := pods.Pod(v, component)
		if err != nil { // check.Config has reported it
			continue
		}
		from, to := ranges.ListOf(render.FlagValue(old, serviceRangeFlag)), ranges.ListOf(render.FlagValue(next, serviceRangeFlag))
		explained := slices.ContainsFunc(c.knownSubnets(), from.Equal) || v.Wrote(c.wanted.Layout.Manifest(component))
		switch {
		case to != nil && !to.Equal(wanted) && !wanted.Equal(c.stored.ServiceRanges()):
			refused = append(refused, finding.Errorf(servicecidr.Finding, "%s would get --%s=%s, and not the new %s", component, serviceRangeFlag, to, config.ServiceSubnetField).
				Next("take that flag out of its extraArgs and patches"))
		case component != layout.APIServer, from.Equal(to):
		case !to.Equal(wanted) || !explained || len(from) == 0 || from[0].Addr() != to[0].Addr():
			refused = append(refused, staticpod.Refusal(component+"'s --"+serviceRangeFlag, from.String(), to.String(), "every Service keeps the address that it has").
				Next("leave it as it is; a range is widened in %s", config.ServiceSubnetField))
		}
	}
	return refused
}

func (a *pass) planOpenServices(context.Context, plan.View) ([]plan.Change, error) {
	if a.services == nil || a.services.Unseen() || a.services.Opening() == nil {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: strings.Join(a.services.Opening(), "; "), Do: func(ctx context.Context) error {
		api, err := a.connect()
		if err != nil {
			return err
		}
		return a.services.Through(api).Open(ctx)
	}}}, nil
}

// planSettleServices comes last, since a rollback could not bring the old ServiceCIDR back.
func (a *pass) planSettleServices(_ context.Context, v plan.View) ([]plan.Change, error) {
	if a.services == nil || a.services.Settling() == nil && !a.services.Unseen() {
		return nil, nil
	}
	settle := func(ctx context.Context) error {
		api, err := a.connect()
		if err != nil {
			return err
		}
		return a.services.Through(api).Settle(ctx, func(ctx context.Context, parts ranges.List) error {
			test := netprobe.Test{Image: a.shared.Cluster.Mirrored(config.DefaultProbeImage)}
			proved, found, err := servicecidr.Prove(ctx, api, a.shared, test, parts)
			if err != nil {
				return err
			}
			if proved != "" {
				v.Notef("%s", proved)
			}
			return v.Judge(found.Ignoring(a.Ignored))
		})
	}
	name := cmp.Or(strings.Join(a.services.Settling(), "; "), "finish the change of the Services' ranges")
	return []plan.Change{plan.Action{Irreversible: true}, plan.Action{Name: name, Do: settle}}, nil
}
