package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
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
)

// podRanges maps hosts' numbers to their nodes' pod CIDRs. It is kept so that routes come back at each boot.
type podRanges map[int][]netip.Prefix

func (s *Sandbox) podRangesFile() string { return filepath.Join(s.Dir(), "pod-ranges.json") }

func (s *Sandbox) podRanges() (podRanges, error) {
	ranges := podRanges{}
	if err := readJSON(s.podRangesFile(), &ranges); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return ranges, nil
}

// addRoutes leads from the calling thread's network namespace to the pods of every other host.
func (r podRanges) addRoutes(self int) error {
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

func adminKubeconfig() string { return layout.Layout{}.Kubeconfig(layout.AdminConf) }

// Kubectl is the command line of kubectl as the administrator, on a control plane.
func Kubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=" + adminKubeconfig()}, args...)
}

func (h *Host) nodes(ctx context.Context) ([]corev1.Node, error) {
	output, err := h.Output(ctx, nil, Kubectl("--request-timeout=10s", "get", "--raw=/api/v1/nodes")...)
	if err != nil {
		return nil, err
	}
	var list corev1.NodeList
	err = json.Unmarshal([]byte(output), &list)
	return list.Items, err
}

// is goes by address as well as name, since a node may be given any name.
func (h *Host) is(node corev1.Node) bool {
	return node.Name == h.Name || slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool {
		return address.Address == h.IP().String() || address.Address == h.IPv6().String()
	})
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
	err = poll(ctx, 90*time.Second, func() error {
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
			if err := host.WriteFile("/etc/cni/net.d/10-sandbox.conflist", bridgeConfig(own), 0o644); err != nil {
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

func bridgeConfig(prefixes []netip.Prefix) []byte {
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

// WaitReady waits until a control plane reports each of the hosts as a Ready node, in its present boot.
func WaitReady(ctx context.Context, timeout time.Duration, controlPlane *Host, hosts []*Host) error {
	return poll(ctx, timeout, func() error {
		nodes, err := controlPlane.nodes(ctx)
		if err != nil {
			return err
		}
		for _, host := range hosts {
			if err := host.ready(nodes); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *Host) ready(nodes []corev1.Node) error {
	// A node that lost power stays Ready for most of a minute, so only a report since its boot counts.
	booted, err := h.initProcess().startTime()
	if err != nil {
		return fmt.Errorf("host %s is stopped", h.Name)
	}
	state := "it has not registered"
	for _, node := range nodes {
		for _, condition := range node.Status.Conditions {
			switch {
			case !h.is(node) || condition.Type != corev1.NodeReady:
			case condition.Status != corev1.ConditionTrue:
				state = condition.Message
			case condition.LastHeartbeatTime.Time.Before(booted.Truncate(time.Second)):
				state = "it has not reported since it booted"
			default:
				return nil
			}
		}
	}
	return finding.Errorf("", "node %s is not Ready", h.Name).Quoting(state).
		Next("see `slipway sandbox exec --name %s %s journalctl -u kubelet`", h.sandbox.Name, h.Name)
}
