// Package surveytest makes snapshots for the tests of planners and guards.
package surveytest

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
	"slipway/internal/identity"
	"slipway/internal/render"
)

// The version that a Fleet has, and the next.
const Older, Newer = "v1.33.4", "v1.34.3"

// Fleet is a snapshot that a test may change.
type Fleet struct{ *survey.Snapshot }

// Bare has hosts with nothing on them. A name that starts with c is a control plane's, and its digit ends its address.
func Bare(names string) Fleet {
	rollout := config.Rollout{Workers: 2, DrainTimeout: &metav1.Duration{}}
	f := Fleet{&survey.Snapshot{Fleet: &inventory.Fleet{File: &config.File{Name: "f"}, Fleet: config.Fleet{Rollout: rollout}}}}
	f.List(names)
	return f
}

// List adds bare hosts.
func (f Fleet) List(names string) {
	for name := range strings.FieldsSeq(names) {
		line := &inventory.Line{FleetHost: config.FleetHost{Name: name, Role: config.WorkerRole, Address: "192.0.2.2" + name[1:], Bundle: "b.tar"}}
		if name[0] == 'c' {
			line.Role, line.Address = config.ControlPlaneRole, "192.0.2.1"+name[1:]
		}
		line.Supply = inventory.Supply{Name: line.Bundle, Version: Older}
		f.Hosts = append(f.Hosts, &survey.Host{Line: line, Facts: agent.Facts{Name: name, Address: line.Address, OwnAddresses: []string{line.Address}}})
	}
}

// Built is a Bare fleet after its first apply.
func Built(names string) Fleet {
	f := Bare(names)
	c := &survey.Cluster{Identity: identity.Cluster{CAs: []string{"ca"}}, Lead: f.Hosts[0], Spec: &config.Spec{}}
	f.Cluster = c
	c.Spec.Cluster.KubernetesVersion = Older
	if len(f.Hosts.ControlPlanes()) > 1 {
		c.Spec.Cluster.ControlPlaneEndpoint = config.BalancerEndpoint
	}
	var nodes []corev1.Node
	for i, h := range f.Hosts {
		h.Facts.Joined, h.Facts.Cluster, h.Facts.Kubelet = true, c.Identity, Older
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.Name}, Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: Older},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.Address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}}
		if h.ControlPlane() {
			node.Labels = map[string]string{render.LabelControlPlane: ""}
			h.Facts.Endpoint = &config.APIEndpoint{AdvertiseAddress: h.Address, BindPort: 6443}
			h.Facts.APIServer = Older
			h.Facts.PeerURLs = []string{"https://" + h.Address + ":2380"}
			c.Etcd = append(c.Etcd, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(100 + i), Name: h.Name, PeerURLs: h.Facts.PeerURLs}})
		}
		nodes = append(nodes, node)
	}
	c.SetNodes(nodes)
	return f
}

// Host finds one by its name.
func (f Fleet) Host(name string) *survey.Host {
	return f.Hosts.Where(func(h *survey.Host) bool { return h.Name == name })[0]
}

// Member finds one by its name.
func (f Fleet) Member(name string) *etcd.MemberHealth {
	return &f.Cluster.Etcd[slices.IndexFunc(f.Cluster.Etcd, func(m etcd.MemberHealth) bool { return m.Name == name })]
}

// WantVersion gives every host a bundle of a version.
func (f Fleet) WantVersion(version string) {
	for _, h := range f.Hosts {
		h.Supply.Version = version
	}
}

// CutOff makes a host absent and unreachable.
func (f Fleet) CutOff(name string) {
	h := f.Host(name)
	h.State, h.Unreachable, h.Facts = config.Absent, errors.New("no route"), agent.Facts{}
}
