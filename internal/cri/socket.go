package cri

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/layout"
)

// Detect finds the socket of the one runtime that is listening: containerd, CRI-O or cri-dockerd.
// With none it returns containerd's, and preflight says that nothing answers there.
func Detect(l layout.Layout) (string, error) { return detect(knownSockets(l)) }

// DefaultSocket is containerd's.
func DefaultSocket(l layout.Layout) string { return knownSockets(l)[0] }

func knownSockets(l layout.Layout) []string {
	if l.Windows() {
		return []string{"npipe:////./pipe/containerd-containerd", "npipe:////./pipe/cri-dockerd"}
	}
	return []string{"unix:///var/run/containerd/containerd.sock", "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock"}
}

func detect(candidates []string) (string, error) {
	found := slices.DeleteFunc(slices.Clone(candidates), func(socket string) bool { return !listening(socket) })
	switch len(found) {
	case 0:
		return candidates[0], nil
	case 1:
		return found[0], nil
	}
	return "", finding.Errorf("CRISocket", "more than one container runtime is listening: %s", strings.Join(found, ", ")).
		Next("choose one with --cri-socket, or with criSocket in the config file")
}

// listening connects, because a stopped runtime can leave its socket file behind.
func listening(socket string) bool {
	address, err := addressOf(socket)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	conn, err := dial(ctx, address)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// addressOf strips the scheme, which may be left out.
func addressOf(socket string) (string, error) {
	address := strings.TrimPrefix(socket, scheme)
	if address == "" || strings.Contains(address, "://") {
		return "", finding.Errorf("CRISocket", "%q is not a runtime's address on this system", socket).
			Next("set --cri-socket or criSocket to an address that starts with %s", scheme)
	}
	return address, nil
}
