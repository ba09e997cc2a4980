//go:build unix

package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellGetsTheSameWords(t *testing.T) {
	words := []string{"plain/a.b", "", "two words", "it's", `"$HOME" \`, "`id`", "*", "~", "a=b", "line\n", "#", "ü;"}
	got, err := exec.Command("sh", "-c", Quote(append([]string{"printf", "%s|"}, words...)...)).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(got) != want {
		t.Errorf("want %q, got %q, %v", want, got, err)
	}
	if got := Quote("kubectl", "-n", "kube-system"); got != "kubectl -n kube-system" {
		t.Errorf("plain words became %s", got)
	}
}
