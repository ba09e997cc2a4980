package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheFamiliesOfACluster(t *testing.T) {
	for want, networking := range map[string]Networking{
		"[IPv4]":      {},
		"[IPv6]":      {ServiceSubnet: "fd00:96::/112", PodSubnet: "fd00:244::/56"},
		"[IPv4 IPv6]": {PodSubnet: "fd00:244::/56,10.244.0.0/16"},
		"[IPv6 IPv4]": {ServiceSubnet: "fd00:96::/112,10.96.0.0/16"},
	} {
		if got := fmt.Sprint(networking.Families()); got != want {
			t.Errorf("%+v has %s, want %s", networking, got, want)
		}
	}
}

func TestAHostsTwoAddresses(t *testing.T) {
	const text = `apiVersion: slipway/v1alpha1
kind: Fleet
hosts:
- {address: a, role: control-plane, nodeIP: "192.0.2.1,2001:db8::1"}
- {address: b, role: worker, nodeIP: "%s"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {serviceSubnet: "10.96.0.0/16,fd00:96::/112"}
`
	for nodeIP, want := range map[string]string{
		"192.0.2.2,2001:db8::2":  "",
		"192.0.2.2, 2001:db8::2": "not an IP address",
		"192.0.2.2,":             "not an IP address",
		"192.0.2.2,192.0.2.3":    "one address of each family",
		"2001:db8::2,192.0.2.2":  "first service range is IPv4",
		"192.0.2.2,2001:db8::1":  "as it is in hosts[0]",
	} {
		file, _ := Load("f", fmt.Appendf(nil, text, nodeIP))
		_, found := file.FleetConfig()
		if got := fmt.Sprint(found); want == "" && len(found) > 0 || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", nodeIP, got, want)
		}
	}
}
