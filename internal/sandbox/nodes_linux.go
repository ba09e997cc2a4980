package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/render"
	"slipway/internal/wait"
)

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

// WaitReady waits until a control plane reports each of the hosts as a Ready node, in its present boot.
func WaitReady(ctx context.Context, timeout time.Duration, controlPlane *Host, hosts []*Host) error {
	return wait.Every(300*time.Millisecond).Until(ctx, timeout, func(context.Context) error {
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
		switch condition := render.Readiness(&node); {
		case !h.is(node):
		case condition.Status != corev1.ConditionTrue:
			state = condition.Message
		case condition.LastHeartbeatTime.Time.Before(booted.Truncate(time.Second)):
			state = "it has not reported since it booted"
		default:
			return nil
		}
	}
	return finding.Errorf("", "node %s is not Ready", h.Name).Quoting(state).
		Next("see `slipway sandbox exec --name %s %s journalctl -u kubelet`", h.sandbox.Name, h.Name)
}
