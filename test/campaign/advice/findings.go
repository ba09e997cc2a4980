package advice

import (
	"encoding/json"
	"regexp"
	"strings"

	"slipway/internal/finding"
)

// Findings reads a command's findings from its JSON events or its JSON report.
// A command that prints no JSON has them on standard error, as text.
func Findings(stdout, stderr string) finding.List {
	var found finding.List
	decoder := json.NewDecoder(strings.NewReader(stdout))
	for {
		var value struct {
			Finding  *finding.Finding `json:"finding"`
			Findings finding.List     `json:"findings"`
		}
		if decoder.Decode(&value) != nil {
			break
		}
		if value.Finding != nil {
			found = append(found, *value.Finding)
		}
		found = append(found, value.Findings...)
	}
	if len(found) > 0 {
		return found
	}
	return fromText(stderr)
}

var (
	findingText = regexp.MustCompile(`(?m)^(error|warning): (.*?)(?: \[([\w-]+)\])?\n((?:  .*\n)*)`)
	remedyText  = regexp.MustCompile(`(?ms)^  next: +(.*)\n`)
)

func fromText(text string) finding.List {
	var found finding.List
	for _, match := range findingText.FindAllStringSubmatch(text, -1) {
		f := finding.Finding{Severity: finding.Severity(match[1]), Summary: match[2], Name: match[3]}
		if remedy := remedyText.FindStringSubmatch(match[4]); remedy != nil {
			f.Remedy = remedy[1]
		}
		found = append(found, f)
	}
	return found
}
