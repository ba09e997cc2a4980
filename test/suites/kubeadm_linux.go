package suites

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/toolchain"
	"slipway/test/harness"
)

// Kubeadm runs kubeadm's suite against a control plane's cluster, which must have a bootstrap token and uploaded certificates.
func Kubeadm(t *testing.T, lab *harness.Lab, controlPlane *harness.Host) {
	t.Helper()
	suite := filepath.Join(compile(t, KubeadmBuild(controlPlane.Version)), "e2e_kubeadm.test")
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	report := filepath.Join(dir, "report.json")
	must(t, os.WriteFile(kubeconfig, []byte(controlPlane.ReadFile("/etc/kubernetes/admin.conf")), 0o600))

	result := lab.Start(exec.Command(suite, "--kubeconfig="+kubeconfig, "--ginkgo.json-report="+report, "--ginkgo.no-color")).Wait()
	must(t, result.Err())
	outcomes, err := readReport(report)
	must(t, err)
	passes := 0
	for _, each := range outcomes {
		switch {
		case each.state == passed:
			passes++
		case strings.Contains(each.name, "-stack "):
			// Some tests are for one IP family and some for two, so no cluster can run them all.
			t.Logf("%s: %s", each.name, each.message)
		default:
			t.Errorf("%s: %s: %s", each.name, each.state, each.message)
		}
	}
	if passes == 0 {
		t.Errorf("no test ran: %s", result)
	}
	t.Logf("%d of %d tests passed", passes, len(outcomes))
}

// compile returns the folder of a build's programs.
func compile(t testing.TB, build toolchain.GoBuild) string {
	t.Helper()
	dir, err := bundle.Compile(t.Context(), build, func(line string) { t.Log(line) })
	must(t, err)
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
