package sandbox

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The switch's rules come after its routes, which have the priority 32766.
const (
	refusePriority = 40000
	dropPriority   = 40001
)

// dropUnroutable makes the switch a gateway like most: what it cannot route, it drops without a word.
func dropUnroutable() error {
	return errors.Join(addRule(dropPriority, "0.0.0.0/0", unix.RTN_BLACKHOLE), addRule(dropPriority, "::/0", unix.RTN_BLACKHOLE))
}

// refuseServices goes with the sandbox's own pod network. That one lets pods start before kube-proxy has written its rules,
// and a pod whose first packet to a Service is dropped waits out its whole timeout.
func refuseServices() error {
	// The last range is Kubespray's default.
	for _, services := range []string{"10.96.0.0/12", "fd00:10:96::/48", "10.233.0.0/18"} {
		if err := addRule(refusePriority, services, unix.RTN_UNREACHABLE); err != nil {
			return err
		}
	}
	return nil
}

// addRule is for what the hosts send to a range. A rule that is there already stays.
func addRule(priority int, to string, action uint8) error {
	prefix := netip.MustParsePrefix(to)
	rule := netlink.NewRule()
	rule.Priority, rule.IifName, rule.Dst, rule.Type = priority, bridgeName, ipNet(prefix), action
	if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding the switch's rule for %s: %w", to, err)
	}
	return nil
}
