// Package finding is the one shape in which slipway says that something is wrong:
// config checks, preflight, doctor and failed waits all produce it.
package finding

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Severity says whether a finding stops a command.
type Severity string

// The severities. Only an error stops a command.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding names a cause, its place and the next step. It never holds a secret.
type Finding struct {
	// Name is what --ignore-preflight-errors and the troubleshooting page call it.
	Name     string   `json:"name"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	// Evidence quotes the component, runtime or server in its own words.
	Evidence []string `json:"evidence,omitempty"`
	// SetBy is the place of the setting, such as "cluster.yaml:14  networking.podSubnet".
	SetBy  string `json:"setBy,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Errorf starts a finding that stops the command.
func Errorf(name, format string, args ...any) Finding {
	return Finding{Name: name, Severity: Error, Summary: fmt.Sprintf(format, args...)}
}

// Warnf starts a finding that is reported and then passed.
func Warnf(name, format string, args ...any) Finding {
	return Finding{Name: name, Severity: Warning, Summary: fmt.Sprintf(format, args...)}
}

// Quoting adds evidence.
func (f Finding) Quoting(lines ...string) Finding {
	f.Evidence = slices.Concat(f.Evidence, lines)
	return f
}

// At adds the place of the setting.
func (f Finding) At(place string) Finding {
	f.SetBy = place
	return f
}

// Next adds the remedy.
func (f Finding) Next(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

// Rewrite passes each of its texts through a function.
func (f Finding) Rewrite(rewrite func(string) string) Finding {
	next := Finding{Name: f.Name, Severity: f.Severity, Summary: rewrite(f.Summary), SetBy: rewrite(f.SetBy), Remedy: rewrite(f.Remedy)}
	for _, line := range f.Evidence {
		next = next.Quoting(rewrite(line))
	}
	return next
}

func (f Finding) Error() string {
	return strings.Join(slices.Concat([]string{f.Summary}, f.Evidence), ": ")
}

// List is several findings reported together.
type List []Finding

func (l List) Error() string {
	summaries := make([]string, len(l))
	for i, f := range l {
		summaries[i] = f.Error()
	}
	return strings.Join(summaries, "; ")
}

// With returns the findings of one severity.
func (l List) With(severity Severity) List {
	return slices.DeleteFunc(slices.Clone(l), func(f Finding) bool { return f.Severity != severity })
}

// Err returns the list's errors, or nil when it holds only warnings.
func (l List) Err() error {
	if fatal := l.With(Error); len(fatal) > 0 {
		return fatal
	}
	return nil
}

// Ignoring turns the named errors into warnings. Names match in any case, and "all" matches every one.
func (l List) Ignoring(names []string) List {
	result := slices.Clone(l)
	for i, f := range result {
		if Ignored(names, f.Name) {
			result[i].Severity = Warning
		}
	}
	return result
}

// Ignored reports whether the --ignore-preflight-errors names cover a check.
func Ignored(names []string, check string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.EqualFold(name, "all") || strings.EqualFold(name, check)
	})
}

// From returns the findings inside an error, those of joined errors too; a plain error becomes one finding with no name.
func From(err error) List {
	_, holdsList := errors.AsType[List](err)
	_, holdsOne := errors.AsType[Finding](err)
	var joined interface{ Unwrap() []error }
	if (holdsList || holdsOne) && errors.As(err, &joined) {
		var all List
		for _, inner := range joined.Unwrap() {
			all = append(all, From(inner)...)
		}
		return all
	}
	if list, ok := errors.AsType[List](err); ok {
		return list
	}
	if one, ok := errors.AsType[Finding](err); ok {
		return List{one}
	}
	return List{Errorf("", "%v", err)}
}
