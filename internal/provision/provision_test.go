package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"slipway/internal/remote"
	"slipway/internal/ui"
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

func provisioner(t *testing.T, from *bundle.Bundle) *Provisioner {
	program := t.TempDir() + "/slipway"
	if err := os.WriteFile(program, []byte("program"), 0o600); err != nil {
		t.Fatal(err)
	}
	return With(from, program)
}

func TestHowAHostsAnswerIsRead(t *testing.T) {
	const progress, swap = `{"type":"progress","message":"one"}{"type":"step"}` + "\n", `{"type":"finding","finding":{"severity":"error","summary":"swap is on"}}`
	status := errors.New("status 1")
	for name, c := range map[string]struct {
		host fakeHost
		want string
	}{
		"events":                    {fakeHost{output: progress + `{"type":"result","result":{"a":1}}`}, "[one] 1 <nil>"},
		"its own account":           {fakeHost{output: progress + swap, failure: status}, "[one] 0 swap is on"},
		"cut off":                   {fakeHost{output: progress + `{"type":"res`, failure: status}, "[one] 0 status 1"},
		"a result before a failure": {fakeHost{output: `{"type":"result","result":{"a":1}}`, failure: status}, "[] 0 status 1"},
		"a document with a verdict": {fakeHost{output: "{\n  \"a\": 2\n}\n", failure: status}, "[] 2 <nil>"},
		"text":                      {fakeHost{output: "Removed the member.\n"}, "[] 0 slipway doctor printed no result"},
	} {
		var heard []string
		var result struct{ A int }
		err := provisioner(t, nil).Ask(t.Context(), &c.host, Question{Args: []string{"doctor"}, Listen: func(event ui.Event) { heard = append(heard, event.Message) }}, &result)
		if got := fmt.Sprint(heard, result.A, err); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAHostGetsOnlyWhatItsInstallUses(t *testing.T) {
	p := provisioner(t, &bundle.Bundle{Manifest: bundle.Manifest{Files: []bundle.File{{Path: "bin/kubelet"}, {Path: "bin/kubectl"}}}})
	for planned, want := range map[string][]string{
		`{"changes":[]}`: nil,
		`{"changes":["write"],"uses":["bin/kubelet"]}`: {bundle.ManifestName, "kubelet"},
	} {
		h := &fakeHost{output: `{"type":"result","result":` + planned + `}`}
		if err := p.Install(t.Context(), h, Want{}, nil); err != nil || !strings.HasPrefix(h.uploads[0], "slipway-") || !slices.Equal(h.uploads[1:], want) {
			t.Errorf("for %s it got %q, %v", planned, h.uploads, err)
		}
		if cleared := h.ran[len(h.ran)-1][0] == "rm"; cleared != (want != nil) {
			t.Errorf("for %s it ran %q", planned, h.ran)
		}
	}
}

func TestAHostOfAnotherPlatformNeedsABundlesSlipway(t *testing.T) {
	h := &fakeHost{arch: "s390x"}
	if _, err := provisioner(t, nil).Slipway(t.Context(), h); err == nil || finding.From(err)[0].Name != "HostPlatform" || h.uploads != nil {
		t.Errorf("got %v after sending %q", err, h.uploads)
	}
}
