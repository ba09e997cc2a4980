//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const podsIPv4, servicesIPv4 = "10.244.0.0/16", "10.96.0.0/12"

const webOverIPv6 = `{apiVersion: v1, kind: Service, metadata: {name: web6},
  spec: {type: NodePort, ipFamilies: [IPv6], selector: {app: web}, ports: [{port: 8080, nodePort: 30086}]}}`

func TestIPv6ComesAndGoesOnTwoNodes(t *testing.T) {
	f := startPodRangeFleet(t, 1, 1)
	f.networking = networkingOf(podsIPv6+","+podsIPv4, servicesIPv6+","+servicesIPv4)
	f.wantRefusal(t, "apply", "primary IP family is IPv4")
	testSecondFamily(t, f)
}

func TestIPv6ComesAndGoes(t *testing.T) { testSecondFamily(t, startPodRangeFleet(t, 3, 2)) }

func testSecondFamily(t *testing.T, f *podRangeFleet) {
	last := f.workers[len(f.workers)-1]
	t.Cleanup(func() {
		if t.Failed() {
			describeNetwork(t, f.cp, last)
		}
	})
	const identities = "jsonpath={range .items[*]}{.spec.podCIDRs} {.status.addresses} {.metadata.labels} {.spec.taints} {.spec.unschedulable}\n{end}"
	before := f.cp.Kubectl("get", "nodes", "-o", identities)
	both := networkingOf(podsIPv4+","+podsIPv6, servicesIPv4+","+servicesIPv6)

	f.networking = both
	last.Run("ip", "address", "delete", last.IPv6+"/64", "dev", "eth0")
	f.wantRefusal(t, "apply", last.Name+": it has no lasting IPv6 address")
	last.Run("ip", "address", "add", last.IPv6+"/64", "dev", "eth0", "nodad")
	last.Run("ip", "-6", "route", "replace", "default", "via", "2001:db8::1")
	takeRouteFromRouter(t, f.lab, last)

	f.underTraffic(t, "adding IPv6", func() {
		f.killAt(t, "["+last.Name+"] drain, then restart its pods")
		if ranges := f.cp.Kubectl("get", "servicecidrs", "-o", "jsonpath={..cidrs}"); strings.Contains(ranges, servicesIPv6) {
			t.Errorf("Services have %s before every pod has IPv6", ranges)
		}
		f.apply(t)
	})
	wantContains(t, last.Run("ip", "-6", "route", "show", "default"), "proto ra")
	f.wantIPv6(t, last)
	f.wantNothingLeftToDo(t)

	f.networking = networkingOf(podsIPv4, servicesIPv4+","+servicesIPv6)
	f.wantRefusal(t, "apply", "the pods cannot lose IPv6")
	f.networking = networkingOf(podsIPv4, servicesIPv4)
	f.wantRefusal(t, "apply", "default/web6")
	f.cp.Kubectl("delete", "service", "web6")
	f.underTraffic(t, "removing IPv6", func() { f.applyKilledAt(t, "deleting the Node "+last.Name) })
	f.wantNoIPv6(t)
	if after := f.cp.Kubectl("get", "nodes", "-o", identities); after != before {
		t.Errorf("the Nodes had\n%sand have\n%s", before, after)
	}
	f.wantNothingLeftToDo(t)
}

func (f *podRangeFleet) wantNothingLeftToDo(t *testing.T) {
	t.Helper()
	wantStatus(t, f.start(t, "diff").Wait(), 0)
	wantStatus(t, f.start(t, "doctor", "--ignore", "SystemVerification").Wait(), 0, "The fleet is healthy")
}

// eventually is harness.Eventually for a test that is to go on after a failure.
func eventually(t *testing.T, name string, try func() error) {
	t.Helper()
	t.Run(name, func(t *testing.T) { harness.Eventually(t, 20*time.Second, try) })
}

