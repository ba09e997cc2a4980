package suites

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"
)

// The states that ginkgo gives a test, besides several kinds of failure.
const (
	passed  = "passed"
	skipped = "skipped"
)

// outcome is how one test ended.
type outcome struct {
	name, state string
	// message says why it failed, or why it skipped itself.
	message string
}

// readReport returns the tests in ginkgo's JSON report, but for those that were not chosen.
// A step around the tests is among them only if it failed.
func readReport(file string) ([]outcome, error) {
	encoded, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeText, LeafNodeType, State string
			Failure                           struct{ Message string }
		}
	}
	if err := json.Unmarshal(encoded, &suites); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var outcomes []outcome
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
			if spec.LeafNodeType != "It" {
				if spec.State == passed {
					continue
				}
				name = spec.LeafNodeType
			}
			if spec.State != skipped || spec.Failure.Message != "" {
				outcomes = append(outcomes, outcome{name: tidyName(name), state: spec.State, message: spec.Failure.Message})
			}
		}
	}
	return outcomes, nil
}

// testEnd is the line with which `ginkgo -v` begins its account of a test. The next line has the test's name, and then its labels.
var testEnd = regexp.MustCompile(`^• (\[FAILED\] )?\[[0-9.]+ seconds\]$`)

// followLog tells of each test as it ends. The report comes only after the last, and the suite's own progress hook posts no names.
func followLog(log io.Reader, tests []string, ended func(test string, pass bool)) error {
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		end := testEnd.FindStringSubmatch(lines.Text())
		if end == nil || !lines.Scan() {
			continue
		}
		// In a failure's name, ginkgo marks the step that failed.
		title := tidyName(strings.Replace(lines.Text(), "[It]", "", 1)) + " "
		longest := ""
		for _, test := range tests {
			if len(test) > len(longest) && strings.HasPrefix(title, test+" ") {
				longest = test
			}
		}
		if longest != "" {
			ended(longest, end[1] == "")
		}
	}
	return lines.Err()
}

// tidyName has one space between words. The suite's own names sometimes have more.
func tidyName(name string) string { return strings.Join(strings.Fields(name), " ") }

// focusOn is the flag that chooses a test. ginkgo matches it against the suite's title followed by the test's name.
func focusOn(name string) string {
	return "--focus= " + strings.ReplaceAll(regexp.QuoteMeta(name), " ", " +") + " *$"
}
