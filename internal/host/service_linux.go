package host

import (
	"context"
	"errors"
	"os/exec"
)

// Kubelet returns the kubelet's service under systemd or OpenRC.
func Kubelet() (Service, error) { return ServiceNamed("kubelet") }

// Containerd returns containerd's service.
func Containerd() (Service, error) { return ServiceNamed("containerd") }

// ServiceNamed returns any service of this machine.
func ServiceNamed(name string) (Service, error) {
	_, noSystemctl := exec.LookPath("systemctl")
	_, noOpenRC := exec.LookPath("rc-service")
	// With both installed, the one that booted the machine counts.
	switch {
	case noSystemctl == nil && (BootedBySystemd() || noOpenRC != nil):
		return systemdUnit{name: name}, nil
	case noOpenRC == nil:
		return openRCService{name: name, stateDir: "/run/openrc", logDir: "/var/log"}, nil
	}
	return nil, errors.New("found no service manager: neither systemctl nor rc-service is on the PATH")
}

// SystemdResolved reports whether systemd-resolved is running, so that /etc/resolv.conf names a loopback stub.
func SystemdResolved(ctx context.Context) bool {
	state, _ := run(ctx, "systemctl", "is-active", "systemd-resolved")
	return state == "active" || state == "activating"
}
