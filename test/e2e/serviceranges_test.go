//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// webAt is another Service of fleetWeb's pods, with a fixed address.
func webAt(name, address string) string {
	const text = "---\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {clusterIP: %s, selector: {app: web}, ports: [{port: 8080}]}\n"
	return fmt.Sprintf(text, name, address)
}

// pinWeb makes fleetWeb's Service again, at an address that the narrowest range has. It returns the manifest.
func pinWeb(t *testing.T, f liveFleet) string {
	t.Helper()
	pinned := strings.Replace(fleetWeb, "type: NodePort", "type: NodePort\n  clusterIP: 10.96.0.80", 1)
	f.write(t, "web.yaml", pinned)
	f.servers[0].Kubectl("delete", "service", "web")
	f.servers[0].Apply(pinned)
	return pinned
}

func withServiceSubnet(subnet string) string {
	return "podSubnet: 10.244.0.0/16, serviceSubnet: " + subnet
}

// wantServiceCIDRs takes NAME=RANGE for each, in the order of their names.
func wantServiceCIDRs(t *testing.T, cp *harness.Host, want ...string) {
	t.Helper()
	wantKubectl(t, cp, strings.Join(want, " "), "get", "servicecidrs", "-o", "jsonpath={range .items[*]}{.metadata.name}={.spec.cidrs[*]} {end}")
}

// wantWebAt calls a Service from each of fleetWeb's pods.
func wantWebAt(t *testing.T, cp *harness.Host, address string) {
	t.Helper()
	for pod := range strings.FieldsSeq(cp.Kubectl("get", "pods", "-l", "app=web", "-o", "name")) {
		wantKubectl(t, cp, "web", "exec", pod, "--", "timeout", "5", "wget", "-Y", "off", "-q", "-O-", "http://"+address+":8080/")
	}
}

func wantServiceFlag(t *testing.T, servers []*harness.Host, subnet string) {
	t.Helper()
	for _, cp := range servers {
		running := cp.Shell(`for p in $(grep -lxE 'kube-(apiserver|controller)' /proc/[0-9]*/comm 2>/dev/null); do tr '\0' '\n' <${p%comm}cmdline; done`)
		if strings.Count(running, "--service-cluster-ip-range="+subnet+"\n") != 2 {
			t.Errorf("the API server and the controller manager of %s should have %s:\n%s", cp.Name, subnet, running)
		}
	}
}

func showServicesOnFailure(t *testing.T, cp *harness.Host) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(cp.TryKubectl("get", "servicecidrs", "-o", "yaml"), cp.TryKubectl("get", "services,ipaddresses,pods", "-A"))
		}
	})
}

func TestAFleetsServiceRanges(t *testing.T) {
	f := storedFleet(t, 3, 2)
	cp := f.servers[0]
	showServicesOnFailure(t, cp)
	pinned := pinWeb(t, f)
	const theirs = "theirs=10.201.0.0/24"
	cp.Apply("apiVersion: networking.k8s.io/v1\nkind: ServiceCIDR\nmetadata: {name: theirs}\nspec: {cidrs: [10.201.0.0/24]}\n" + webAt("high", "10.96.9.9"))
	refused := func(networking, extra string, parts ...string) {
		t.Helper()
		edited := f.fleetFile
		edited.networking, edited.settings = withServiceSubnet(networking), "podNetwork: flannel\nextraServiceSubnets: ["+extra+"]\n"
		wantRefusal(t, edited.start(t, "apply", "--yes").Wait(), parts...)
	}

	// The stored fleet has the widest range that there is, so it is narrowed first.
	refused("10.96.0.0/24", "", "default/high (10.96.9.9)", "set networking.serviceSubnet: 10.96.0.0/20")
	wantServiceCIDRs(t, cp, "kubernetes=10.96.0.0/12", theirs)
	cp.Kubectl("delete", "service", "high")
	f.networking = withServiceSubnet("10.96.0.0/24")
	f.underTraffic(t, "a narrower range", func() { f.applyKilledAt(t, "[cp1] done in") })
	wantServiceCIDRs(t, cp, "kubernetes=10.96.0.0/24", theirs)

	refused("10.64.0.0/16", "", "default/kubernetes (10.96.0.1", "kube-system/kube-dns (10.96.0.10", "add [10.64.0.0/16] to extraServiceSubnets")
	refused("10.96.0.0/24", "10.244.128.0/17", "overlaps the pod range")
	refused("10.96.0.0/24", "192.0.2.0/24", "192.0.2.0/24")

	f.networking = withServiceSubnet("10.96.0.0/16")
	f.underTraffic(t, "a wider range", func() {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "[cp2] write /etc/kubernetes/manifests/kube-apiserver")
		t.Log(run.Kill().Stdout)
		wantContains(t, f.apply(t), "pods on 5 node(s) reach a Service at 10.96.255.254")
	})
	wantServiceCIDRs(t, cp, "kubernetes=10.96.0.0/16", theirs)
	wantServiceFlag(t, f.servers, "10.96.0.0/16")

	processes := kubeProcesses(f.all...)
	f.settings += "extraServiceSubnets: [10.200.0.0/24]\n"
	f.write(t, "web.yaml", pinned+webAt("further", "10.200.0.9"))
	f.underTraffic(t, "a further range", func() {
		run := f.start(t, "apply", "--yes")
		awaitOutput(t, run, "done in")
		t.Log(run.Kill().Stdout)
		wantContains(t, f.apply(t), "pods on 5 node(s) reach a Service at 10.200.0.254")
	})
	wantWebAt(t, cp, "10.200.0.9")

	refused("10.96.0.0/16", "", "default/further (10.200.0.9)", "keep 10.200.0.0/24 in extraServiceSubnets")
	wantServiceCIDRs(t, cp, "kubernetes=10.96.0.0/16", "slipway-10-200-0-0-24=10.200.0.0/24", theirs)
	cp.Kubectl("delete", "service", "further")
	f.write(t, "web.yaml", pinned)
	f.settings = "podNetwork: flannel\n"
	f.underTraffic(t, "dropping a range", func() { f.apply(t) })
	wantServiceCIDRs(t, cp, "kubernetes=10.96.0.0/16", theirs)
	if now := kubeProcesses(f.all...); now != processes {
		t.Errorf("an extra range has restarted something; before:\n%safter:\n%s", processes, now)
	}

	wantKubectl(t, cp, "10.96.0.1 10.96.0.80 10.96.0.10", "get", "services", "-A", "-o", "jsonpath={.items[*].spec.clusterIP}")
	f.run(t, "diff")
	wantContains(t, f.run(t, "doctor", "--ignore", "SystemVerification"), "The fleet is healthy")
}

