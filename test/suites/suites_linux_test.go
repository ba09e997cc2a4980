package suites

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestALaterRunHasOnlyWhatHasNotPassed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "progress.json")
	first, err := openProgress(file, "v1")
	must(t, err)
	must(t, first.note("a", true))
	must(t, first.note("b", false))

	second, err := openProgress(file, "v2")
	must(t, err)
	wantNames(t, second.left([]string{"a", "b", "c"}), "b", "c")
	must(t, second.note("b", true))
	wantNames(t, second.passedLater(), "b")
	wantNames(t, second.Builds, "v1", "v2")
}

func TestProgressThatCannotBeReadIsRefused(t *testing.T) {
	for _, content := range []string{`{"format": 2}`, `{"passed": [`} {
		file := filepath.Join(t.TempDir(), "progress.json")
		must(t, os.WriteFile(file, []byte(content), 0o644))
		if _, err := openProgress(file, "v1"); err == nil || !strings.Contains(err.Error(), "AFRESH=1") {
			t.Errorf("%s: got %v", content, err)
		}
	}
}

func TestACauseExplainsOneFailureOfOneTest(t *testing.T) {
	const page = "| Test | It says | Cause |\n|---|---|---|\n| `should swim` | `no water` | The machine is dry. |\n"
	causes, err := readCauses(page, []string{"Pods should swim", "Pods should fly"})
	must(t, err)
	for failure, want := range map[outcome]bool{
		{name: "Pods should swim", message: "there is no water here"}: true,
		{name: "Pods should swim", message: "timed out"}:              false,
		{name: "Pods should fly", message: "there is no water here"}:  false,
	} {
		if got := explained(causes, failure); got != want {
			t.Errorf("%+v: explained is %t", failure, got)
		}
	}
	for _, tests := range [][]string{{"Pods should fly"}, {"Pods should swim", "Jobs should swim"}} {
		if _, err := readCauses(page, tests); err == nil {
			t.Errorf("the row was accepted for %q", tests)
		}
	}
}

func TestAReportHasTheChosenTestsAndTheStepsThatFailed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "report.json")
	must(t, os.WriteFile(file, []byte(`[{"SpecReports": [
		{"LeafNodeType": "BeforeSuite", "State": "passed"},
		{"LeafNodeType": "It", "ContainerHierarchyTexts": ["Pods "], "LeafNodeText": "run", "State": "passed"},
		{"LeafNodeType": "It", "LeafNodeText": "not chosen", "State": "skipped"},
		{"LeafNodeType": "It", "LeafNodeText": "gives up", "State": "skipped", "Failure": {"Message": "needs two nodes"}},
		{"LeafNodeType": "AfterSuite", "State": "failed", "Failure": {"Message": "no API"}}]}]`), 0o644))
	got, err := readReport(file)
	must(t, err)
	want := []outcome{{"Pods run", passed, ""}, {"gives up", skipped, "needs two nodes"}, {"AfterSuite", "failed", "no API"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEachTestIsToldOfAsItEnds(t *testing.T) {
	const log = "• [1.5 seconds]\nPods run [Slow] [sig-node, Slow]\nfile.go:1\n" +
		"• [FAILED] [2.0 seconds]\nPods [It] stop [sig-node]\n" +
		"• [INTERRUPTED] [2.0 seconds]\nPods run [sig-node]\n"
	var got []string
	must(t, followLog(strings.NewReader(log), []string{"Pods run", "Pods run [Slow]", "Pods stop"}, func(test string, pass bool) {
		got = append(got, fmt.Sprint(test, ": ", pass))
	}))
	wantNames(t, got, "Pods run [Slow]: true", "Pods stop: false")
}

func TestFocusChoosesOneTest(t *testing.T) {
	focus := regexp.MustCompile(strings.TrimPrefix(focusOn("[sig-node] Pods run (twice)"), "--focus="))
	for text, want := range map[string]bool{"Suite [sig-node] Pods  run (twice)": true, "Suite [sig-node] Pods run (twice) more": false} {
		if focus.MatchString(text) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}

func wantNames(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
