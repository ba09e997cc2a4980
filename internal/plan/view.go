package plan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"slipway/internal/finding"
)

// View is what a step sees: the real state, under the overlay in a dry run. It cannot change the node.
type View struct {
	runner *Runner
	step   string
	// quiet drops notes and warnings.
	quiet bool
}

// overlay holds a dry run's changes.
type overlay struct {
	files   sync.Map // path to fileState
	objects sync.Map // key to []byte
}

// ReadFile is os.ReadFile.
func (v View) ReadFile(path string) ([]byte, error) {
	state, err := v.file(path)
	if err == nil && !state.Exists {
		err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return state.Content, err
}

// Exists reports whether something is at path, even if it cannot be read.
func (v View) Exists(path string) bool {
	state, err := v.file(path)
	return err != nil || state.Exists
}

// Object returns an object's JSON, or nil when there is none.
func (v View) Object(ctx context.Context, key string) ([]byte, error) {
	if object, ok := v.runner.overlay.objects.Load(key); ok {
		return object.([]byte), nil
	}
	if v.runner.Store == nil {
		return nil, nil
	}
	return v.runner.Store.Load(ctx, key)
}

// Wrote reports whether the file is as this unfinished operation, in this run or an earlier one, left it.
// That includes a file that it removed.
func (v View) Wrote(path string) bool {
	state, err := v.file(path)
	return err == nil && v.runner.Journal.wrote(path, state)
}

// Written lists the files that this unfinished operation has written or removed.
func (v View) Written() []string { return v.runner.Journal.written() }

// Original is a file as a rollback would leave it. It is nil when there would be none.
func (v View) Original(path string) []byte {
	if state, changed := v.runner.Journal.original(path); changed {
		return state.Content
	}
	content, _ := v.ReadFile(path)
	return content
}

// Recall is Remember for a value that must not be generated now.
func (v View) Recall(name string) (value string, known bool) {
	value, err := v.Remember(name, func() (string, error) { return "", errors.ErrUnsupported })
	return value, err == nil
}

// Owed reports whether a write still waits for the named restart.
func (v View) Owed(restart string) bool { return v.runner.Journal.owed(restart) }

// Remember returns the value that this operation generated under name, generating it the first time.
func (v View) Remember(name string, generate func() (string, error)) (string, error) {
	return v.runner.Journal.remember(name, generate)
}

// Notef tells the operator something that is not a change.
func (v View) Notef(format string, args ...any) {
	v.tell(Event{Kind: Noted, Text: fmt.Sprintf(format, args...)})
}

// Warn reports a finding that does not stop the run.
func (v View) Warn(f finding.Finding) {
	f.Severity = finding.Warning
	v.tell(Event{Kind: Warned, Finding: f})
}

// InPreview is for what only a dry run should say, since the real run follows it.
func (v View) InPreview() View {
	v.quiet = !v.runner.DryRun
	return v
}

func (v View) tell(event Event) {
	if event.Step = v.step; !v.quiet {
		v.runner.report(event)
	}
}

// Judge reports the warnings among findings and returns the errors.
func (v View) Judge(findings finding.List) error {
	for _, f := range findings.With(finding.Warning) {
		v.Warn(f)
	}
	return findings.Err()
}

func (v View) file(path string) (fileState, error) {
	if state, ok := v.runner.overlay.files.Load(path); ok {
		return state.(fileState), nil
	}
	return readFile(path)
}

// Disk reads the files as they are, outside any run.
func Disk() View { return new(Runner).View("") }
