package suites

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// cause is a row of the manual's table of tests that fail for a reason that is not slipway's.
type cause struct {
	// test is a part of one test's name, and says is a part of its failure's message.
	test, says string
}

var causeRow = regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `([^`]+)` \\| \\S.* \\|$")

// readCauses finds the table's rows in the page. Each must name exactly one of the tests.
func readCauses(page string, tests []string) ([]cause, error) {
	var causes []cause
	for _, row := range causeRow.FindAllStringSubmatch(page, -1) {
		found := cause{test: row[1], says: row[2]}
		named := slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return !strings.Contains(test, found.test) })
		if len(named) != 1 {
			return nil, fmt.Errorf("the row %q names %d tests, and must name one", found.test, len(named))
		}
		causes = append(causes, found)
	}
	return causes, nil
}

// explained reports whether the test failed in the way that its row states.
func explained(causes []cause, failure outcome) bool {
	return slices.ContainsFunc(causes, func(c cause) bool {
		return strings.Contains(failure.name, c.test) && strings.Contains(failure.message, c.says)
	})
}
