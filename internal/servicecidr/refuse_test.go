package servicecidr

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/ranges"
)

const noBitmap = "apiServer: {extraArgs: [{name: feature-gates, value: 'DisableAllocatorDualWrite=true'}]}\n"

// cluster is a config in brief. more are fields of the ClusterConfiguration, and settings those of the Settings.
type cluster struct{ version, subnet, more, settings string }

func (c cluster) text() string {
	if c.version == "" {
		c.version = "v1.34.3"
	}
	return "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: " + c.version +
		"\nnetworking: {podSubnet: 10.244.0.0/16, serviceSubnet: '" + c.subnet + "'}\n" + c.more +
		"---\napiVersion: slipway/v1alpha1\nkind: Settings\n" + c.settings
}

func (c cluster) resolve(t *testing.T, env ...corev1.EnvVar) (*config.Spec, finding.List) {
	t.Helper()
	file, found := config.Load("cluster.yaml", []byte(c.text()))
	if found.Err() != nil {
		t.Fatal(found)
	}
	spec, found := file.InitSpec(config.Facts{Program: "slipway", Offline: true, ProxyEnv: env})
	return spec, found.With(finding.Error)
}

func (c cluster) spec(t *testing.T) *config.Spec {
	t.Helper()
	spec, found := c.resolve(t)
	if len(found) > 0 {
		t.Fatal(found)
	}
	return spec
}

// wantFindings takes "" for none.
func wantFindings(t *testing.T, found finding.List, says string) {
	t.Helper()
	var text string
	for _, f := range found {
		text += strings.Join(slices.Concat([]string{f.Summary}, f.Evidence, []string{f.Remedy}), "\n")
	}
	if (text == "") != (says == "") || !strings.Contains(text, says) {
		t.Errorf("want %q, got:\n%s", says, text)
	}
}

func TestCheck(t *testing.T) {
	const small, large, dual, v133 = "10.96.0.0/24", "10.96.0.0/16", "10.96.0.0/24,fd00::/112", "v1.33.4"
	gateOff := "controllerManager: {extraArgs: [{name: feature-gates, value: MultiCIDRServiceAllocator=false}]}\n"
	emulating := "apiServer: {extraArgs: [{name: emulated-version, value: '1.32'}]}\n"
	noController := "controllerManager: {extraArgs: [{name: controllers, value: '*,-service-cidr-controller'}]}\n"
	for name, test := range map[string]struct {
		from, to      cluster
		earlier, says string
	}{
		"wider":         {from: cluster{subnet: small}, to: cluster{subnet: large}},
		"wider, lower":  {from: cluster{subnet: "10.96.1.0/24"}, to: cluster{subnet: "10.96.0.0/22"}, says: "10.96.1.0/24, and add [10.96.0.0/24, 10.96.2.0/23] to"},
		"elsewhere":     {from: cluster{subnet: small}, to: cluster{subnet: "10.97.0.0/24"}, says: "kube-system/kube-dns (10.96.0.10, which would become 10.97.0.10)"},
		"IPv6 first":    {from: cluster{subnet: small}, to: cluster{subnet: "fd00::/112," + large}, says: "set networking.serviceSubnet: 10.96.0.0/16,fd00::/112"},
		"too old":       {from: cluster{version: "v1.32.3", subnet: small}, to: cluster{version: "v1.32.3", subnet: large}, says: "acts as 1.32"},
		"old, the same": {from: cluster{version: "v1.32.3", subnet: small}, to: cluster{version: "v1.32.3", subnet: small}},
		"emulating":     {from: cluster{subnet: small, more: emulating}, to: cluster{subnet: large}, says: "acts as 1.32"},
		"gate off":      {from: cluster{version: v133, subnet: small}, to: cluster{version: v133, subnet: dual, more: gateOff}, says: "MultiCIDRServiceAllocator is off"},
		"no controller": {from: cluster{subnet: small, more: noController}, to: cluster{subnet: large}, says: "does not run service-cidr-controller"},

		"1.33, wider":             {from: cluster{version: v133, subnet: small}, to: cluster{version: v133, subnet: large}, says: "add DisableAllocatorDualWrite=true"},
		"1.33, wider with gate":   {from: cluster{version: v133, subnet: small}, to: cluster{version: v133, subnet: large, more: noBitmap}},
		"1.33, narrower at once":  {from: cluster{version: v133, subnet: large}, to: cluster{version: v133, subnet: small, more: noBitmap}, says: "first add"},
		"1.33, IPv6":              {from: cluster{version: v133, subnet: small}, to: cluster{version: v133, subnet: dual}},
		"1.33, no more IPv6":      {from: cluster{version: v133, subnet: dual}, to: cluster{version: v133, subnet: small}},
		"1.33, other IPv6 before": {from: cluster{version: v133, subnet: small}, to: cluster{version: v133, subnet: dual}, earlier: "fd01::/112", says: "bitmap"},
		"1.33, gate taken away":   {from: cluster{version: v133, subnet: large, more: noBitmap}, to: cluster{version: v133, subnet: large}, earlier: small, says: "keep it"},
	} {
		t.Run(name, func(t *testing.T) {
			wanted, _ := test.to.resolve(t) // an IPv6 range first is refused there too
			wantFindings(t, Check(test.from.spec(t), wanted, ranges.ListOf(test.earlier)), test.says)
		})
	}
}

