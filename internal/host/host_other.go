//go:build !linux && !windows

package host

import (
	"context"
	"fmt"
	"runtime"
)

func notANode(what string) error {
	return fmt.Errorf("cannot %s on this system: a node runs Linux or Windows, and this is %s", what, runtime.GOOS)
}

// Kubelet fails: this system cannot be a node.
func Kubelet() (Service, error) { return nil, notANode("manage the kubelet") }

// Containerd fails: this system cannot be a node.
func Containerd() (Service, error) { return nil, notANode("manage containerd") }

// ServiceNamed fails: this system cannot be a node.
func ServiceNamed(name string) (Service, error) { return nil, notANode("manage " + name) }

// SystemdResolved is false: this system has no systemd.
func SystemdResolved(context.Context) bool { return false }

// UnmountBelow fails: this system cannot be a node.
func UnmountBelow(dir string, _ ...string) error { return notANode("unmount below " + dir) }

func removeContents(dir string) error { return notANode("empty " + dir) }
