package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestEtcdMovesOutAndBackInTheStoredConfig(t *testing.T) {
	facts := Facts{Offline: true}
	const members = "etcd: {local: {dataDir: /srv/etcd, extraArgs: [{name: quota-backend-bytes, value: '8000000000'}]}}"
	stacked, _ := withSettings(t, members, "").InitSpec(facts)
	change := func(running *Spec, file *File, place *EtcdPlace) *Spec {
		t.Helper()
		file.EtcdPlace = place
		spec, found := file.ChangeSpec(running, facts, NodeDocument{})
		if err := found.Err(); err != nil {
			t.Fatal(err)
		}
		settings, _ := Marshal(&spec.Settings)
		stored, found := StoredSpec(facts, Stored{Cluster: string(spec.StoredCluster()), Settings: string(settings)}, NodeRegistrationOptions{}, nil)
		if stored == nil {
			t.Fatal(found)
		}
		return stored
	}

	endpoints := []string{"https://192.0.2.31:2379", "https://192.0.2.32:2379", "https://192.0.2.33:2379"}
	hosted := change(stacked, &File{}, &EtcdPlace{Endpoints: endpoints})
	if etcd := hosted.Cluster.Etcd; etcd.Local != nil || !slices.Equal(etcd.External.Endpoints, endpoints) || !hosted.HostedEtcd() {
		t.Fatalf("kubeadm would read %+v", etcd)
	}
	if own, _ := hosted.OwnDocuments(); !reflect.DeepEqual(own.Etcd, stacked.Cluster.Etcd) {
		t.Errorf("the members' settings are now %+v", own.Etcd)
	}

	copied, _ := Load("copy.yaml", hosted.StoredCluster())
	for name, file := range map[string]*File{"no document": {}, "the same documents": withSettings(t, members, ""), "the stored form": copied} {
		kept := change(hosted, file, nil)
		if !reflect.DeepEqual(kept.Cluster.Etcd, hosted.Cluster.Etcd) || !reflect.DeepEqual(kept.Settings.EtcdHosts, hosted.Settings.EtcdHosts) {
			t.Errorf("a file with %s gives %+v and %+v", name, kept.Cluster.Etcd, kept.Settings.EtcdHosts)
		}
	}
	if back := change(hosted, &File{}, &EtcdPlace{}); !reflect.DeepEqual(back.Cluster.Etcd, stacked.Cluster.Etcd) || back.Settings.EtcdHosts != nil {
		t.Errorf("the way back gives %+v and %+v", back.Cluster.Etcd, back.Settings.EtcdHosts)
	}
	if forged := change(stacked, withSettings(t, members, "etcdHosts: {members: {dataDir: /x}}"), nil); forged.Settings.EtcdHosts != nil {
		t.Error("a file has set the note")
	}
}

func TestAnEtcdHostsKubeletServesNobody(t *testing.T) {
	spec, _ := withSettings(t, "", "profile: hardened\nclusterKubeletArgs: [{name: cloud-provider, value: external}]").InitSpec(Facts{Offline: true})
	spec.Kubelet = spec.Kubelet.With(false, "failSwapOn").With("8Gi", "systemReserved", "memory")
	host := spec.OnEtcdHost()
	if serves, set := host.Kubelet.Bool("enableServer"); serves || !set {
		t.Error("its kubelet has a port, and would admit everyone")
	}
	if _, kept := host.Kubelet.Bool("failSwapOn"); !kept {
		t.Error("a setting of the machine is lost")
	}
	for _, key := range []string{"systemReserved", "rotateCertificates", "serverTLSBootstrap", "clusterDNS"} {
		if _, set := host.Kubelet.Get(key); set {
			t.Errorf("it has %s", key)
		}
	}
	if host.Settings.ClusterKubeletArgs != nil || host.Settings.SignsKubelets() {
		t.Errorf("it has the nodes' Settings: %+v", host.Settings)
	}
}

func TestListsOfEtcdHosts(t *testing.T) {
	lines := func(from, to int, more string) (text string) {
		for i := from; i <= to; i++ {
			text += fmt.Sprintf("- {address: 192.0.2.3%d, role: etcd%s}\n", i, more)
		}
		return text
	}
	const external = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd: {external: {endpoints: ['http://a:2379']}}\n"
	for _, c := range []struct {
		rest, want string
		refused    bool
	}{
		{lines(1, 3, ""), "", false},
		{lines(1, 5, ""), "", false},
		{lines(1, 3, ", state: absent"), "", false},
		{lines(1, 1, ""), "has one host with role: etcd", true},
		{lines(1, 4, ""), "has 4 hosts with role: etcd", true},
		{lines(1, 2, "") + lines(3, 3, ", state: absent"), "has 2 hosts with role: etcd", false},
		{lines(1, 3, ", labels: {a: b}"), "labels cannot be set with role: etcd", true},
		{lines(1, 3, ", pool: big") + "pools: {big: {kubelet: {maxPods: 9}}}\n", "which sets kubelet", true},
		{lines(1, 3, "") + external, "etcd.external cannot be set beside", true},
	} {
		file, _ := Load("fleet.yaml", []byte("apiVersion: slipway/v1alpha1\nkind: Fleet\nhosts:\n- {address: a, role: control-plane}\n"+c.rest))
		_, found := file.FleetConfig()
		said := len(found) > 0 && strings.Contains(found[0].Summary, c.want)
		if refused := found.Err() != nil; refused != c.refused || said != (c.want != "") {
			t.Errorf("%sgives %#v", c.rest, found)
		}
	}
}