// wantIPv6 has a pod on one node call each pod of the Service, the Service, and a machine outside. It leaves the Service web6.
func (f *podRangeFleet) wantIPv6(t *testing.T, from *harness.Host) {
	t.Helper()
	var addresses []string
	for _, h := range f.all {
		addresses = append(addresses, h.IP, h.IPv6)
	}
	wantKubectl(t, f.cp, strings.Join(addresses, " "), "get", "nodes", "-o", internalIPs)
	pods := f.cp.Kubectl("get", "pods", "-A", "--field-selector=spec.hostNetwork=false,status.phase=Running", "-o",
		"jsonpath={range .items[*]}{.metadata.name} {.status.podIPs[*].ip}\n{end}")
	for line := range strings.Lines(pods) {
		if !strings.Contains(line, " fd00:244:") {
			t.Errorf("this pod has no IPv6 address: %s", line)
		}
	}

	f.cp.Apply(webOverIPv6)
	caller := f.cp.Kubectl("get", "pods", "-l", "app=echo", "--field-selector", "spec.nodeName="+from.Name, "-o", "jsonpath={.items[0].metadata.name}")
	wantAnswer := func(host, want string) {
		eventually(t, "a pod calls "+host, func() error {
			result := f.cp.TryKubectl("exec", caller, "--", "timeout", "3", "wget", "-qO-", "http://"+host)
			if strings.TrimSpace(result.Stdout) != want {
				return fmt.Errorf("want %q from %s", want, result)
			}
			return nil
		})
	}
	for address := range strings.FieldsSeq(f.cp.Kubectl("get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].status.podIPs[1].ip}")) {
		wantAnswer(net.JoinHostPort(address, "8080"), "web")
	}
	wantAnswer("web6.default.svc.cluster.local:8080", "web")
	outside := f.lab.ListenAt("[2001:db8::1]:0")
	go func() {
		_ = http.Serve(outside, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // it ends with the listener
			source, _, _ := net.SplitHostPort(r.RemoteAddr)
			_, _ = io.WriteString(w, source)
		}))
	}()
	wantAnswer(outside.Addr().String(), from.IPv6)

	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: f.lab.Dial, DisableKeepAlives: true}}
	for _, h := range f.all {
		eventually(t, "the NodePort of "+h.Name, func() error {
			response, err := client.Get("http://" + net.JoinHostPort(h.IPv6, "30086"))
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	}
}

// wantNoIPv6 looks at the cluster's objects, and at each host's routes, interfaces, rules and files.
func (f *podRangeFleet) wantNoIPv6(t *testing.T) {
	t.Helper()
	traces := regexp.MustCompile(`.*(fd00:|flannel-v6|flannel-ipv6|FLANNEL|public-ipv6|net\.ipv6\.).*`)
	objects := f.cp.Kubectl("get", "nodes,pods,services,servicecidrs,ipaddresses", "-A", "-o", "jsonpath={range .items[*]}{.metadata.name} "+
		"{.metadata.annotations.flannel\\.alpha\\.coreos\\.com/public-ipv6} {.spec.podCIDRs} {.spec.cidrs} {.spec.clusterIPs} {.status.podIPs}\n{end}")
	if left := traces.FindAllString(objects, -1); left != nil || strings.Contains(objects, "2001:db8") {
		t.Errorf("the cluster still has %q:\n%s", left, objects)
	}
	for _, h := range f.all {
		state := h.Shell("ip -6 route show table all; ip -o address; ip -o link; cat /etc/cni/net.d/*.conflist /etc/sysctl.d/90-slipway.conf; " +
			"find /etc/kubernetes/manifests -name '*.yaml' -exec cat {} +")
		pod := f.cp.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-flannel", "--field-selector", "spec.nodeName="+h.Name, "-o", "name")
		rules := f.cp.Kubectl("-n", "kube-system", "exec", strings.TrimSpace(pod), "-c", "kube-flannel", "--", "sh", "-c",
			"ip6tables -t nat -S && ip6tables -S && nft list ruleset ip6")
		if left := traces.FindAllString(state+rules, -1); left != nil {
			t.Errorf("%s still has:\n%s", h.Name, strings.Join(left, "\n"))
		}
	}
}
