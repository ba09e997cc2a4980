package containerd

import (
	"os"
	"strings"
	"testing"

	"slipway/internal/finding"
	"slipway/internal/plan"
)

const (
	cri2     = `plugins."io.containerd.grpc.v1.cri"`
	cri3     = `plugins."io.containerd.cri.v1.runtime"`
	systemd2 = "[" + cri2 + ".containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
)

func addedDriver(plugin, runtime string) string {
	table := plugin + ".containerd.runtimes." + runtime
	return "\n[" + table + "]\n  runtime_type = \"io.containerd.runc.v2\"\n\n[" + table + ".options]\n  SystemdCgroup = true\n"
}

func TestAConfigIsMadeFitForPods(t *testing.T) {
	filled := t.TempDir()
	if err := os.WriteFile(filled+"/bridge", nil, 0o755); err != nil {
		t.Fatal(err)
	}
	const importing = "version = 2\nimports = ['g*.toml']\n"
	for name, c := range map[string]struct {
		main, imported, want, refusal string
		keepsDriver                   bool
	}{
		"none": {want: "version = 2\n" + addedDriver(cri2, "runc")},
		"fit":  {main: "version = 2\n" + systemd2},
		"Debian's": {
			main: "version = 2\n[plugins]\n  [" + cri2 + ".cni]\n    bin_dir = \"/usr/lib/cni\" # theirs\n",
			want: "version = 2\n[plugins]\n  [" + cri2 + ".cni]\n    bin_dir = \"/opt/cni/bin\" # theirs\n" + addedDriver(cri2, "runc"),
		},
		"Docker's": {
			main: "# A licence\ndisabled_plugins = [\n  \"cri\",\n  'zfs',\n]\n#root = \"/x\"\n",
			want: "# A licence\ndisabled_plugins = [\"zfs\"]\n#root = \"/x\"\n" + addedDriver("plugins.cri", "runc"),
		},
		"another default runtime": {
			main: "version = 3\n[" + cri3 + ".containerd]\ndefault_runtime_name = 'gpu'\n",
			want: "version = 3\n[" + cri3 + ".containerd]\ndefault_runtime_name = 'gpu'\n" + addedDriver(cri3, "gpu"),
		},
		"a runtime with no such driver": {main: "version = 2\n[" + cri2 + ".containerd.runtimes.runc]\nruntime_type = 'io.containerd.kata.v2'\n"},
		"a kubelet on cgroupfs":         {main: "version = 2\n", keepsDriver: true},
		"the operator's plugins":        {main: "version = 2\n[" + cri2 + ".cni]\nbin_dir = '" + filled + "'\n" + systemd2},
		"a list of folders": {
			main:        "version = 3\n[" + cri3 + ".cni]\nbin_dirs = ['/usr/lib/cni']\n",
			want:        "version = 3\n[" + cri3 + ".cni]\nbin_dirs = [\"/opt/cni/bin\", \"/usr/lib/cni\"]\n",
			keepsDriver: true,
		},
		"dotted keys":           {main: "version = 2\n[" + cri2 + "]\ncni.bin_dir = '/usr/lib/cni'\n", refusal: `it needs bin_dir = "/opt/cni/bin" under`},
		"an import that resets": {main: importing, imported: "version = 2\n", refusal: "SystemdCgroup = true under"},
		"damaged":               {main: "version = ", refusal: "correct the file"},
	} {
		script := dumpsAsWritten
		if c.imported != "" {
			script = dumpsTheImport
		}
		h := newHost(t, script, c.main, c.imported)
		edit, err := h.PlanForPods(t.Context(), plan.Disk(), !c.keepsDriver)
		var got string
		for _, change := range edit.Files {
			got = string(change.(plan.File).Content)
		}
		if got != c.want || (err == nil) != (c.refusal == "") || !strings.Contains(withRemedy(err), c.refusal) {
			t.Errorf("%s: got %v and:\n%s", name, err, got)
		}
		if got == "" {
			continue
		}
		if again, err := newHost(t, script, got, "").PlanForPods(t.Context(), plan.Disk(), !c.keepsDriver); err != nil || again.Files != nil {
			t.Errorf("%s is edited twice: %v", name, err)
		}
	}
}

func TestAStoppedDaemonsConfigIsTheUnits(t *testing.T) {
	const start = "{ path=/usr/bin/containerd ; argv[]=/usr/bin/containerd --config ${FILE} $MORE ; ignore_errors=no }"
	if got := commandIn(start, "A=b FILE=/usr/share/c.toml"); got != "/usr/bin/containerd --config /usr/share/c.toml $MORE" {
		t.Errorf("got %q", got)
	}
	unknown := Daemon{Config: configIn(strings.Fields(commandIn(start, "")))}
	if _, err := unknown.PlanForPods(t.Context(), plan.Disk(), true); !strings.Contains(withRemedy(err), "systemctl start containerd") {
		t.Errorf("with the variable in a file of its own: %v", err)
	}
}

// withRemedy is an error with its remedy.
func withRemedy(err error) string {
	if err == nil {
		return ""
	}
	return err.Error() + "; " + finding.From(err)[0].Remedy
}
