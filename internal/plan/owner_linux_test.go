package plan_test

import (
	"os"
	"syscall"
	"testing"

	"slipway/internal/plan"
)

func TestAFileThatHasItsContentStillGetsItsOwner(t *testing.T) {
	change := file(t.TempDir()+"/a", "same")
	put(t, change.Path, "same")
	change.Owner = &plan.Owner{UID: 1234, GID: 1234}
	err := new(plan.Runner).Run(t.Context(), []plan.Step{{Name: "a", Plan: plan.Always(change)}})
	info, _ := os.Stat(change.Path)
	// Only root may give a file away, and anyone else is told so.
	if given := info.Sys().(*syscall.Stat_t).Uid == 1234; given != (os.Geteuid() == 0) || given != (err == nil) {
		t.Errorf("given: %t, %v", given, err)
	}
}
