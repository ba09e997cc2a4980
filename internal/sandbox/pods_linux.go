package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/wait"
)

// podRanges maps hosts' numbers to their nodes' pod CIDRs. It is kept so that routes come back at each boot.
type podRanges map[int][]netip.Prefix

const podRangesName = "pod-ranges.json"

func (s *Sandbox) podRangesFile() string { return filepath.Join(s.Dir(), podRangesName) }

func (s *Sandbox) podRanges() (podRanges, error) {
	ranges := podRanges{}
	if err := readJSON(s.podRangesFile(), &ranges); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return ranges, nil
}

// addRoutes leads from the calling thread's network namespace to the pods of every other host.
func (r podRanges) addRoutes(self int) error {
	if self == switchNumber && len(r) > 0 {
		if err := refuseServices(); err != nil {
			return err
		}
	}
	for number, prefixes := range r {
		if number == self {
			continue
		}
		for _, prefix := range prefixes {
			via := ipv4(number)
			if prefix.Addr().Is6() {
				via = ipv6(number)
			}
			if err := addRoute(prefix, via); err != nil {
				return err
			}
		}
	}
	return nil
}

// ConnectPods gives pod networking to the nodes that have joined a control plane: a bridge on each node's
// pod CIDRs, and routes between them. Call it again after more nodes have joined.
func (s *Sandbox) ConnectPods(ctx context.Context, controlPlane *Host) error {
	hosts, err := s.Hosts()
	if err != nil {
		return err
	}
	// join returns a moment before its kubelet registers, so the files tell which nodes are still to come.
	joined := slices.DeleteFunc(slices.Clone(hosts), func(host *Host) bool { return !host.joined(controlPlane) })
	var ranges podRanges
	err = wait.Every(300*time.Millisecond).Until(ctx, 90*time.Second, func(context.Context) error {
		nodes, err := controlPlane.nodes(ctx)
		if err == nil {
			ranges, err = assignedRanges(hosts, joined, nodes)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := writeJSON(s.podRangesFile(), ranges); err != nil {
		return err
	}
	for _, host := range hosts {
		if !host.Running() {
			continue
		}
		if err := host.Do(func() error { return ranges.addRoutes(host.Number) }); err != nil {
			return err
		}
		if own := ranges[host.Number]; own != nil {
			if err := host.WriteFile(BridgeConfigFile, BridgeConfig(own), 0o644); err != nil {
				return err
			}
		}
	}
	return s.InNetwork(func() error { return ranges.addRoutes(switchNumber) })
}

// joined reports whether the host runs, and has a kubelet set up for the control plane's cluster.
func (h *Host) joined(controlPlane *Host) bool {
	var paths layout.Layout
	_, err := h.ReadFile(paths.Kubeconfig(layout.KubeletConf))
	ours, _ := h.ReadFile(paths.PKIDir() + "/ca.crt")
	theirs, _ := controlPlane.ReadFile(paths.PKIDir() + "/ca.crt")
	return err == nil && bytes.Equal(bytes.TrimSpace(ours), bytes.TrimSpace(theirs))
}

func assignedRanges(hosts, expected []*Host, nodes []corev1.Node) (podRanges, error) {
	ranges := podRanges{}
	for _, host := range hosts {
		i := slices.IndexFunc(nodes, host.is)
		if i < 0 && slices.Contains(expected, host) {
			return nil, finding.Errorf("", "host %s has joined, but its kubelet has registered no node", host.Name)
		} else if i < 0 {
			continue
		}
		if len(nodes[i].Spec.PodCIDRs) == 0 {
			return nil, finding.Errorf("", "node %s has no pod CIDR", nodes[i].Name).
				Next("set networking.podSubnet, and see that kube-controller-manager runs")
		}
		for _, cidr := range nodes[i].Spec.PodCIDRs {
			prefix, err := netip.ParsePrefix(cidr)
			if err != nil {
				return nil, err
			}
			ranges[host.Number] = append(ranges[host.Number], prefix)
		}
	}
	if len(ranges) == 0 {
		return nil, errors.New("no host of the sandbox is a node yet")
	}
	return ranges, nil
}

// BridgeConfigFile is where a node has its BridgeConfig.
const BridgeConfigFile = "/etc/cni/net.d/10-sandbox.conflist"

// BridgeConfig is the CNI configuration of a node with these pod CIDRs.
func BridgeConfig(prefixes []netip.Prefix) []byte {
	var ranges []string
	for _, prefix := range prefixes {
		ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, prefix))
	}
	// Leases are kept in /run, because no pod outlives a boot.
	return fmt.Appendf(nil, `{
  "cniVersion": "1.0.0",
  "name": "sandbox",
  "plugins": [
    {
      "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
      "ipam": {"type": "host-local", "dataDir": "/run/cni-leases", "ranges": [%s]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`, strings.Join(ranges, ", "))
}
