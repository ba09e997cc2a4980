package provision

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/remote"
)

// fakeHost answers every run of slipway in the same way.
type fakeHost struct {
	arch, output string
	failure      error
	uploads      []string
	ran          [][]string
}

func (h *fakeHost) Platform() (system, arch string) {
	return runtime.GOOS, cmp.Or(h.arch, runtime.GOARCH)
}

func (h *fakeHost) Upload(_ context.Context, file remote.File) (bool, error) {
	h.uploads = append(h.uploads, path.Base(file.Path))
	return false, nil
}

func (h *fakeHost) Run(_ context.Context, command remote.Command) error {
	h.ran = append(h.ran, command.Args)
	if command.Stdout != nil {
		_, _ = io.Copy(command.Stdout, iotest.OneByteReader(strings.NewReader(h.output)))
	}
	return h.failure
}

func provisioner(t *testing.T) *Provisioner {
	program := t.TempDir() + "/slipway"
	if err := os.WriteFile(program, []byte("program"), 0o600); err != nil {
		t.Fatal(err)
	}
	return With(program)
}

func TestAHostGetsOnlyWhatItsInstallUses(t *testing.T) {
	from := &bundle.Bundle{Manifest: bundle.Manifest{Files: []bundle.File{{Path: "bin/kubelet"}, {Path: "bin/kubectl"}}}}
	for planned, want := range map[string][]string{
		`{"changes":[]}`: nil,
		`{"changes":["write"],"uses":["bin/kubelet"]}`: {bundle.ManifestName, "kubelet"},
	} {
		h := &fakeHost{output: `{"type":"result","result":` + planned + `}`}
		err := provisioner(t).Install(t.Context(), h, agent.Client{Conn: h, Program: "slipway"}, from, agent.Install{}, nil)
		if err != nil || !slices.Equal(h.uploads, want) {
			t.Errorf("for %s it got %q, %v", planned, h.uploads, err)
		}
		if cleared := h.ran[len(h.ran)-1][0] == "rm"; cleared != (want != nil) {
			t.Errorf("for %s it ran %q", planned, h.ran)
		}
	}
}

func TestAHostOfAnotherPlatformNeedsABundlesSlipway(t *testing.T) {
	h := &fakeHost{arch: "s390x"}
	if _, err := provisioner(t).Slipway(t.Context(), h, nil); err == nil || finding.From(err)[0].Name != "HostPlatform" || h.uploads != nil {
		t.Errorf("got %v after sending %q", err, h.uploads)
	}
}
