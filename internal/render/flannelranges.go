package render

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/ranges"
)

// The places of the rules that join two pod ranges: a chain of iptables' nat table, or a table of nftables.
const (
	podRangesChain = "FLANNEL-SLIPWAY-RANGES"
	PodRangesTable = "slipway-pod-ranges"
)

// FlannelSubnetFile is where flanneld writes its node's ranges, as its pod sees it.
const FlannelSubnetFile = flannelRunDir + "/subnet.env"

// unjoinRanges removes those rules. Most nodes have none.
const unjoinRanges = `for tables in iptables ip6tables; do
  $tables -w -t nat -D POSTROUTING -j ` + podRangesChain + `
  $tables -w -t nat -F ` + podRangesChain + ` && $tables -w -t nat -X ` + podRangesChain + `
done 2>/dev/null
for family in ip ip6; do nft delete table $family ` + PodRangesTable + `; done 2>/dev/null
`

// startInEither lets flanneld find out which config is its node's: it exits at once if the Node's range lies outside its own.
const startInEither = `trap 'kill $daemon; wait $daemon; exit 0' TERM
sh ` + flannelConfigDir + `/flanneld.sh "$@" &
daemon=$!
wait $daemon
echo "trying the pod range that the cluster is leaving"
exec sh ` + flannelConfigDir + `/flanneld.sh "$@" --net-config-path=` + flannelConfigDir + `/former-net-conf.json
`

// in is the config with other ranges.
func (n flannelNetwork) in(networks ranges.List) flannelNetwork {
	for _, pods := range networks {
		if pods.Addr().Is4() {
			n.EnableIPv4, n.Network = true, pods.String()
		} else {
			n.EnableIPv6, n.IPv6Network = true, pods.String()
		}
	}
	return n
}

// flannelFiles are the keys of flannel's ConfigMap. While the Nodes move to another range, each runs flanneld with the range that it is in.
func flannelFiles(spec *config.Spec, network flannelNetwork, start string) map[string]string {
	text := func(n flannelNetwork) string {
		encoded, _ := json.MarshalIndent(n, "", "  ") // texts and flags always encode
		return string(encoded)
	}
	files := map[string]string{"net-conf.json": text(network), "cni.sh": flannelCNI, "start.sh": unjoinRanges + start}
	current, former := spec.FlannelNetworks()
	if !current.Equal(former) {
		files["former-net-conf.json"] = text(network.in(former))
		files["flanneld.sh"] = start
		files["start.sh"] = unjoinRanges + joinRanges(current, former, network.EnableNFTables) + startInEither
	}
	return files
}

// joinRanges keeps a pod's own address on what it sends to the other range, which flanneld would take for the outside world.
// NetworkPolicy goes by that address. What kube-proxy has marked for masquerading is left to it.
func joinRanges(current, former ranges.List, nftables bool) string {
	var lines []string
	for i, one := range current {
		other := former[i]
		if one == other {
			continue
		}
		tables, family := "iptables", "ip"
		if one.Addr().Is6() {
			tables, family = "ip6tables", "ip6"
		}
		if nftables {
			// A chain cannot end another table's. But only the first translation counts, and this one changes nothing.
			const rule = "%[1]s saddr %[2]s %[1]s daddr %[3]s meta mark & 0x4000 == 0 snat to %[1]s saddr;"
			rules := fmt.Sprintf(rule, family, one, other) + " " + fmt.Sprintf(rule, family, other, one)
			lines = append(lines, fmt.Sprintf("nft 'table %s %s { chain postrouting { type nat hook postrouting priority 99; %s }; }'", family, PodRangesTable, rules))
			continue
		}
		const rule = "%s -w -t nat -A " + podRangesChain + " -s %s -d %s -m mark ! --mark 0x4000/0x4000 -j ACCEPT"
		lines = append(lines,
			tables+" -w -t nat -N "+podRangesChain,
			fmt.Sprintf(rule, tables, one, other),
			fmt.Sprintf(rule, tables, other, one),
			tables+" -w -t nat -I POSTROUTING -j "+podRangesChain)
	}
	return "set -e\n" + strings.Join(lines, "\n") + "\nset +e\n"
}

// FlannelLinks are flannel's VXLAN interfaces, one for each IP family.
func FlannelLinks() []string { return []string{"flannel.1", "flannel-v6.1"} }

// ParseFlannelCNI reads the CNI config that flannel's pod has written: the node's own ranges, and those of the whole pod network.
func ParseFlannelCNI(content []byte) (own, networks ranges.List, err error) {
	var file struct {
		Plugins []struct {
			IPAM struct {
				Ranges [][]struct{ Subnet string }
				Routes []struct{ Dst string }
			}
		}
	}
	if err := json.Unmarshal(content, &file); err != nil {
		return nil, nil, err
	}
	for _, plugin := range file.Plugins {
		for _, one := range slices.Concat(plugin.IPAM.Ranges...) {
			own = append(own, ranges.ListOf(one.Subnet)...)
		}
		for _, route := range plugin.IPAM.Routes {
			networks = append(networks, ranges.ListOf(route.Dst)...)
		}
	}
	return own, networks, nil
}