func TestALoneNodesServiceRanges(t *testing.T) {
	f := storedFleet(t, 1, 1)
	cp := f.servers[0]
	showServicesOnFailure(t, cp)
	pinWeb(t, f)
	const file, saved = "/root/ranges.yaml", "/root/ranges.tar.gz"
	write := func(subnet string, extra ...string) {
		cluster := "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v" + f.version + "\nnetworking: {" + withServiceSubnet(subnet) + "}\n"
		cp.WriteFile(file, cluster+settingsHead+"podNetwork: flannel\nextraServiceSubnets: ["+strings.Join(extra, ", ")+"]\n"+harness.ComponentConfigs)
	}
	apply := []string{"slipway", "apply", "-f", file, "--yes"}
	want := []string{"kubernetes=10.96.0.0/16", "slipway-10-200-0-0-24=10.200.0.0/24"}

	write("10.96.0.0/28")
	wantRefusal(t, cp.Try(apply...), "default/web (10.96.0.80)", "set networking.serviceSubnet: 10.96.0.0/25")

	// It is killed while the only API server is being replaced.
	write("10.96.0.0/16", "10.200.0.0/24")
	run := cp.Start(apply...)
	harness.Eventually(t, 2*time.Minute, func() error {
		return cp.Try("grep", "-q", "range=10.96.0.0/16", "/etc/kubernetes/manifests/kube-apiserver.yaml").Err()
	})
	t.Log(run.Kill())
	wantContains(t, cp.Run(apply...), "pods on 2 node(s) reach a Service at 10.200.0.254")
	wantServiceCIDRs(t, cp, want...)
	wantServiceFlag(t, f.servers, "10.96.0.0/16")
	cp.Run("slipway", "diff", "-f", file)

	f.networking, f.settings = withServiceSubnet("10.96.0.0/16"), f.settings+"extraServiceSubnets: [10.200.0.0/24]\n"
	f.run(t, "verify")

	cp.Apply(webAt("further", "10.200.0.9"))
	cp.Run("slipway", "backup", saved)
	cp.Kubectl("delete", "service", "further")
	cp.Kubectl("delete", "servicecidr", "slipway-10-200-0-0-24", "--wait=false")
	wantContains(t, cp.Try("slipway", "doctor").String(), "the ServiceCIDRs are not those of the stored config")
	cp.Run("slipway", "restore", saved, "--yes")
	wantServiceCIDRs(t, cp, want...)
	wantWebAt(t, cp, "10.200.0.9")
	cp.Run("slipway", "diff", "-f", file)

	f.workers[0].Stop()
	cp.Run("slipway", "reset", "--force")
	cp.Run("slipway", "init", "--config", file, anyCgroupVersion)
	wantServiceCIDRs(t, cp, want...)
	cp.Run("slipway", "diff", "-f", file)
}
