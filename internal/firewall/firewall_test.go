package firewall

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/host"
)

// fakeUFW keeps rules as ufw does. The real firewalls are in test/e2e.
type fakeUFW struct {
	rules []string
	// commandsLeft is how many changes run before the last one's answer is lost. A negative number is no limit.
	commandsLeft int
}

func (f *fakeUFW) run(_ context.Context, _ string, args ...string) (string, error) {
	text := strings.TrimSuffix(strings.Join(args, " "), " comment slipway")
	switch {
	case text == "show added":
		return "Added user rules (see 'ufw status' for running firewall):\nufw " + strings.Join(f.rules, "\nufw "), nil
	case strings.Contains(text, "delete "):
		f.rules = slices.DeleteFunc(f.rules, func(rule string) bool { return rule == strings.Replace(text, "delete ", "", 1) })
	default:
		f.rules = append(f.rules, text)
	}
	f.commandsLeft--
	if f.commandsLeft == 0 {
		return "", errors.New("killed")
	}
	return "", nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func hostWith(t *testing.T, f *fakeUFW) Host {
	h := Host{Root: t.TempDir(), Run: f.run, Has: func(program string) bool { return program == ufwProgram }}
	write(t, h.Root+"/etc/ufw/ufw.conf", "ENABLED=yes\n")
	write(t, h.Root+ufwDefaults, "IPV6=yes\nDEFAULT_OUTPUT_POLICY=\"ACCEPT\"\n")
	return h
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, parseSource(text))
	}
	return all
}

func goalWith(nodes ...string) Goal {
	needs := Needs{
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.10")}, Pods: prefixes("10.244.0.0/16"), IPv4: true,
		Ports: []Port{{"tcp", 6443, 6443, Anyone}, {"tcp", 10250, 10250, Nodes}},
	}
	return Goal{needs, Peers{Nodes: prefixes(nodes...)}}
}

func TestAKilledRunLeavesOnlyTheOperatorsRules(t *testing.T) {
	theirs := []string{"limit 22/tcp", "allow log 6443/tcp comment 'mine'"}
	for killAt := 1; killAt <= 10; killAt++ {
		f := &fakeUFW{rules: slices.Clone(theirs), commandsLeft: killAt}
		h := hostWith(t, f)
		open := func() error {
			difference, _, err := h.Compare(t.Context(), goalWith("192.0.2.10", "192.0.2.11"))
			must(t, err)
			return h.Open(t.Context(), difference.Add)
		}
		closeAll := func() error {
			added, err := h.Added()
			must(t, err)
			return h.Close(t.Context(), append(added, Rule{Tool: UFW, Text: "allow 6443/tcp"}))
		}
		first, second := open(), closeAll()
		if first == nil && second == nil {
			t.Fatalf("command %d was never reached", killAt)
		}
		must(t, closeAll())
		if !slices.Equal(f.rules, theirs) || host.Exists(h.recordPath()) {
			t.Errorf("killed at command %d, it leaves %q", killAt, f.rules)
		}
	}
}

func TestAHostThatLeavesIsLetInUntilTheEnd(t *testing.T) {
	h := hostWith(t, &fakeUFW{})
	difference, _, err := h.Compare(t.Context(), goalWith("192.0.2.10"), goalWith("192.0.2.10", "192.0.2.11", "2001:db8::11"))
	must(t, err)
	passing := Rule{Tool: UFW, Text: "allow from 192.0.2.11 to any port 10250 proto tcp"}
	if !slices.Contains(difference.Add, passing) || !slices.Equal(difference.Remove, []Rule{passing}) {
		t.Errorf("%+v", difference)
	}
}

func TestUFWNeverReplacesTheOperatorsRule(t *testing.T) {
	difference, obstacles, err := hostWith(t, &fakeUFW{rules: []string{"deny 6443/tcp"}}).Compare(t.Context(), goalWith())
	must(t, err)
	if len(obstacles) != 1 || obstacles[0].Remedy != "ufw delete deny 6443/tcp" || strings.Contains(fmt.Sprint(difference), "6443") {
		t.Errorf("%+v, %+v", obstacles, difference)
	}
}

func TestTheRecord(t *testing.T) {
	h := hostWith(t, &fakeUFW{})
	write(t, h.recordPath(), `{"version": 1,
		"added": [{"tool": "firewalld", "zone": "z", "kind": "source", "permanent": true, "text": "::1"}]}`)
	if added, err := h.Added(); err != nil || !slices.Equal(added, []Rule{{Firewalld, "z", sourceKind, true, "::1"}}) {
		t.Errorf("version 1 reads as %+v: %v", added, err)
	}
	for _, content := range []string{`{"version": 2}`, `{"vers`} {
		write(t, h.recordPath(), content)
		if err := h.Open(t.Context(), []Rule{{Tool: UFW, Text: "allow 1/tcp"}}); err == nil {
			t.Errorf("%s was overwritten", content)
		}
	}
}

