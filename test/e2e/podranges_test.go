//go:build e2e && long && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/test/harness"
)

const (
	widerPods = "10.244.0.0/15"
	otherPods = "172.28.0.0/16"
)

// echoEverywhere runs a pod on every node, which answers with the address that it was called from. No drain moves it.
const echoEverywhere = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: echo}
spec:
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
      - name: main
        image: "` + harness.BusyboxImage + `"
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/cgi-bin
          printf '#!/bin/sh\necho\necho "$REMOTE_ADDR"\n' >/tmp/cgi-bin/from
          chmod +x /tmp/cgi-bin/from
          exec httpd -f -p 0.0.0.0:8080 -h /tmp
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec:
  selector: {app: echo}
  ports: [{port: 8080}]
`

// podRangeFleet has Nodes on which somebody has set all that can be set.
type podRangeFleet struct {
	liveFleet
	cp *harness.Host
}

func startPodRangeFleet(t *testing.T, servers, workers int) *podRangeFleet {
	f := &podRangeFleet{liveFleet: storedFleet(t, servers, workers)}
	f.cp = f.servers[0]
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.cp.TryKubectl("get", "nodes,pods,daemonsets", "-A", "-o", "wide"))
			t.Log(f.cp.TryKubectl("-n", "kube-system", "logs", "-l", "k8s-app=kube-flannel", "--all-containers", "--prefix", "--tail=25"))
			t.Log(f.cp.TryKubectl("get", "events", "-A", "--field-selector=type=Warning"))
		}
	})
	f.cp.Apply(echoEverywhere)
	for _, h := range f.all {
		f.cp.Kubectl("patch", "node", h.Name, "--type=merge", "-p",
			`{"metadata": {"labels": {"rack": "r1"}, "annotations": {"example.com/owner": "ops"}}, "spec": {"providerID": "metal://`+h.Name+`"}}`)
		f.cp.Kubectl("taint", "node", h.Name, "aging=yes:PreferNoSchedule")
	}
	f.cp.Kubectl("rollout", "status", "daemonset/echo", "--timeout=2m")
	return f
}

func (f *podRangeFleet) nodes(t *testing.T) map[string]corev1.Node {
	t.Helper()
	var list corev1.NodeList
	if err := json.Unmarshal([]byte(f.cp.Kubectl("get", "nodes", "-o", "json")), &list); err != nil {
		t.Fatal(err)
	}
	nodes := map[string]corev1.Node{}
	for _, node := range list.Items {
		nodes[node.Name] = node
	}
	return nodes
}

// killAt kills an apply as soon as it has printed something.
func (f *podRangeFleet) killAt(t *testing.T, text string) {
	t.Helper()
	run := f.start(t, "apply", "--yes")
	awaitOutput(t, run, text)
	t.Log(outlineOf(run.Kill()))
}

// killWithoutNode kills an apply between the deletion of a Node and the making of the next. That moment is short, so the test sees to the rest.
func (f *podRangeFleet) killWithoutNode(t *testing.T, h *harness.Host) {
	t.Helper()
	f.killAt(t, "deleting the Node "+h.Name)
	f.cp.Kubectl("delete", "node", h.Name, "--ignore-not-found")
}

func (f *podRangeFleet) wantRefusal(t *testing.T, command string, texts ...string) {
	t.Helper()
	result := f.start(t, command, "--yes").Wait()
	if result.Status == 0 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(result.Stderr, text) }) {
		t.Errorf("want a refusal with %q: %s", texts, result)
	}
}

// wantOwnAddresses has the pod of one node call that of another, and their Service. Each must see the caller's own address.
func (f *podRangeFleet) wantOwnAddresses(t *testing.T, from, to *harness.Host) {
	t.Helper()
	podOn := func(h *harness.Host) []string {
		return strings.Fields(f.cp.Kubectl("get", "pods", "-l", "app=echo", "--field-selector", "spec.nodeName="+h.Name,
			"-o", "jsonpath={.items[0].metadata.name} {.items[0].status.podIP}"))
	}
	caller, called := podOn(from), podOn(to)
	service := f.cp.Kubectl("get", "service", "echo", "-o", "jsonpath={.spec.clusterIP}")
	ask := func(address string) string {
		return "timeout 3 wget -qO- http://" + strings.TrimSpace(address) + ":8080/cgi-bin/from"
	}
	direct := f.cp.TryKubectl("exec", caller[0], "--", "sh", "-c", ask(called[1]))
	if strings.TrimSpace(direct.Stdout) != caller[1] {
		t.Errorf("%s called %s: %s", caller, called, direct)
	}
	// A pod that the Service sends to itself is seen as its own bridge.
	bridge := regexp.MustCompile(`\d+$`).ReplaceAllString(caller[1], "1")
	through := f.cp.TryKubectl("exec", caller[0], "--", "sh", "-c", "for i in $(seq 12); do "+ask(service)+" || echo failed; done")
	seen := strings.Fields(through.Stdout)
	if len(seen) != 12 || slices.ContainsFunc(seen, func(address string) bool { return address != caller[1] && address != bridge }) {
		t.Errorf("%s called the Service: %s", caller, through)
	}
}

// wantOnly checks that the hosts' routes, interfaces and rules have a range, and nothing of the one before.
func (f *podRangeFleet) wantOnly(t *testing.T, pods string, old *regexp.Regexp) {
	t.Helper()
	for _, h := range f.all {
		state := h.Shell(`ip route; ip -o address; ip neighbour show nud permanent; ls -R /run/cni-leases; cat /etc/cni/net.d/*.conflist
			grep -rh cidr /etc/kubernetes/manifests || true`)
		pod := f.cp.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-flannel", "--field-selector", "spec.nodeName="+h.Name, "-o", "name")
		rules := f.cp.Kubectl("-n", "kube-system", "exec", strings.TrimSpace(pod), "-c", "kube-flannel", "--", "sh", "-c",
			"iptables -t nat -S; iptables -S; nft list ruleset 2>/dev/null; true")
		if left := old.FindAllString(state+rules, -1); left != nil || !strings.Contains(rules, pods) {
			t.Errorf("%s should have only %s, and has %q:\n%s\n%s", h.Name, pods, left, state, rules)
		}
	}
}

func (f *podRangeFleet) widen(t *testing.T) {
	pods := func() string {
		return f.cp.Kubectl("get", "pods", "-o", "jsonpath={range .items[*]}{.metadata.uid} {.status.podIP} {.status.containerStatuses[*].containerID}\n{end}")
	}
	podsBefore, nodesBefore := pods(), f.nodes(t)
	f.networking = "podSubnet: " + widerPods
	f.underTraffic(t, "a wider pod range", func() { f.applyKilledAt(t, "done in") })
	if now := pods(); now != podsBefore {
		t.Errorf("the pods were\n%sand are\n%s", podsBefore, now)
	}
	for name, node := range f.nodes(t) {
		if node.UID != nodesBefore[name].UID {
			t.Errorf("the Node %s was made anew", name)
		}
	}
	f.wantOnly(t, widerPods, regexp.MustCompile(`.*10\.244\.0\.0/16.*`))
}

func (f *podRangeFleet) renumber(t *testing.T) {
	before, first, last := f.nodes(t), f.all[0], f.all[len(f.all)-1]
	f.networking = "podSubnet: " + otherPods
	f.underTraffic(t, "another pod range", func() {
		f.killWithoutNode(t, first)
		f.wantRefusal(t, "reboot", "a change of the pod range from "+widerPods+" to "+otherPods+" is unfinished")
		// Each range has a node now.
		f.killAt(t, "["+last.Name+"] drain, then")
		f.wantOwnAddresses(t, first, last)
		f.wantOwnAddresses(t, last, first)
		if len(f.all) == 2 {
			f.killWithoutNode(t, last)
			last.Run("systemctl", "restart", "kubelet") // which registers a bare Node
			wantNodes(t, f.cp, "!rack", last.Name)
		}
		f.apply(t)
	})

	whole := netip.MustParsePrefix(otherPods)
	for name, node := range f.nodes(t) {
		old := before[name]
		if node.UID == old.UID || !whole.Contains(netip.MustParsePrefix(node.Spec.PodCIDR).Addr()) {
			t.Errorf("the Node %s has %s", name, node.Spec.PodCIDR)
		}
		old.Spec.PodCIDR, old.Spec.PodCIDRs = node.Spec.PodCIDR, node.Spec.PodCIDRs
		for _, annotations := range []map[string]string{old.Annotations, node.Annotations} {
			maps.DeleteFunc(annotations, func(key, _ string) bool { return key == "slipway/applied" || strings.HasSuffix(key, "/backend-data") })
		}
		if !reflect.DeepEqual(node.Spec, old.Spec) || !maps.Equal(node.Labels, old.Labels) || !maps.Equal(node.Annotations, old.Annotations) {
			t.Errorf("the Node %s had\n%v\n%v\n%v\nand has\n%v\n%v\n%v", name, old.Spec, old.Labels, old.Annotations, node.Spec, node.Labels, node.Annotations)
		}
	}
	f.wantOnly(t, otherPods, regexp.MustCompile(`.*(10\.24[45]\.|SLIPWAY-RANGES|slipway-pod-ranges|allocate-node-cidrs=false).*`))
	f.wantOwnAddresses(t, first, last)
}

// wantSettledRanges also shows that a node comes back from a reboot, and that the controller manager gives out ranges again.
func (f *podRangeFleet) wantSettledRanges(t *testing.T) {
	for _, command := range [][]string{{"diff"}, {"doctor", "--ignore=SystemVerification"}} {
		if result := f.start(t, command...).Wait(); result.Status != 0 {
			t.Error(result)
		}
	}
	wantKubectl(t, f.cp, strings.Join(slices.Sorted(maps.Keys(f.nodes(t))), " "), "get", "csinodes", "-o", "jsonpath={.items[*].metadata.name}")
	last := f.all[len(f.all)-1]
	stopPower := f.lab.KeepPowered(last)
	f.run(t, "reboot", "--yes", "--hosts="+last.Name)
	stopPower()
	wantKubectl(t, f.cp, fmt.Sprint(len(f.all)), "get", "daemonset", "echo", "-o", "jsonpath={.status.numberReady}")
	harness.Eventually(t, time.Minute, func() error { return f.start(t, "doctor", "--network", "--ignore=SystemVerification").Wait().Err() })

	f.cp.Apply("{apiVersion: v1, kind: Node, metadata: {name: later}}")
	wantKubectl(t, f.cp, fmt.Sprintf("172.28.%d.0/24", len(f.all)), "get", "node", "later", "-o", "jsonpath={.spec.podCIDR}")
}

func TestPodRangesOnTwoNodes(t *testing.T) {
	f := startPodRangeFleet(t, 1, 1)
	for pods, refusal := range map[string]string{"10.0.0.0/8": "overlap the Service range", "192.0.0.0/16": "overlap the network", "172.28.0.0/24": "no room for 1"} {
		f.networking = "podSubnet: " + pods
		f.wantRefusal(t, "apply", refusal)
	}
	f.widen(t)
	f.renumber(t)
	f.wantSettledRanges(t)
}

func TestPodRanges(t *testing.T) {
	f := startPodRangeFleet(t, 3, 2)
	f.cp.Kubectl("cordon", f.servers[2].Name)
	f.widen(t)
	f.renumber(t)
	f.wantSettledRanges(t)
}
