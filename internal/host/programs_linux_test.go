package host

import (
	"os"
	"testing"
)

// onlyPrograms makes these shell scripts, and env, all that the PATH has.
func onlyPrograms(t *testing.T, scripts map[string]string) {
	dir := t.TempDir()
	if err := os.Symlink("/usr/bin/env", dir+"/env"); err != nil {
		t.Fatal(err)
	}
	for name, script := range scripts {
		if err := os.WriteFile(dir+"/"+name, []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func TestCompletePath(t *testing.T) {
	for path, want := range map[string]string{
		"/sbin:/bin:/usr/sbin:/usr/bin": "/sbin:/bin:/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin:/opt/bin",
		"/root/bin:/usr/bin":            "/root/bin:/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin:/opt/bin",
		"":                              "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin",
	} {
		t.Setenv("PATH", path)
		CompletePath()
		if got := os.Getenv("PATH"); got != want {
			t.Errorf("%q became %q", path, got)
		}
	}
}
