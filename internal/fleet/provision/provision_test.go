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

func TestTheProgramGoesWhereItMayRun(t *testing.T) {
	h := &fakeHost{failure: &remote.ExitError{Status: 126, Stderr: "Permission denied"}}
	program, err := provisioner(t).Slipway(t.Context(), h, nil)
	if err != nil || path.Dir(program) != "/opt/slipway.d/bin/fleet" {
		t.Errorf("got %s and %v", program, err)
	}
	_, err = agent.Ask(t.Context(), agent.Client{Conn: h, Program: program}, agent.Inspect{}, nil)
	if err == nil || finding.From(err)[0].Name != "ProgramDenied" {
		t.Errorf("a host with /opt mounted noexec gives %v", err)
	}
}

func TestAHostOfAnotherPlatformNeedsABundlesSlipway(t *testing.T) {
	h := &fakeHost{arch: "s390x"}
	if _, err := provisioner(t).Slipway(t.Context(), h, nil); err == nil || finding.From(err)[0].Name != "HostPlatform" || h.uploads != nil {
		t.Errorf("got %v after sending %q", err, h.uploads)
	}
}

func TestTheOperatorsOwnProgramComesBeforeTheBundles(t *testing.T) {
	program := t.TempDir() + "/slipway-linux-s390x"
	if err := os.WriteFile(program, []byte("beside"), 0o600); err != nil {
		t.Fatal(err)
	}
	beside := map[string]string{"s390x": program}
	p := &Provisioner{packer: newPacker(), slipway: programsAt(func(arch string) (string, error) { return beside[arch], nil })}
	own := remote.Bytes("", 0, []byte("beside")).SHA256
	bundled := remote.Bytes("", 0, []byte("bundled")).SHA256
	bundleFor := func(arch string) *bundle.Bundle {
		return &bundle.Bundle{Manifest: bundle.Manifest{Arch: arch, Files: []bundle.File{{Path: "bin/slipway", SHA256: bundled}}}}
	}
	for _, c := range []struct {
		arch string
		from *bundle.Bundle
		want string
	}{
		{"s390x", nil, own},
		{"s390x", bundleFor("s390x"), own},
		{"ppc64le", bundleFor("ppc64le"), bundled},
	} {
		got, err := p.Slipway(t.Context(), &fakeHost{arch: c.arch}, c.from)
		if err != nil || path.Base(got) != "slipway-"+c.want[:12] {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}
