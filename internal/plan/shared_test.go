package plan

import (
	"fmt"
	"path/filepath"
	"testing"
)

func TestStepsThatWantTheSameFileWriteItOnce(t *testing.T) {
	file := File{Path: filepath.Join(t.TempDir(), "passwd"), Content: []byte("root"), Mode: 0o644}
	var steps []Step
	for i := range 20 {
		steps = append(steps, Step{Name: fmt.Sprint(i), Plan: Always(file)})
	}
	writes := 0
	runner := &Runner{Report: func(event Event) {
		if event.Kind == Changed {
			writes++
		}
	}}
	if err := runner.Run(t.Context(), steps); err != nil || writes != 1 {
		t.Errorf("it was written %d times: %v", writes, err)
	}
}
