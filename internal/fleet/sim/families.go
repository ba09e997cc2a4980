package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/ranges"
)

const podsIPv6, servicesIPv6 = "fd00:244::/56", "fd00:96::/112"

func hasIPv6(subnet string) bool { return strings.Contains(subnet, ":") }

func firstRange(subnet string) string {
	first, _, _ := strings.Cut(subnet, ",")
	return first
}

// withFirstRange replaces the IPv4 range of a subnet.
func withFirstRange(subnet, first string) string {
	return first + strings.TrimPrefix(subnet, firstRange(subnet))
}

func (f *file) addIPv6() {
	f.podSubnet = firstRange(f.podSubnet) + "," + podsIPv6
	f.serviceSubnet = firstRange(f.serviceSubnet) + "," + servicesIPv6
}

func (f *file) removeIPv6() {
	f.podSubnet, f.serviceSubnet = firstRange(f.podSubnet), firstRange(f.serviceSubnet)
}

// setPodSubnet takes the Services' IPv6 range away with the pods'.
func (f *file) setPodSubnet(subnet string) {
	if f.podSubnet = subnet; !hasIPv6(subnet) {
		f.removeIPv6()
	}
}

func (m *machine) ipv6Address() string { return fmt.Sprint("2001:db8::", m.number) }

// servedRanges are those of a Node in which flannel gives new pods addresses.
func (d *dataset) servedRanges(name string) string {
	own := d.podRangeOf(name)
	if !hasIPv6(own) {
		return own
	}
	networks, _ := specOf(d.stored).FlannelNetworks()
	return ranges.ListOf(own).InFamiliesOf(networks).String()
}

// testPodIPs are the addresses of a pod that starts now.
func (m *machine) testPodIPs(d *dataset) []corev1.PodIP {
	addresses := []corev1.PodIP{{IP: m.podAddress()}}
	if hasIPv6(d.servedRanges(m.name)) {
		addresses = append(addresses, corev1.PodIP{IP: fmt.Sprint("fd00:244::", m.number)})
	}
	return addresses
}

// serveDualStackPods lists a DaemonSet's pod for each Node that has IPv6, after the application's. It gives the code 0 for any other request.
func (w *world) serveDualStackPods(server *machine, request *http.Request) (code int, answer []byte) {
	if kube.Path(request.URL.Path) != kube.Pods || request.URL.Query().Has("fieldSelector") {
		return 0, nil
	}
	var list corev1.PodList
	for _, m := range w.machines {
		if m.podsIn == "" || !hasIPv6(server.view().podRangeOf(m.name)) {
			continue
		}
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "agent-" + m.name}}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
		pod.Spec.NodeName, pod.Status.Phase = m.name, corev1.PodRunning
		for _, prefix := range ranges.ListOf(m.podsIn) {
			pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: prefix.Addr().Next().String()})
		}
		list.Items = append(list.Items, pod)
	}
	if len(list.Items) == 0 {
		return 0, nil
	}
	var others corev1.PodList
	_ = json.Unmarshal(server.view().list(string(kube.Pods), ""), &others) // the model has just encoded it
	list.Items = slices.Concat(others.Items, list.Items)
	return http.StatusOK, []byte(encode(list))
}

func (t *task) prepareFamily() error {
	if err := t.open(node.NoJournal, condition.Prepare); err != nil {
		return err
	}
	return t.run(t.does(func() { t.m.forwardsIPv6 = true }))
}

func (t *task) clearFamily(family config.Family) error {
	if err := t.open(node.NoJournal, condition.Prepare); err != nil {
		return err
	}
	if hasIPv6(t.m.podsIn) || family != config.IPv6 {
		t.w.fail("%s loses flannel's rules for %s while its pods are in %s", t.m.name, family, t.m.podsIn)
	}
	return t.run(t.does(func() { t.m.forwardsIPv6 = false }))
}

// judgeNewFamily fails a run that gives IPv6 to the Node of a host which was not prepared.
func (w *world) judgeNewFamily(name string, own ranges.List) {
	if m := w.named(name); hasIPv6(own.String()) && m.podsIn != "" && !hasIPv6(m.podsIn) && !m.forwardsIPv6 {
		w.fail("the Node %s gets %s, and its host does not forward IPv6", name, own)
	}
}

// judgeServiceFamily fails a run that gives the Services IPv6 before the pods.
func (t *task) judgeServiceFamily(flag string) {
	if !hasIPv6(flag) || hasIPv6(t.m.flags.serviceSubnet) || t.w.newest().data.restoredFrom != 0 {
		return
	}
	for _, m := range t.w.machines {
		if m.up() && t.w.newest().data.hasNode(m.name) && m.podsIn != "" && !hasIPv6(m.podsIn) {
			t.w.fail("%s gets the Service range %s, and the pods of %s are in %s", t.m.name, flag, m.name, m.podsIn)
		}
	}
}
