package harness

import (
	"errors"
	"io/fs"
	"net/netip"
)

// A host that is no VM can move to any free address in 192.0.2.0/24, or in 198.51.100.0/24, which is behind the gateway.
// New hosts get addresses below 192.0.2.100. The operator trusts the host's SSH key at each address that it gets.

// BootAt cuts the host's power, if it has any, and boots it at another IPv4 address for good.
// Stop all the hosts that swap addresses first.
func (l *Lab) BootAt(h *Host, ip string) {
	l.t.Helper()
	h.Stop()
	must(l.t, h.host.SetAddress(netip.MustParseAddr(ip)))
	h.IP = ip
	h.Boot()
	l.trustAt(h, ip)
}

// AddAddress gives a running host a further IPv4 address, until it loses power. Host.IP stays.
func (l *Lab) AddAddress(h *Host, ip string) {
	l.t.Helper()
	must(l.t, h.host.AddAddress(netip.MustParseAddr(ip)))
	l.trustAt(h, ip)
}

// KeepOnly takes Host.IP away from a running host, which has the given address instead, for good.
func (l *Lab) KeepOnly(h *Host, ip string) {
	l.t.Helper()
	must(l.t, h.host.SetAddress(netip.MustParseAddr(ip)))
	h.IP = ip
	l.trustAt(h, ip)
}

func (l *Lab) trustAt(h *Host, ip string) {
	l.t.Helper()
	key, err := h.host.ReadFile("/etc/ssh/ssh_host_ed25519_key")
	if errors.Is(err, fs.ErrNotExist) { // it has no sshd
		return
	}
	must(l.t, err)
	l.trust(ip, key)
}
