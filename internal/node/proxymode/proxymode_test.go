package proxymode

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"slipway/internal/config"
)

func TestAModeKeepsItsOwnChainsAndThoseOfOthers(t *testing.T) {
	usedBy := map[string][]Mode{
		"nat/KUBE-SERVICES":           {IPTables, IPVS},
		"nat/KUBE-POSTROUTING":        {IPTables, IPVS},
		"filter/KUBE-FORWARD":         {IPTables, IPVS},
		"filter/KUBE-SERVICES":        {IPTables},
		"nat/KUBE-NODEPORTS":          {IPTables},
		"nat/KUBE-SEP-ABC":            {IPTables},
		"mangle/KUBE-PROXY-CANARY":    {IPTables},
		"nat/KUBE-NODE-PORT":          {IPVS},
		"filter/KUBE-IPVS-FILTER":     {IPVS},
		"filter/KUBE-FIREWALL":        {IPTables, IPVS, NFTables},
		"nat/KUBE-KUBELET-CANARY":     {IPTables, IPVS, NFTables},
		"mangle/KUBE-IPTABLES-HINT":   {IPTables, IPVS, NFTables},
		"filter/KUBE-ROUTER-FORWARD":  {IPTables, IPVS, NFTables},
		"filter/KUBE-POD-FW-ABC":      {IPTables, IPVS, NFTables},
		"nat/CNI-HOSTPORT-MASQ":       {IPTables, IPVS, NFTables},
		"filter/KUBE-NWPLCY-DEFAULT":  {IPTables, IPVS, NFTables},
		"nat/FLANNEL-POSTRTG":         {IPTables, IPVS, NFTables},
		"filter/KUBE-PROXY-FIREWALL":  {IPTables, IPVS},
		"nat/KUBE-LOAD-BALANCER":      {IPVS},
		"filter/KUBE-IPVS-OUT-FILTER": {IPVS},
	}
	for chain, modes := range usedBy {
		table, name, _ := strings.Cut(chain, "/")
		for _, mode := range []Mode{IPTables, IPVS, NFTables} {
			if deleted := unusedBy(mode).HasChain(table, name); deleted == slices.Contains(modes, mode) {
				t.Errorf("in %s mode, is %s deleted? %t", mode, chain, deleted)
			}
		}
	}
	if kept := unusedBy(IPVS); kept.IPVSLink != "" || kept.SetPrefixes != nil || unusedBy(NFTables).Tables != nil {
		t.Error("a mode would lose its own link, sets or tables")
	}
}

func specWith(settings string) *config.Spec {
	return &config.Spec{KubeProxy: config.ParseDocument([]byte(settings))}
}

func TestTheCostFollowsBothConfigs(t *testing.T) {
	for _, c := range []struct {
		from, to    string
		says, omits []string
	}{
		{"mode: ''", "mode: nftables", []string{"127.0.0.1", "nodePortAddresses", "tcpBeLiberal"}, []string{"scheduler", "masqueradeAll"}},
		{"mode: iptables", "{mode: nftables, nodePortAddresses: [localhost], iptables: {masqueradeAll: true}}",
			[]string{"nftables.masqueradeAll"}, []string{"127.0.0.1", "nodePortAddresses"}},
		{"{mode: ipvs, ipvs: {scheduler: lc, strictARP: true}}", "mode: nftables", []string{"scheduler lc", "strictARP", "break"}, []string{"127.0.0.1"}},
		{"mode: nftables", "mode: iptables", []string{"new connections"}, []string{"NodePorts", "IPVS"}},
	} {
		cost := strings.Join(Cost(specWith(c.from), specWith(c.to)).Evidence, "\n")
		for _, part := range slices.Concat(c.says, c.omits) {
			if strings.Contains(cost, part) != slices.Contains(c.says, part) {
				t.Errorf("from %s to %s, %q is wrongly there or missing:\n%s", c.from, c.to, part, cost)
			}
		}
	}
	if Changes(specWith("mode: ''"), specWith("mode: iptables")) {
		t.Error("the default, spelt out, counts as a change")
	}
}

func TestMetricsAddress(t *testing.T) {
	for settings, want := range map[string]string{
		"bindAddress: 0.0.0.0":                 "127.0.0.1:10249",
		"bindAddress: '::'":                    "[::1]:10249",
		"metricsBindAddress: 0.0.0.0":          "0.0.0.0:10249",
		"metricsBindAddress: 192.0.2.10:19249": "192.0.2.10:19249",
	} {
		if got := metricsAddress(specWith(settings).KubeProxy); got != want {
			t.Errorf("with %s: %s, want %s", settings, got, want)
		}
	}
}

func TestANoteOfAnotherVersionIsRefused(t *testing.T) {
	set := &appsv1.DaemonSet{}
	set.Annotations = map[string]string{annotationChange: `{"version": 2, "to": "nftables", "proved": true}`}
	if change, err := ChangeOf(set); err == nil || change.Proved || !Underway(set) {
		t.Errorf("got %v and %v", change, err)
	}
}
