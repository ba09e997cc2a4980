package agent

import (
	"slices"
	"testing"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/firewall"
)

func TestEtcdsPortsOnANewHost(t *testing.T) {
	const file = "apiVersion: slipway/v1alpha1\nkind: Fleet\n" +
		"---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n" +
		"---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {criSocket: 'unix:///run/none.sock'}\n"
	hosted := &config.EtcdPlace{Endpoints: []string{config.EtcdClientURL("192.0.2.31")}}
	for name, c := range map[string]struct {
		role           config.Role
		place          *config.EtcdPlace
		founder        bool
		atFirst, atEnd bool
	}{
		"stacked":                   {role: config.ControlPlaneRole, atFirst: true, atEnd: true},
		"on the way back":           {role: config.ControlPlaneRole, place: &config.EtcdPlace{}, atFirst: true, atEnd: true},
		"founder beside etcd hosts": {role: config.ControlPlaneRole, place: hosted, founder: true, atFirst: true},
		"another beside etcd hosts": {role: config.ControlPlaneRole, place: hosted},
		"etcd host":                 {role: config.EtcdRole, place: hosted, atFirst: true, atEnd: true},
	} {
		t.Run(name, func(t *testing.T) {
			task := PreviewFirewall{Founder: c.founder}
			task.FileText, task.EtcdPlace = []byte(file), c.place
			task.Host = config.FleetHost{Name: "h", Role: c.role, NodeIP: "192.0.2.10"}
			first, last, err := task.specs(t.Context(), env{})
			if err != nil {
				t.Fatal(err)
			}
			open := func(spec *config.Spec) bool {
				return slices.ContainsFunc(check.ControlPlanePorts(spec), func(port firewall.Port) bool { return port.First == 2380 })
			}
			if open(first) != c.atFirst || open(last) != c.atEnd {
				t.Errorf("they are open at first: %t, and at the end: %t", open(first), open(last))
			}
		})
	}
}
