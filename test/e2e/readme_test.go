//go:build e2e && long && linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/test/harness"
)

// buildReadmeFleet applies the README's file to bare hosts, from an upstream bundle. The first four hosts are the README's.
// The file gets the component configs that every sandbox host needs, and then the edits, which are pairs of old and new text.
func buildReadmeFleet(t *testing.T, moreHosts []string, edits ...string) (fleetFile, []*harness.Host) {
	t.Helper()
	archive := upstreamBundle(t, harness.DefaultVersion())
	lab := harness.New(t)
	hosts := lab.Hosts(append([]string{"cp1", "cp2", "cp3", "w1"}, moreHosts...), harness.Bare())
	f := fleetFile{lab: lab}
	if err := os.Rename(archive, f.path(filepath.Base(archive))); err != nil {
		t.Fatal(err)
	}
	example := pageBlock.FindStringSubmatch(readText(t, filepath.Join(checkout, "README.md")))[2]
	f.write(t, "fleet.yaml", strings.NewReplacer(edits...).Replace(example+harness.ComponentConfigs))

	result := lab.Slipway("apply", "-f", "fleet.yaml", "--yes").Wait()
	t.Log(outlineOf(result))
	wantStatus(t, result, 0, "The fleet now runs this config")
	return f, hosts
}

func TestTheFleetOfTheReadme(t *testing.T) {
	f, hosts := buildReadmeFleet(t, nil)
	lab, cp, worker := f.lab, hosts[0], hosts[3]
	wantEtcdVoters(t, cp, 3)
	wantOfficialStyleImages(t, cp, hosts)
	importBusybox(lab, worker, hosts[1])
	lab.CheckPodTraffic(cp, worker, hosts[1])
	f.wantWorkingKubeconfig(t, "fleet.kubeconfig")
	wantStatus(t, lab.Slipway("diff", "-f", "fleet.yaml").Wait(), 0, "Nothing differs")
	wantStatus(t, lab.Slipway("backup", "-f", "fleet.yaml", "saved.tar.gz").Wait(), 0, "saved.tar.gz")
	t.Log(lab.Slipway("rehearse", "-f", "fleet.yaml").Succeed())
}

// wantOfficialStyleImages tells the imitation's images from the packages source's, which have a shell and run as root.
func wantOfficialStyleImages(t *testing.T, cp *harness.Host, hosts []*harness.Host) {
	t.Helper()
	wantRefusal(t, cp.TryKubectl("-n", "kube-system", "exec", "daemonset/kube-proxy", "--", "sh", "-c", "true"), "executable file not found")
	var running []string
	for _, h := range hosts {
		running = append(running, strings.Fields(h.Shell(`for p in /proc/[0-9]*; do echo "$(cat $p/comm):$(awk '/^Uid/ {print $2}' $p/status)"; done 2>/dev/null`))...)
	}
	for _, want := range []string{"coredns:65532", "pause:65535"} {
		if !slices.Contains(running, want) {
			t.Errorf("want %s among the programs and their users: %q", want, running)
		}
	}
}

// importBusybox gives hosts the image of the tests' own pods, which no upstream bundle has.
func importBusybox(lab *harness.Lab, hosts ...*harness.Host) {
	for _, h := range hosts {
		h.Upload(filepath.Join(lab.Bundle(h.Version).Dir, "images/busybox.tar"), "/root/busybox.tar")
		h.Run("ctr", "--namespace=k8s.io", "images", "import", "--local", "/root/busybox.tar")
	}
}
