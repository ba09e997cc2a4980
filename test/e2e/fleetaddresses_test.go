//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"slipway/test/harness"
)

// TestEveryControlPlaneHasANewAddress is a site whose DHCP server has forgotten its leases.
func TestEveryControlPlaneHasANewAddress(t *testing.T) {
	lab := harness.New(t)
	f, hosts := threeControlPlanes(lab, upgradeTo)
	f.settings = ""
	wantStatus(t, f.start(t, "diff").Wait(), 1)
	built := lab.SlipwayOnTerminal("apply", "-f", "fleet.yaml", "--yes").Wait()
	wantStatus(t, built, 0, "steps are done\r\n", "\x1b[J", "The fleet now runs this config")
	t.Logf("the terminal got %q", built.Stdout)
	renumber := func(h *harness.Host, from, to string) {
		h.Shell(`link=$(ip -o -4 address show to ` + from + ` | awk '{print $2}')
			ip address del ` + from + `/24 dev $link
			ip address add ` + to + `/24 dev $link
			ip route replace default via ` + harness.MachineIP + `
			kill -9 $(pidof etcd kube-apiserver) || true
			systemctl restart kubelet`)
	}
	leased := func(i int) string { return fmt.Sprintf("192.0.2.%d", 70+i) }
	text := readText(t, f.path("fleet.yaml"))
	for i, h := range hosts {
		renumber(h, h.IP, leased(i))
		text = strings.ReplaceAll(text, h.IP, leased(i))
	}
	f.write(t, "moved.yaml", text)

	examined := lab.Slipway("doctor", "-f", "moved.yaml", "--accept-new-host-keys").Wait()
	t.Log(examined)
	wantContains(t, examined.String(), "no longer has "+hosts[2].IP, "reset none")
	if said := examined.String(); strings.Contains(said, "sshd") || strings.Contains(said, "slipway reset") {
		t.Error("sshd is blamed, or a reset is advised")
	}

	for i, h := range hosts {
		renumber(h, leased(i), h.IP)
	}
	for _, h := range hosts {
		h.Shell("timeout 150 sh -c 'until kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz; do sleep 1; done'")
	}
	f.wantSettled(t, hosts...)
}
