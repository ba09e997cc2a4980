//go:build e2e && linux

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"slipway/internal/render"
	"slipway/test/harness"
)

// traces lists all that verify could leave behind.
func traces(cp, worker *harness.Host) string {
	all := cp.Kubectl("get", "namespaces,services", "--all-namespaces", "-o", "name")
	for _, h := range []*harness.Host{cp, worker} {
		all += h.Shell(`ctr -n k8s.io images list -q | grep ^sha256: | sort
ls -d /var/lib/slipway/borrowed-images.json /var/lib/slipway/rehearsal /run/systemd/system/slipway-proof-* 2>/dev/null || true
find /var/lib/slipway /tmp /root -xdev -name '*backup*' -type f -size +20k 2>/dev/null || true`)
	}
	return all
}

// wantChecks finds lines of verify's table, however its columns are padded.
func wantChecks(t *testing.T, result harness.Result, status int, lines ...string) {
	t.Helper()
	t.Log(result.Stdout, result.Stderr)
	wantStatus(t, result, status)
	wantContains(t, strings.Join(strings.Fields(result.Stdout), " "), lines...)
}

// wantSafeReport returns the report's text.
func wantSafeReport(t *testing.T, f fleetFile, cp *harness.Host, secrets ...string) string {
	t.Helper()
	report := harness.Start(t, exec.Command("tar", "-xzOf", f.path("slipway-verify.tar.gz"))).Succeed()
	for _, key := range []string{"ca.key", "sa.key", "etcd/ca.key"} {
		secrets = append(secrets, strings.Split(cp.ReadFile("/etc/kubernetes/pki/"+key), "\n")[2])
	}
	for _, secret := range append(secrets, "PRIVATE KEY", "LS0tLS1CRUdJTi", "eyJhbGciOi") {
		if strings.Contains(report, secret) {
			t.Errorf("the report holds %q:\n%s", secret, report)
		}
	}
	return report
}

func testVerify(t *testing.T, f fleetFile, cp, worker *harness.Host, more ...string) {
	// That of apply's proof goes some seconds after it.
	wantKubectl(t, cp, "", "get", "namespaces", "-l", "slipway/network-test", "-o", "name")
	before := traces(cp, worker)
	wantChecks(t, f.start(t, "verify").Wait(), 0, append(more, "hosts passed 2 of 2", "pods passed ran on 2 of 2", "traffic passed",
		"services passed", "dns passed", "logs passed 2 node(s)", "exec passed 2 node(s)", "backup passed")...)
	if after := traces(cp, worker); after != before {
		t.Errorf("before verify:\n%s\nafter it:\n%s", before, after)
	}
	wantContains(t, wantSafeReport(t, f, cp), `"passed": true`, "containerd://")
}

func testBrokenTraffic(t *testing.T, f fleetFile, cp, worker *harness.Host) {
	rule := []string{"INPUT", "-p", "udp", "--dport", "8472", "-j", "DROP"}
	cause := []string{"pods cannot reach each other", "from " + cp.Name + " to " + worker.Name, "UDP port 8472"}
	worker.Run(append([]string{"iptables", "-I"}, rule...)...)
	wantChecks(t, f.start(t, "verify", "--skip", "backup").Wait(), 1, append(cause, "traffic FAILED", "exec passed", "units passed")...)
	wantContains(t, wantSafeReport(t, f, cp), cause...)

	// apply makes it anew, which is a change of the pod network.
	cp.Kubectl("-n", "kube-system", "delete", "daemonset", render.FlannelName)
	wantRefusal(t, f.start(t, "apply", "--yes").Wait(), cause...)
	wantStatus(t, f.start(t, "diff").Wait(), 1, "prove that pods reach each other")

	worker.Run(append([]string{"iptables", "-D"}, rule...)...)
	wantContains(t, f.apply(t), "pods on 2 nodes reach each other")
	wantStatus(t, f.start(t, "diff").Wait(), 0, "Nothing differs")
}
