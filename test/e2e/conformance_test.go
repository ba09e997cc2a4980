//go:build e2e && long && conformance && linux

package e2e

import (
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/bundle"
	"slipway/internal/sandbox"
	"slipway/test/harness"
	"slipway/test/suites"
)

var (
	conformanceProcs  = flag.Int("procs", 10, "how many conformance tests run side by side")
	conformanceOnly   = flag.String("only", "", "run only the conformance tests whose names hold this text")
	conformanceAfresh = flag.Bool("afresh", false, "forget which conformance tests have passed")
	conformanceHold   = flag.Bool("hold", false, "build the fleet, run no test, and keep the fleet until an interrupt")
	conformanceAttach = flag.Bool("attach", false, "use the fleet that a run with -hold keeps")
)

func TestConformance(t *testing.T) {
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	kubeconfig := filepath.Join(suites.ConformanceDir(), "kubeconfig")
	var lab *harness.Lab
	if *conformanceAttach {
		lab = attachToHeldFleet(t, kubeconfig)
	} else {
		lab = buildConformanceFleet(t, kubeconfig)
	}
	if *conformanceAfresh {
		suites.ForgetProgress(t)
	}
	if *conformanceHold {
		t.Log("The fleet is ready for runs with -attach. Interrupt this one to take it down.")
		<-interrupted.Done()
		return
	}
	suites.Conformance{
		Lab:        lab,
		Kubeconfig: kubeconfig,
		Build:      strings.TrimSpace(harness.Start(t, exec.Command(harness.Binary(t), "version", "-o", "short")).Succeed()),
		Page:       readText(t, filepath.Join(checkout, "docs/conformance.md")),
		Procs:      *conformanceProcs,
		Only:       *conformanceOnly,
	}.Run(interrupted, t)
}

// buildConformanceFleet adds to the README's fleet a mirror for the suite's images, and a worker, since some tests need two.
func buildConformanceFleet(t *testing.T, kubeconfig string) *harness.Lab {
	const worker, profile = "role: worker}\n", "profile: hardened\n"
	f, _ := buildReadmeFleet(t, []string{"w2"},
		worker, worker+"- {address: 192.0.2.14, role: worker}\n",
		profile, profile+"registries: {"+suites.Registry+": {mirrors: ['"+suites.Mirror+"']}}\n",
	)
	if t.Failed() {
		t.FailNow()
	}
	if err := atomicfile.Write(kubeconfig, []byte(readText(t, f.path("fleet.kubeconfig"))), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Remove(kubeconfig) })
	return f.lab
}

func attachToHeldFleet(t *testing.T, kubeconfig string) *harness.Lab {
	if _, err := os.Stat(kubeconfig); err != nil {
		t.Fatalf("no fleet is held (%v); start a run with -hold first", err)
	}
	box, err := sandbox.Named(bundle.DefaultCacheDir(), "e2e")
	if err != nil {
		t.Fatal(err)
	}
	lab, _ := harness.Attach(t, box, "cp1")
	// The stand-ins may have changed, and a kubelet pulls only the images that it lacks.
	for _, name := range []string{"w1", "w2"} {
		_, worker := harness.Attach(t, box, name)
		worker.Shell(`ctr -n k8s.io images list -q | { grep /e2e-test-images/ || true; } | xargs -r ctr -n k8s.io images remove`)
	}
	return lab
}
