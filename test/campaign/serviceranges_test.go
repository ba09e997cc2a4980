//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"slipway/internal/kube"
	"slipway/internal/servicecidr"
)

// serviceRanges are the file's. They start small, so that there is room to widen them.
type serviceRanges struct {
	subnet netip.Prefix
	// extra is empty, or one range.
	extra string
}

func firstServiceRanges() serviceRanges {
	return serviceRanges{subnet: netip.MustParsePrefix("10.96.0.0/20")}
}

// hasServiceCIDRs holds from 1.33 on.
func (f *fleet) hasServiceCIDRs() bool { return f.adopted == "" && f.minor > 0 }

// changeServiceRanges adds or drops a further range, or widens the first. No Service of the campaign's is in the way.
func (c *campaign) changeServiceRanges() {
	// 1.33 would take a feature gate to resize its range.
	const widest, firstToResize = 12, 2
	services := &c.fleet.services
	switch {
	case pick(c.random, "wider", "further") == "wider" && c.fleet.minor >= firstToResize && services.subnet.Bits() > widest:
		services.subnet = netip.PrefixFrom(services.subnet.Addr(), services.subnet.Bits()-1)
		c.arm(30)
	case services.extra == "":
		services.extra = "10.112.0.0/24"
		c.arm(8)
	default:
		services.extra = ""
		c.arm(8)
	}
	c.story.tell("give the Services %s and [%s]", services.subnet, services.extra)
	c.apply()
}

// checkServiceRanges wants the file's ranges open, each once, and no others.
func (c *campaign) checkServiceRanges(ctx context.Context, api *kube.Client) error {
	if !c.fleet.hasServiceCIDRs() {
		return nil
	}
	all, err := kube.List[networkingv1.ServiceCIDR](ctx, api, servicecidr.Collection)
	if err != nil {
		return err
	}
	var got []string
	for _, cidr := range all { // kubernetes is the first by name
		got = append(got, cidr.Spec.CIDRs...)
	}
	_, subnet := c.fleet.subnets()
	want := slices.DeleteFunc(append(strings.Split(subnet, ","), c.fleet.services.extra), func(text string) bool { return text == "" })
	if !slices.Equal(got, want) {
		return fmt.Errorf("the ServiceCIDRs have %s, and the file has %s", got, want)
	}
	return nil
}
