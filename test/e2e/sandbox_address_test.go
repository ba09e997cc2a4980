//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/test/harness"
)

func TestSandboxHostsMove(t *testing.T) {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"a", "b"}, harness.Bare())
	a, b := hosts[0], hosts[1]
	check := func(h *harness.Host, want string) {
		t.Helper()
		addresses := h.Shell(`ip -4 -o address show dev eth0 | awk '{print $4}'`)
		if strings.TrimSpace(addresses) != want+"/24" || h.IP != want || !strings.Contains(h.ReadFile("/etc/hosts"), want+" "+h.Name) {
			t.Errorf("%s has %q and is known as %s; want %s", h.Name, addresses, h.IP, want)
		}
		for _, from := range hosts {
			from.Run("timeout", "20", "bash", "-c", "until exec 3<>/dev/tcp/"+want+"/22; do sleep 0.2; done")
		}
	}

	lab.BootAt(a, "198.51.100.10")
	check(a, "198.51.100.10")

	lab.AddAddress(b, "192.0.2.111")
	lab.KeepOnly(b, "192.0.2.111")
	check(b, "192.0.2.111")

	lab.KeepOnly(b, "198.51.100.11")
	check(b, "198.51.100.11")
	b.Stop()
	b.Boot()
	check(b, "198.51.100.11")
}
