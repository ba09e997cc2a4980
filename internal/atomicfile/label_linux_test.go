package atomicfile

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLabels(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root sets labels")
	}
	dir, programs := t.TempDir(), t.TempDir()
	const label = "system_u:object_r:passwd_file_t:s0\x00"
	err := errors.Join(
		os.WriteFile(programs+"/restorecon", []byte("#!/bin/sh\necho \"$3\" >>\"$0.log\"\n"), 0o755),
		os.WriteFile(dir+"/passwd", nil, 0o644),
		unix.Setxattr(dir+"/passwd", labelAttribute, []byte(label), 0))
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", programs)
	defer func(usual string) { selinuxSwitch = usual }(selinuxSwitch)
	selinuxSwitch = dir

	if err := errors.Join(Write(dir+"/passwd", []byte("new"), 0o644), Write(dir+"/opt/bin/program", nil, 0o755)); err != nil {
		t.Fatal(err)
	}
	if got := string(labelOf(dir + "/passwd")); got != label {
		t.Errorf("the file that was replaced has the label %q", got)
	}
	log, _ := os.ReadFile(programs + "/restorecon.log")
	if got := strings.ReplaceAll(string(log), dir, ""); got != "/opt\n/opt/bin/program\n" {
		t.Errorf("the policy was applied to %q", got)
	}
}
