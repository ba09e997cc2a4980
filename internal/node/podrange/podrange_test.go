package podrange

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/render"
)

const (
	clusterHead  = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n"
	settingsHead = "apiVersion: slipway/v1alpha1\nkind: Settings\n"
	proxyHead    = "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
	flannel      = "podNetwork: flannel\n"
)

func pods(subnet string) string { return "networking: {podSubnet: \"" + subnet + "\"}\n" }

// changeOf leads from a cluster on 10.244.0.0/16, whose one Node has 10.244.3.0/24.
func changeOf(t *testing.T, settings, file string, note *config.PodRangeChange) Change {
	t.Helper()
	facts := config.Facts{Program: "slipway", Hostname: "cp1", CRISocket: "unix:///run/containerd/containerd.sock", KubeletVersion: "v1.34.3"}
	stored := config.Stored{Cluster: clusterHead + pods("10.244.0.0/16"), Settings: settingsHead + settings}
	c := Change{Networks: map[string][]netip.Prefix{"eth0": {netip.MustParsePrefix("192.0.2.10/24")}}}
	var found finding.List
	if c.Stored, found = config.StoredSpec(facts, stored, config.NodeRegistrationOptions{}, &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443}); c.Stored == nil {
		t.Fatal(found)
	}
	c.File, _ = config.Load("new.yaml", []byte(clusterHead+file))
	c.File.PodRangeChange = note
	if c.Next, found = c.File.ChangeSpec(c.Stored, facts, config.NodeDocument{}); found.Err() != nil {
		t.Fatal(found)
	}
	c.Nodes = []corev1.Node{{
		ObjectMeta: metav1.ObjectMeta{Name: "w1"},
		Spec:       corev1.NodeSpec{PodCIDR: "10.244.3.0/24"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "198.51.100.7"}}},
	}}
	return c
}

func controllerManager(t *testing.T, spec *config.Spec) *corev1.Pod {
	t.Helper()
	pod, err := render.StaticPod(spec, layout.ControllerManager)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestWhichRangesAreRefused(t *testing.T) {
	away := &config.PodRangeChange{From: "10.244.0.0/16", To: "172.28.0.0/16"}
	flag := func(name, value string) string {
		return "controllerManager: {extraArgs: [{name: " + name + ", value: \"" + value + "\"}]}\n"
	}
	for name, test := range map[string]struct {
		settings, file string
		note           *config.PodRangeChange
		ignored        []string
		// says is empty for a change that is allowed.
		says string
	}{
		"wider":                           {settings: flannel, file: pods("10.244.0.0/15")},
		"narrower, with every Node":       {settings: flannel, file: pods("10.244.0.0/22")},
		"narrower, without a Node":        {settings: flannel, file: pods("10.244.0.0/23"), says: "1 Node(s) do not fit"},
		"another, without a fleet":        {settings: flannel, file: pods("172.28.0.0/16"), says: "1 Node(s) do not fit"},
		"another, in a fleet":             {settings: flannel, file: pods("172.28.0.0/16"), note: away},
		"allocation asked for by a flag":  {settings: flannel, file: pods("172.28.0.0/16") + flag("allocate-node-cidrs", "true"), note: away},
		"a third range":                   {settings: flannel, file: pods("172.29.0.0/16"), note: away, says: "is unfinished"},
		"over the Services":               {settings: flannel, file: pods("10.0.0.0/8"), says: "the Service range 10.96.0.0/12"},
		"over the host's network":         {settings: flannel, file: pods("192.0.0.0/16"), says: "the network 192.0.2.0/24"},
		"over another node":               {settings: flannel, file: pods("198.51.0.0/16"), says: "198.51.100.7 of the node w1"},
		"a flag that stays":               {settings: flannel, file: pods("10.244.0.0/15") + flag("cluster-cidr", "10.244.0.0/16"), says: "a flag or a patch"},
		"kube-proxy's own range":          {settings: flannel, file: pods("10.244.0.0/15") + proxyHead + "clusterCIDR: 10.244.0.0/16\n", says: "kube-proxy"},
		"another network":                 {file: pods("10.244.0.0/15"), says: "not slipway's flannel"},
		"another network, prepared":       {file: pods("10.244.0.0/15"), ignored: []string{"PodNetwork"}},
		"another network, another range":  {file: pods("172.28.0.0/16"), ignored: []string{"all"}, says: "1 Node(s) do not fit"},
		"a network with its own ranges":   {file: pods("172.28.0.0/16") + flag("allocate-node-cidrs", "false"), ignored: []string{"PodNetwork"}},
		"another network, with a fleet's": {file: pods("172.28.0.0/16"), note: away, says: "must be flannel"},
	} {
		t.Run(name, func(t *testing.T) {
			c := changeOf(t, test.settings, test.file, test.note)
			c.Ignored = test.ignored
			found := append(c.Check(), c.CheckControllerManager(controllerManager(t, c.Stored), controllerManager(t, c.Next))...).With(finding.Error)
			if (len(found) == 0) != (test.says == "") || !strings.Contains(found.Error(), test.says) {
				t.Errorf("want %q, got %q", test.says, found.Error())
			}
		})
	}
}

func TestKubeProxyFollowsTheRange(t *testing.T) {
	const subnet = "172.28.0.0/16"
	state := func(spec *config.Spec) string {
		return spec.KubeProxy.String("detectLocalMode") + "|" + spec.KubeProxy.String("clusterCIDR")
	}
	if got := state(changeOf(t, flannel, pods("10.244.0.0/15"), nil).Next); got != "|10.244.0.0/15" {
		t.Errorf("with a wider range it has %s", got)
	}

	c := changeOf(t, flannel, pods(subnet), &config.PodRangeChange{From: "10.244.0.0/16", To: subnet})
	if got := state(c.Next); got != "NodeCIDR|10.244.0.0/16" {
		t.Errorf("half way it has %s", got)
	}
	c.File.PodRangeChange = &config.PodRangeChange{}
	settled, _ := c.File.ChangeSpec(c.Next, c.Next.Facts, config.NodeDocument{})
	if got := state(settled); got != "|"+subnet || settled.Settings.PodRangeChange != nil {
		t.Errorf("in the end it has %s, and the note %v", got, settled.Settings.PodRangeChange)
	}
}

func TestWhatFlannelServesHalfWay(t *testing.T) {
	for change, want := range map[config.PodRangeChange]string{
		{From: "10.244.0.0/16", To: "172.28.0.0/16"}:                            "172.28.0.0/16 10.244.0.0/16",
		{From: "10.244.0.0/16", To: "10.244.128.0/17"}:                          "10.244.0.0/16 10.244.0.0/16",
		{From: "10.244.0.0/16", To: "10.244.0.0/16,fd00::/56"}:                  "10.244.0.0/16 10.244.0.0/16",
		{From: "10.244.0.0/16,fd00::/56", To: "10.244.0.0/15"}:                  "10.244.0.0/15 10.244.0.0/15",
		{From: "10.244.0.0/16", To: "10.244.0.0/16,fd00::/56", NodesDone: true}: "10.244.0.0/16,fd00::/56 10.244.0.0/16,fd00::/56",
	} {
		if current, former := change.FlannelNetworks(); current.String()+" "+former.String() != want {
			t.Errorf("%+v: got %s and %s", change, current, former)
		}
	}
}
