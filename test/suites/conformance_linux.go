package suites

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/test/harness"
)

const onlyConformance = "--label-filter=Conformance"

// ConformanceDir holds the progress of the conformance runs, and the last one's log and report.
func ConformanceDir() string {
	return filepath.Join(bundle.DefaultCacheDir(), "conformance", harness.DefaultVersion())
}

func progressFile() string { return filepath.Join(ConformanceDir(), "progress.json") }

// ForgetProgress makes the next run a whole one.
func ForgetProgress(t *testing.T) { must(t, os.RemoveAll(progressFile())) }

// Conformance is one run of the conformance tests that have not passed yet.
type Conformance struct {
	Lab *harness.Lab
	// Kubeconfig is the path of an administrator's, which works in the lab's network. The cluster must pull through Mirror.
	Kubeconfig string
	// Build is the version of the slipway that made the cluster.
	Build string
	// Page is the text of docs/conformance.md, which has the table of causes.
	Page string
	// Procs is how many tests run side by side.
	Procs int
	// Only leaves out the tests whose names do not hold it.
	Only string
}

// Run fails unless each test passes, or fails as the table states. It stops early when ctx ends.
// Once all of the suite is accounted for, the progress is put aside, so that the next run is a whole one.
func (c Conformance) Run(ctx context.Context, t *testing.T) {
	programs := compile(t, ConformanceBuild(harness.DefaultVersion()))
	all := listTests(t, programs)
	causes, err := readCauses(c.Page, all)
	must(t, err)
	noted, err := openProgress(progressFile(), c.Build)
	must(t, err)
	chosen := slices.DeleteFunc(noted.left(all), func(test string) bool { return !strings.Contains(test, c.Only) })
	if len(chosen) == 0 && c.Only != "" {
		t.Fatalf("no test that has yet to pass has %q in its name", c.Only)
	}
	t.Logf("running %d of %d tests; the log and the progress are in %s", len(chosen), len(all), ConformanceDir())

	stated := 0
	for _, each := range c.runTests(ctx, t, programs, chosen, noted) {
		switch {
		case each.state == passed:
			must(t, noted.note(each.name, true))
		case ctx.Err() != nil && each.state != "failed":
			// The interrupt ended it.
		case explained(causes, each):
			stated++
		default:
			must(t, noted.note(each.name, false))
			t.Errorf("%s: %s: %.1000s", each.name, each.state, each.message)
		}
	}
	for _, test := range noted.passedLater() {
		t.Logf("passed only in a later run: %s", test)
	}
	left := len(noted.left(all))
	t.Logf("of %d tests, %d have passed and %d failed for a stated cause; slipway was %s",
		len(all), len(all)-left, stated, strings.Join(noted.Builds, ", "))
	if open := len(noted.left(chosen)) - stated; open > 0 {
		t.Fatalf("%d tests have neither passed nor a stated cause; `make conformance` carries on with them", open)
	}
	if left == stated && !t.Failed() {
		must(t, os.Rename(noted.file, filepath.Join(ConformanceDir(), "finished.json")))
	}
}

// listTests returns the names of all conformance tests.
func listTests(t *testing.T, programs string) []string {
	report := filepath.Join(t.TempDir(), "report.json")
	list := exec.Command(filepath.Join(programs, "ginkgo"), "--dry-run", onlyConformance,
		"--output-dir="+filepath.Dir(report), "--json-report="+filepath.Base(report), filepath.Join(programs, "e2e.test"))
	harness.Start(t, list).Succeed()
	outcomes, err := readReport(report)
	must(t, err)
	var names []string
	for _, each := range outcomes {
		names = append(names, each.name)
	}
	if len(names) == 0 {
		t.Fatal("the suite lists no conformance test")
	}
	return names
}

// runTests leaves the order to ginkgo, which starts the slow tests first, and runs the serial ones alone at the end.
func (c Conformance) runTests(ctx context.Context, t *testing.T, programs string, tests []string, noted *progress) []outcome {
	if len(tests) == 0 {
		return nil
	}
	serveImages(t, c.Lab, programs)
	log, err := os.Create(filepath.Join(ConformanceDir(), "log"))
	must(t, err)
	defer log.Close()
	report := filepath.Join(ConformanceDir(), "report.json")
	must(t, os.RemoveAll(report))
	// With one process, ginkgo prints in another form than followLog reads.
	procs := max(2, min(c.Procs, len(tests)))
	args := []string{
		filepath.Join(programs, "ginkgo"), onlyConformance, fmt.Sprint("--procs=", procs), "--timeout=24h",
		"-v", "--no-color", "--silence-skips", "--output-dir=" + filepath.Dir(report), "--json-report=" + filepath.Base(report),
	}
	for _, test := range tests {
		args = append(args, focusOn(test))
	}
	args = append(args, filepath.Join(programs, "e2e.test"), "--",
		"--kubeconfig="+c.Kubeconfig,
		"--kubectl-path="+c.Lab.Bundle(harness.DefaultVersion()).Binary("kubectl"),
	)
	output, input, err := os.Pipe()
	must(t, err)
	defer output.Close()
	cmd := exec.Command("sh", append([]string{"-c", `exec "$@" >&3 2>&1 3>&-`, "sh"}, args...)...)
	cmd.ExtraFiles = []*os.File{input}
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	ginkgo := c.Lab.Start(cmd)
	must(t, input.Close())
	// At an interrupt, ginkgo removes the running tests' objects and writes its report.
	defer context.AfterFunc(ctx, func() { ginkgo.Signal(os.Interrupt) })()
	must(t, followLog(io.TeeReader(output, log), tests, func(test string, pass bool) {
		t.Logf("%s %s", map[bool]string{true: "passed", false: "FAILED"}[pass], test)
		must(t, noted.note(test, pass))
	}))
	ginkgo.Wait()
	outcomes, err := readReport(report)
	if err != nil {
		t.Fatalf("%v; see %s", err, log.Name())
	}
	return outcomes
}
