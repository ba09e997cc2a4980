//go:build e2e && linux

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"slipway/internal/backup"
	"slipway/test/harness"
)

// run is for a command that must succeed.
func (f fleetFile) run(t testing.TB, args ...string) string {
	t.Helper()
	result := f.start(t, args...).Wait()
	if result.Status != 0 {
		t.Fatal(result)
	}
	return result.Stdout
}

func testFleetCommands(t *testing.T, f fleetFile, cp, worker *harness.Host) {
	worker.WriteFile("/run/reboot-required", "")
	table := strings.Join(strings.Fields(f.run(t, "status")), " ")
	wantContains(t, table, cp.IP+" cp control-plane NotReady v"+cp.Version, "(kubelet.conf) reboot", "etcd: 1 of 1 members healthy, leader cp", "quota of 2048.0 MiB")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	metrics, err := parser.TextToMetricFamilies(strings.NewReader(f.run(t, "status", "-o", "prometheus")))
	if owed := metrics["slipway_host_reboot_owed"].GetMetric(); err != nil || len(owed) != 2 || owed[0].GetGauge().GetValue() != 0 || owed[1].GetGauge().GetValue() != 1 {
		t.Errorf("got %v, %v", owed, err)
	}
	if plan := f.run(t, "reboot", "--if-required", "--dry-run"); !regexp.MustCompile(`plan:\n  worker +drain, then reboot\n\n`).MatchString(plan) {
		t.Errorf("the plan is:\n%s", plan)
	}
	worker.Run("rm", "/run/reboot-required")

	wantContains(t, f.run(t, "etcd", "members"), "leader")
	wantContains(t, f.run(t, "certs", "check-expiration"), "cp:\n", "apiserver-kubelet-client")
	before := cp.ReadFile("/etc/kubernetes/pki/front-proxy-client.crt")
	if f.run(t, "certs", "renew", "front-proxy-client"); cp.ReadFile("/etc/kubernetes/pki/front-proxy-client.crt") == before {
		t.Error("the certificate was not renewed")
	}
	f.run(t, "certs", "auto-renew", "enable")
	wantContains(t, cp.Shell("cat /etc/systemd/system/slipway*.service"), "/opt/slipway.d/bin/timer/slipway")
	f.run(t, "certs", "auto-renew", "disable")
	f.write(t, "ada.conf", f.run(t, "kubeconfig", "user", "--client-name", "ada", "--org", "kubeadm:cluster-admins"))
	f.wantWorkingKubeconfig(t, "ada.conf")

	f.run(t, "backup", "saved.tar.gz")
	archive, err := backup.Open(t.Context(), f.path("saved.tar.gz"), nil)
	if err != nil || archive.Etcd.Snapshot == nil || archive.Node.Name != "cp" {
		t.Errorf("got %+v, %v", archive, err)
	}
	wantContains(t, worker.Run("slipway", "version"), "slipway")
}
