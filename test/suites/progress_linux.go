package suites

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"slipway/internal/atomicfile"
)

const progressFormat = 1

// progress is what the runs so far have shown. Its file is written again at each note, so that a kill loses nothing.
type progress struct {
	file string

	Format int `json:"format"`
	// Passed has the tests that have passed. Failed has those that have ever failed, even if they passed later.
	Passed []string `json:"passed"`
	Failed []string `json:"failed"`
	// Builds are the versions of slipway that built the runs' fleets.
	Builds []string `json:"builds"`
}

// openProgress reads the file, if there is one, for a run on a fleet that this build of slipway made.
func openProgress(file, build string) (*progress, error) {
	p := &progress{file: file, Format: progressFormat}
	encoded, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(encoded, p)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; start again with `make conformance AFRESH=1`", file, err)
	}
	if p.Format != progressFormat {
		return nil, fmt.Errorf("%s has format %d, not %d; start again with `make conformance AFRESH=1`", file, p.Format, progressFormat)
	}
	p.Builds = withName(p.Builds, build)
	return p, nil
}

func (p *progress) note(test string, pass bool) error {
	if pass {
		p.Passed = withName(p.Passed, test)
	} else {
		p.Failed = withName(p.Failed, test)
	}
	encoded, err := json.MarshalIndent(p, "", " ")
	if err != nil {
		return err
	}
	return atomicfile.Write(p.file, encoded, 0o644)
}

// left returns those of the tests that have not passed.
func (p *progress) left(tests []string) []string {
	return slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return slices.Contains(p.Passed, test) })
}

// passedLater returns the tests that have both failed and passed.
func (p *progress) passedLater() []string {
	return slices.DeleteFunc(slices.Clone(p.Failed), func(test string) bool { return !slices.Contains(p.Passed, test) })
}

func withName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}
