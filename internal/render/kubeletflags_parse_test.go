package render

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"slipway/internal/config"
	"slipway/internal/layout"
)

func TestWindowsFlagsReadBackAsWritten(t *testing.T) {
	windows := layout.Layout{Drive: "C:"}
	rapid.Check(t, func(t *rapid.T) {
		arg := config.Arg{Name: "root-dir", Value: `C:\` + rapid.StringOf(rapid.SampledFrom([]rune(`a\ '"$;’`))).Draw(t, "path")}
		file := KubeletArgsVariable + `="--v=2 ` + powerShellWord(arg) + "\"\r\n"
		if got := ParseKubeletFlagsOn(windows, []byte(file)); !slices.Equal(got, []config.Arg{{Name: "v", Value: "2"}, arg}) {
			t.Errorf("%s gave %q", file, got)
		}
	})
	got := ParseKubeletFlagsOn(windows, []byte(`KUBELET_KUBEADM_ARGS="--resolv-conf="" --cert-dir="C:\my keys""`))
	if want := []config.Arg{{Name: "resolv-conf"}, {Name: "cert-dir", Value: `C:\my keys`}}; !slices.Equal(got, want) {
		t.Errorf("kubeadm's file gave %q", got)
	}
}

func TestAnEnvironmentFileIsReadAsSystemdDoes(t *testing.T) {
	for text, want := range map[string]string{
		"A=--a=1 --b='2 3'\r\n":         "--a=1 --b='2 3'",
		"# A=no\n  A = \"--a \\\n--b\"": "--a --b",
		"A=--a \\\n  --b\nB=":           "--a   --b",
		"A='--a\n--b'":                  "--a\n--b",
		"B=\"x\nA=no\"\nA=1\nA=2":       "2",
	} {
		var got string
		for _, variable := range ParseEnvironment([]byte(text)) {
			if variable.Name == "A" {
				got = variable.Value
			}
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestLinesAddedToTheFlagsFileStay(t *testing.T) {
	const added, next = "# more pods\nKUBELET_EXTRA_ARGS=\"--max-pods=150\"", "KUBELET_KUBEADM_ARGS=\"--v=3\"\n"
	old := []byte("KUBELET_KUBEADM_ARGS=\"--v=1\"\nKUBELET_KUBEADM_ARGS=\"\\\n--v=2\"\n" + added)
	if got := ParseKubeletFlags(old); !slices.Equal(got, []config.Arg{{Name: "v", Value: "2"}}) {
		t.Errorf("the later line counts, but the flags are %v", got)
	}
	if got := string(KeepingOtherLines(old, []byte(next))); got != next+added {
		t.Errorf("got %q", got)
	}
}