func TestExtraRangesInAFile(t *testing.T) {
	for list, says := range map[string]string{
		"10.112.0.0/12, 172.20.0.0/28":   "",
		"'10.112.0.0/24,10.113.0.0/24'":  "not an address range",
		"10.112.0.1/24":                  "write 10.112.0.0/24",
		"11.0.0.0/11":                    "from /12 to /28",
		"11.0.0.0/29":                    "from /12 to /28",
		"127.0.0.0/24":                   "cannot dial",
		"'fd00::/112'":                   "has no IPv6 range",
		"10.96.0.0/15":                   "overlaps 10.96.0.0/16 of networking.serviceSubnet",
		"10.244.3.0/24":                  "overlaps the pod range",
		"10.112.0.0/16, 10.112.200.0/24": "also in this list",
		"192.0.2.0/24":                   "holds 192.0.2.100",
	} {
		file := cluster{subnet: "10.96.0.0/16", more: "controlPlaneEndpoint: 192.0.2.100:6443\n", settings: "extraServiceSubnets: [" + list + "]\n"}
		_, found := file.resolve(t)
		wantFindings(t, found, says)
	}
	_, found := cluster{version: "v1.32.3", subnet: "10.96.0.0/16", settings: "extraServiceSubnets: [10.112.0.0/24]\n"}.resolve(t)
	wantFindings(t, found, "first upgrade to 1.33")
}

func TestNoProxyGetsExtraRanges(t *testing.T) {
	for given, want := range map[string]string{
		".svc,10.96.0.0/16": ".svc,10.96.0.0/16,10.112.0.0/24",
		"10.0.0.0/8":        "10.0.0.0/8",
		"*":                 "*",
		"example.test":      "example.test",
	} {
		file := cluster{subnet: "10.96.0.0/16", settings: "extraServiceSubnets: [10.112.0.0/24]\n"}
		spec, _ := file.resolve(t, corev1.EnvVar{Name: "no_proxy", Value: given})
		if got := spec.Facts.ProxyEnv[0].Value; got != want {
			t.Errorf("%q became %q, want %q", given, got, want)
		}
	}
}

func TestANewPartMustBeFree(t *testing.T) {
	node := corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "10.96.0.200"}, {Address: "10.96.2.7"}}}}
	node.Spec.PodCIDRs = []string{"10.96.4.0/24"}
	for subnet, says := range map[string]string{
		"10.96.0.0/23": "", // the cluster has lived with the first address
		"10.96.0.0/22": "10.96.2.0/23, which overlaps the hosts' address 10.96.2.7",
		"10.96.0.0/21": "10.96.4.0/22, which overlaps the pod range 10.96.4.0/24",
	} {
		change := Change{stored: cluster{subnet: "10.96.0.0/24"}.spec(t), wanted: cluster{subnet: subnet}.spec(t)}
		wantFindings(t, change.checkOverlaps([]corev1.Node{node}, nil), says)
	}
}
