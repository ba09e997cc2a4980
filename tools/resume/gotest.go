package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// event is a line of `go test -json`.
type event struct{ Action, Test, Output string }

// testPackage runs the package's tests that have not passed, and prints what `go test -v` would.
func (r run) testPackage(pkg string, memory *memory) error {
	before := memory.passed[pkg]
	args := []string{"test", "-json", pkg}
	if len(before) > 0 {
		args = append(args, "-skip", "^("+strings.Join(before, "|")+")$")
	}
	goTest := r.command("go", append(args, r.request.flags...)...)
	stdout, err := goTest.StdoutPipe()
	if err != nil {
		return err
	}
	if err := goTest.Start(); err != nil {
		return err
	}

	progress := progress{unfinished: map[string]bool{}, skippedIn: map[string]bool{}}
	var unsaved error
	lines := bufio.NewReader(stdout)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		var e event
		if json.Unmarshal(line, &e) != nil {
			e = event{Output: string(line)}
		}
		if progress.passedWhole(e) && !slices.Contains(memory.passed[pkg], e.Test) {
			unsaved = memory.set(pkg, append(slices.Clone(memory.passed[pkg]), e.Test))
		}
		r.printf("%s", e.Output)
	}
	if goTest.Wait() == nil {
		return unsaved
	}
	// A failure that is no single test's, as in TestMain, casts doubt on this run's passes.
	if len(progress.unfinished) == 0 {
		return errors.Join(errFailed, memory.set(pkg, before))
	}
	stillPassed := slices.DeleteFunc(slices.Clone(memory.passed[pkg]), func(test string) bool { return progress.unfinished[test] })
	return errors.Join(errFailed, memory.set(pkg, stillPassed))
}

// progress follows a package's top-level tests.
type progress struct {
	// unfinished are those that have failed, or that have begun and not ended.
	unfinished map[string]bool
	// skippedIn are those that were skipped, or of which a subtest was.
	skippedIn map[string]bool
	// failed keeps a test unfinished when a later round of -count passes.
	failed []string
}

// passedWhole takes in an event, and reports whether it is the pass of a top-level test of which nothing was skipped.
func (p *progress) passedWhole(e event) bool {
	test, _, isSubtest := strings.Cut(e.Test, "/")
	if e.Action == "skip" {
		p.skippedIn[test] = true
	}
	if test == "" || isSubtest {
		return false
	}
	switch e.Action {
	case "run":
		p.unfinished[test] = true
	case "fail":
		p.failed = append(p.failed, test)
	case "pass", "skip":
		if !slices.Contains(p.failed, test) {
			delete(p.unfinished, test)
		}
	}
	return e.Action == "pass" && !p.skippedIn[test] && !p.unfinished[test]
}
