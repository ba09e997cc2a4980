// Command resume is `go test` that passes over the tests which have passed on this state of the checkout.
//
//	resume [-afresh] FOLDER [FLAG OF GO TEST...] ./PACKAGE...
//
// It notes each test in FOLDER as soon as it passes, so a run that fails or is interrupted loses nothing.
// With -afresh it first forgets what has passed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

var errFailed = errors.New("tests have failed; the same command carries on with those that have not passed")

func main() {
	afresh := flag.Bool("afresh", false, "forget which tests have passed")
	flag.Parse()
	if flag.NArg() < 2 {
		fmt.Fprintln(os.Stderr, "usage: resume [-afresh] FOLDER [FLAG OF GO TEST...] ./PACKAGE...")
		os.Exit(2)
	}
	r := run{checkout: ".", folder: flag.Arg(0), afresh: *afresh, request: parseRequest(flag.Args()[1:]), out: os.Stdout}
	if err := r.all(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// run is one use of the command.
type run struct {
	checkout, folder string
	afresh           bool
	request          request
	out              io.Writer
}

func (r run) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r run) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = r.checkout, os.Stderr
	return cmd
}

// all tests the packages one after the other, and goes on after one that fails.
func (r run) all() error {
	listed, err := r.command("go", slices.Concat([]string{"list", "-tags", r.request.tags}, r.request.packages)...).Output()
	if err != nil {
		return fmt.Errorf("listing the packages: %w", err)
	}
	memory, err := r.openMemory()
	if err != nil {
		return err
	}
	var failure error
	for pkg := range strings.FieldsSeq(string(listed)) {
		if memory.inUse() && !r.hasState(memory.state) {
			r.printf("resume: the checkout has changed during this run, so the rest of it is not remembered\n")
			memory = noMemory()
		}
		if err := r.sayPassedOver(pkg, memory.passed[pkg]); err != nil {
			return err
		}
		err := r.testPackage(pkg, memory)
		if errors.Is(err, errFailed) {
			failure = err
		} else if err != nil {
			return err
		}
	}
	return failure
}

// openMemory gives one that holds nothing where a pass would prove too little.
func (r run) openMemory() (*memory, error) {
	if r.request.partial {
		r.printf("resume: -skip, or -run with a subtest, may run a test in part, so nothing is passed over or remembered\n")
		return noMemory(), nil
	}
	state, err := r.state()
	if err != nil {
		r.printf("resume: git cannot describe this checkout, so nothing is passed over or remembered: %v\n", err)
		return noMemory(), nil
	}
	return openMemory(r.folder, state, r.afresh)
}

func (r run) sayPassedOver(pkg string, passed []string) error {
	chosen, err := regexp.Compile(r.request.run)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	for _, test := range passed {
		if chosen.MatchString(test) {
			r.printf("resume: passing over %s in %s, which has passed on this state of the checkout\n", test, pkg)
		}
	}
	return nil
}
