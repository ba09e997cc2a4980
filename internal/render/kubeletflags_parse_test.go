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
		file := kubeletArgsVariable + `="--v=2 ` + powerShellWord(arg) + "\"\r\n"
		if got := ParseKubeletFlagsOn(windows, []byte(file)); !slices.Equal(got, []config.Arg{{Name: "v", Value: "2"}, arg}) {
			t.Errorf("%s gave %q", file, got)
		}
	})
	got := ParseKubeletFlagsOn(windows, []byte(`KUBELET_KUBEADM_ARGS="--resolv-conf="" --cert-dir="C:\my keys""`))
	if want := []config.Arg{{Name: "resolv-conf"}, {Name: "cert-dir", Value: `C:\my keys`}}; !slices.Equal(got, want) {
		t.Errorf("kubeadm's file gave %q", got)
	}
}
