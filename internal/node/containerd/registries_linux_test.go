package containerd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/plan"
)

const (
	second = `[plugins."io.containerd.grpc.v1.cri".registry]`
	third  = `[plugins.'io.containerd.cri.v1.images'.registry]`
	// These stand in for `containerd --config FILE config dump`.
	dumpsAsWritten = `cat "$2"`
	dumpsTheImport = `grep -q "$(dirname "$0")/gpu.toml" "$2" && cat "$(dirname "$0")/gpu.toml"`
	dumpsUnmoved   = `sed 's/^version = 2/version = 3/' "$2"; echo "` + third + `"; echo "config_path = '/one:/two'"`
)

// testHost has a containerd, a config and a login in one folder. Its plans are never carried out.
type testHost struct {
	Daemon
	dir    string
	placed bool
	warned finding.List
}

func newHost(t *testing.T, script, main, imported string) *testHost {
	dir := t.TempDir()
	h := &testHost{Daemon: Daemon{Program: dir + "/containerd", Config: dir + "/config.toml"}, dir: dir}
	if err := errors.Join(
		os.WriteFile(h.Program, []byte("#!/bin/sh\n"+script), 0o700),
		os.WriteFile(h.Config, []byte(main), 0o644),
		os.WriteFile(dir+"/gpu.toml", []byte(imported), 0o644),
		os.WriteFile(dir+"/login", []byte("puller:sesame\n"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	return h
}

// plan gives the folder of the hosts.toml files, and the edit of the main config if there is one.
func (h *testHost) plan(t *testing.T, registries map[string]config.Registry) (dir string, edit *plan.File, err error) {
	runner := plan.Runner{Report: func(event plan.Event) { h.warned = append(h.warned, event.Finding) }}
	changes, err := h.planRegistries(t.Context(), runner.View(""), &config.Spec{Settings: config.Settings{Registries: registries}}, h.placed)
	restarts := false
	for _, change := range changes {
		switch change := change.(type) {
		case plan.Action:
			restarts = change.Tries == h.Config
		case plan.File:
			if change.Path == h.Config {
				edit = &change
			} else {
				dir = strings.TrimSuffix(change.Path, "/docker.io/hosts.toml")
			}
		}
	}
	if restarts != (edit != nil) {
		t.Errorf("the edit is %v, and the restart %v", edit, restarts)
	}
	if edit != nil {
		err = os.WriteFile(h.Config, edit.Content, 0o644)
	}
	return dir, edit, err
}

func TestTheEffectiveConfigGetsOneFolder(t *testing.T) {
	mirrored := map[string]config.Registry{"docker.io": {Mirrors: []string{"https://mirror.example.com"}}}
	const importing = "version = 2 # mine\nimports = ['g*.toml']\n"
	for name, c := range map[string]struct {
		script, main, imported, dir, refusal string
		edited                               bool
	}{
		"none":             {script: dumpsAsWritten, dir: defaultHostsFolder, edited: true},
		"no section":       {script: dumpsAsWritten, main: "version = 2 # mine\n", dir: defaultHostsFolder, edited: true},
		"an empty value":   {script: dumpsAsWritten, main: "version = 2 # mine\r\n" + second + "\r\n  config_path = \"\"\r\n", dir: defaultHostsFolder, edited: true},
		"a list":           {script: dumpsAsWritten, main: "version = 3 # mine\n" + third + "\n  config_path = '/one:/two'\n", dir: "/one", edited: true},
		"its own folder":   {script: dumpsAsWritten, main: "version = 3\n" + third + "\n  config_path = '/own/'\n", dir: "/own"},
		"an unmoved dump":  {script: dumpsUnmoved, main: "version = 2 # mine\n", dir: "/one", edited: true},
		"an import's":      {script: dumpsTheImport, main: importing, imported: "version = 2\n" + second + "\nconfig_path = '/gpu'\n", dir: "/gpu"},
		"an import resets": {script: dumpsTheImport, main: importing, imported: "version = 2\n", refusal: "gpu.toml"},
		"imported mirrors": {script: dumpsTheImport, main: importing, imported: "version = 2\n" + second + "\nmirrors.old.endpoint = []\n", refusal: `registry.mirrors."old"`},
		"old TLS settings": {script: dumpsAsWritten, main: "version = 2\n" + second + "\nconfigs.old.tls.ca_file = '/ca'\n", refusal: `registry.configs."old".tls`},
		"a failing dump":   {script: "echo noise >&2; echo containerd: bad version >&2; exit 1", refusal: "1: containerd: bad version"},
	} {
		h := newHost(t, c.script, c.main, c.imported)
		dir, edit, err := h.plan(t, mirrored)
		if dir != c.dir || (edit != nil) != c.edited || (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %s, %v and %v", name, dir, edit, err)
		}
		if edit != nil && c.main != "" && !bytes.Contains(edit.Content, []byte("# mine")) {
			t.Errorf("%s has lost its comment:\n%s", name, edit.Content)
		}
		if _, again, _ := h.plan(t, mirrored); again != nil {
			t.Errorf("%s is edited twice:\n%s", name, again.Content)
		}
	}
}

func TestAnOlderContainerdHasLoginsInItsMainConfig(t *testing.T) {
	const main = "version = 2\n" + second + "\nconfig_path = '/own'\n"
	private := func(h *testHost, mirrors ...string) map[string]config.Registry {
		return map[string]config.Registry{"docker.io": {CredentialsFile: h.dir + "/login", Mirrors: mirrors}}
	}
	h := newHost(t, dumpsAsWritten, main, "")
	for host, mirrors := range map[string][]string{"registry-1.docker.io": nil, "mirror.example.com:5000": {"https://mirror.example.com:5000/hub"}} {
		_, edit, err := h.plan(t, private(h, mirrors...))
		if err != nil || edit == nil || !edit.Secret || edit.Mode != 0o600 {
			t.Fatalf("got %v and %v", edit, err)
		}
		settings, _ := parseConfig(edit.Content)
		if got := settings.registry().Configs; len(got) != 1 || got[host].Auth.Auth != "cHVsbGVyOnNlc2FtZQ==" {
			t.Errorf("want the login of %s in:\n%s", host, edit.Content)
		}
		if _, again, _ := h.plan(t, private(h, mirrors...)); again != nil {
			t.Errorf("it is edited twice:\n%s", again.Content)
		}
	}
	if _, edit, err := h.plan(t, nil); err != nil || edit == nil || string(edit.Content) != main || !edit.Secret {
		t.Errorf("without registries: got %v and %v", edit, err)
	}

	const own = main + "[plugins.'io.containerd.grpc.v1.cri'.registry.configs.'registry-1.docker.io'.auth]\nusername = 'puller'\npassword = "
	for name, c := range map[string]struct {
		main, says string
		placed     bool
	}{
		"containerd 2.3":    {main: "version = 4\n" + third + "\nconfig_path = '/own'\n"},
		"the same login":    {main: own + "'sesame'\n"},
		"another login":     {main: own + "'other'\n", says: "another login"},
		"a file of a fleet": {main: main, placed: true, says: "with a token"},
	} {
		h := newHost(t, dumpsAsWritten, c.main, "")
		h.placed = c.placed
		_, edit, err := h.plan(t, private(h))
		if said := fmt.Sprint(err, h.warned); edit != nil || !strings.Contains(said, c.says) || c.says == "" && (err != nil || h.warned != nil) {
			t.Errorf("%s: got %v and %s", name, edit, said)
		}
	}
}

func TestAHostThatLeavesKeepsNoLogin(t *testing.T) {
	h := newHost(t, dumpsAsWritten, "", "")
	main := "version = 2\n" + second + "\nconfig_path = '" + h.dir + "'\n"
	withLogin, err := withLogins([]byte(main), logins{"registry.example": "c2VzYW1l"})
	if err != nil {
		t.Fatal(err)
	}
	for path, content := range map[string]string{
		"config.toml":        string(withLogin),
		"private/hosts.toml": ownMark + "header = {Authorization = 'Basic c2VzYW1l'}\n",
		"public/hosts.toml":  ownMark,
		"theirs/hosts.toml":  "header = {Authorization = 'Basic dGhlaXJz'}\n",
	} {
		if err := atomicfile.Write(h.dir+"/"+path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	files := h.planNoLogins(t.Context(), plan.Disk())
	if len(files) != 2 || files[0].Path != h.dir+"/private/hosts.toml" || !files[0].Remove || string(files[1].Content) != main {
		t.Errorf("it plans %+v", files)
	}
}
