package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// state is a hash of all that a pass depends on: the commit, the changes to it, the flags and the Kubernetes version.
func (r run) state() (string, error) {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %q\n", r.request.conditions, os.Getenv("SLIPWAY_TEST_VERSION"))
	for _, args := range [][]string{{"rev-parse", "HEAD"}, {"diff", "--binary", "--no-ext-diff", "--no-textconv", "HEAD"}} {
		git := r.command("git", args...)
		git.Stdout = hash
		if err := git.Run(); err != nil {
			return "", err
		}
	}
	untracked, err := r.command("git", "ls-files", "-z", "--others", "--exclude-standard").Output()
	if err != nil {
		return "", err
	}
	for name := range strings.SplitSeq(string(untracked), "\x00") {
		content, _ := os.ReadFile(filepath.Join(r.checkout, name)) // a folder or a broken link counts by its name
		_, _ = fmt.Fprintf(hash, "%q %x\n", name, sha256.Sum256(content))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:12]), nil
}

func (r run) hasState(state string) bool {
	now, err := r.state()
	return err == nil && now == state
}
