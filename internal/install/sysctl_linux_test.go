package install

import (
	"os"
	"strings"
	"testing"
)

func TestForwardingKeepsAdvertisedRoutes(t *testing.T) {
	h := newHost(t)
	const conf, zeros = "/proc/sys/net/ipv6/conf/", "00000000000000000000000000000000"
	route := func(flags, device string) string {
		return strings.Join([]string{zeros, "00", zeros, "00", zeros, "00000400", "00000001", "00000000", flags, device}, " ") + "\n"
	}
	h.write(h.root+"/proc/net/ipv6_route", route("00450003", "eth0.7")+route("00000003", "static")+route("00450003", "networkd"))
	for device, value := range map[string]string{"eth0.7": "1\n", "static": "1\n", "networkd": "0\n"} {
		h.write(h.root+conf+device+"/accept_ra", value)
	}
	from := h.bundle("1")
	h.install(from, Options{Want: Want{IPv6: true}})
	h.want(h.root+conf+"eth0.7/accept_ra", "2\n")
	h.want(h.root+conf+"static/accept_ra", "1\n")
	h.want(h.root+conf+"networkd/accept_ra", "0\n")
	atBoot, _ := os.ReadFile(h.root + sysctlFile)
	if !strings.Contains(string(atBoot), "net.ipv6.conf.eth0/7.accept_ra = 2\nnet.ipv6.conf.all.forwarding = 1\n") {
		t.Errorf("the next boot gets:\n%s", atBoot)
	}
	if again := h.install(from, Options{}); len(again.Changes) > 0 {
		t.Errorf("a second run did %q", again.Changes)
	}
}