func TestBlocksCoverNoStranger(t *testing.T) {
	var addresses []netip.Addr
	for i := 10; i < 110; i++ {
		if i != 70 {
			addresses = append(addresses, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
		}
	}
	blocks := Blocks(slices.Concat(addresses, addresses, []netip.Addr{netip.MustParseAddr("2001:db8::1")}))
	for i := range 256 {
		address := netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})
		covered := slices.ContainsFunc(blocks, func(block netip.Prefix) bool { return block.Contains(address) })
		if covered != slices.Contains(addresses, address) {
			t.Errorf("%s is covered: %t", address, covered)
		}
	}
	if len(blocks) != 25 {
		t.Errorf("%d blocks: %s", len(blocks), blocks)
	}
}

func TestZones(t *testing.T) {
	const usual = "public (default, active)\n  target: default\n  interfaces: \ntrusted\n  target: ACCEPT\n"
	const (
		api     = `: rule port port="6443" protocol="tcp" accept`
		node    = `: rule family="ipv4" source address="192.0.2.11" `
		kubelet = node + `port port="10250" protocol="tcp" accept`
		pods    = "trusted: source 10.244.0.0/16"
	)
	for name, c := range map[string]struct {
		zones        string
		otherNetwork bool
		want         []string
		obstacle     string
	}{
		"default zone": {want: []string{"public" + api, "public" + kubelet, pods}},
		"interface":    {zones: "dmz\n  target: DROP\n  interfaces: eth+\n", want: []string{"dmz" + api, "dmz" + kubelet, pods}},
		"nodes in a zone of their own": {zones: "home\n  target: default\n  sources: 192.0.2.0/24\n",
			want: []string{"home" + api, "home" + kubelet, "public" + api, "public" + kubelet, pods}},
		"a ban stays": {zones: "drop\n  target: DROP\n  sources: 198.51.100.0/24\n", want: []string{"public" + api, "public" + kubelet, pods}},
		"pods in a wider source": {zones: "internal\n  target: default\n  sources: 10.0.0.0/8\n",
			want: []string{"internal" + api, "public" + api, "public" + kubelet}, obstacle: "internal"},
		"that source comes later": {zones: "internal\n  target: DROP\n  ingress-priority: 5\n  sources: 10.0.0.0/8\n",
			want: []string{"public" + api, "public" + kubelet, pods}},
		"pods have a zone": {zones: "work\n  target: ACCEPT\n  sources: 10.244.0.0/16\n", want: []string{"public" + api, "public" + kubelet}},
		"other network":    {otherNetwork: true, want: []string{"public" + api, "public" + node + "accept", pods, "trusted: source 192.0.2.11"}},
		"other network, and a forwarded port": {otherNetwork: true,
			zones: "dmz\n  target: default\n  interfaces: eth0\n  forward-ports: \n\tport=80:proto=tcp:toport=8080:toaddr=\n",
			want:  []string{"dmz" + api, "dmz" + node + "accept", pods}},
	} {
		t.Run(name, func(t *testing.T) {
			zones, goal := parseZones(usual+c.zones), goalWith("192.0.2.11")
			goal.Needs.OtherNetwork = c.otherNetwork
			f := firewalld{"public", zones, zones, func(netip.Addr) host.Interface { return host.Interface{Name: "eth0"} }}
			rules, obstacles := f.wanted(goal.Needs, goal.Peers)
			got := strings.ReplaceAll(strings.Join(Describe(rules), "\n"), "firewalld, zone ", "")
			if got != strings.Join(c.want, "\n") {
				t.Errorf("got:\n%s", got)
			}
			if (len(obstacles) > 0) != (c.obstacle != "") || !strings.Contains(fmt.Sprint(obstacles), c.obstacle) {
				t.Errorf("obstacles: %v", obstacles)
			}
		})
	}
}

func TestEtcdHostsReachOnlyEtcd(t *testing.T) {
	for _, otherNetwork := range []bool{false, true} {
		goal := goalWith("192.0.2.10")
		goal.Needs.Ports = append(goal.Needs.Ports, Port{"tcp", 2380, 2380, ControlPlanes})
		goal.Needs.OtherNetwork, goal.Peers.EtcdHosts = otherNetwork, prefixes("192.0.2.31")
		difference, _, err := hostWith(t, &fakeUFW{}).Compare(t.Context(), goal)
		must(t, err)
		own := slices.DeleteFunc(difference.Add, func(rule Rule) bool { return !strings.Contains(rule.Text, "192.0.2.31") })
		if !slices.Equal(own, []Rule{{Tool: UFW, Text: "allow from 192.0.2.31 to any port 2380 proto tcp"}}) {
			t.Errorf("with another network %t: %+v", otherNetwork, own)
		}
	}
}

func TestOnlyThoseWhoDialEtcdHostsAreLetOutToThem(t *testing.T) {
	peers := Peers{Nodes: prefixes("192.0.2.10", "192.0.2.20"), ControlPlanes: prefixes("192.0.2.10"), EtcdHosts: prefixes("192.0.2.31")}
	for want, needs := range map[string]Needs{
		"192.0.2.10 192.0.2.20":            {IPv4: true},
		"192.0.2.10 192.0.2.20 192.0.2.31": {IPv4: true, ControlPlane: true},
		"192.0.2.10 192.0.2.31":            {IPv4: true, EtcdHost: true},
	} {
		if got := strings.ReplaceAll(strings.Join(ufw{}.texts(needs, peers), " "), "allow out to ", ""); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
