package creds

import (
	"strings"
	"testing"

	"slipway/internal/config"
)

func TestWhichOfEtcdsCertificatesAHostHas(t *testing.T) {
	external := config.ClusterConfiguration{Etcd: config.Etcd{External: &config.ExternalEtcd{}}}
	for want, inventory := range map[string]Inventory{
		"etcd-ca apiserver-etcd-client etcd-healthcheck-client etcd-peer etcd-server": {},
		"":                              {Cluster: external},
		"etcd-ca apiserver-etcd-client": {Cluster: external, HostedEtcd: true},
		"etcd-ca etcd-healthcheck-client etcd-peer etcd-server": {EtcdHost: true},
	} {
		var names, ofEtcd []string
		for _, ca := range inventory.Authorities() {
			names = append(names, ca.Name)
		}
		for _, leaf := range inventory.Renewables() {
			names = append(names, leaf.Name)
		}
		for _, name := range names {
			if strings.Contains(name, "etcd") || inventory.EtcdHost {
				ofEtcd = append(ofEtcd, name)
			}
		}
		if got := strings.Join(ofEtcd, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
