package host

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// fakeCommands makes shell scripts the only programs on the PATH, and returns a way to read the calls made.
func fakeCommands(t *testing.T, scripts map[string]string) (calls func() string) {
	dir := t.TempDir()
	for name, script := range scripts {
		put(t, dir+"/"+name, "#!/bin/sh\necho \"$1 $2\" >>"+dir+"/calls\n"+script)
	}
	t.Setenv("PATH", dir)
	return func() string {
		content, err := os.ReadFile(dir + "/calls")
		must(t, err)
		return strings.Join(strings.Fields(string(content)), " ")
	}
}

func TestKubeletVersion(t *testing.T) {
	fakeCommands(t, nil)
	if _, err := KubeletVersion(t.Context()); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("with no kubelet: %v", err)
	}
	fakeCommands(t, map[string]string{"kubelet": "echo a warning >&2; echo Kubernetes v1.34.3-eks+1"})
	if got, err := KubeletVersion(t.Context()); got != "v1.34.3-eks+1" {
		t.Errorf("got %q, %v", got, err)
	}
	fakeCommands(t, map[string]string{"kubelet": "echo no libc >&2; exit 127"})
	_, err := KubeletVersion(t.Context())
	wantError(t, err, "`kubelet --version`: exit status 127: no libc")
}

func TestSystemdRestart(t *testing.T) {
	for needsReload, want := range map[string]string{
		"no":  "show kubelet reset-failed kubelet restart kubelet",
		"yes": "show kubelet daemon-reload reset-failed kubelet restart kubelet",
	} {
		calls := fakeCommands(t, map[string]string{"systemctl": "echo NeedDaemonReload=" + needsReload + "; [ $1 != reset-failed ]"})
		service, err := Kubelet()
		must(t, err)
		must(t, service.Restart(t.Context()))
		if got := calls(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSystemdStopOfAMissingUnit(t *testing.T) {
	fakeCommands(t, map[string]string{"systemctl": "echo LoadState=not-found; [ $1 = show ]"})
	must(t, systemdUnit{name: "kubelet"}.Stop(t.Context()))
	fakeCommands(t, map[string]string{"systemctl": "echo LoadState=loaded; [ $1 = show ]"})
	wantError(t, systemdUnit{name: "kubelet"}.Stop(t.Context()), "systemctl stop kubelet")
}

func TestSystemdStatusOfACrashLoop(t *testing.T) {
	boot := time.Unix(1000, 0)
	got := unitProperties{
		"LoadState": "loaded", "UnitFileState": "enabled", "ActiveState": "activating", "SubState": "auto-restart",
		"Result": "signal", "NRestarts": "3", "ExecMainCode": "2", "ExecMainStatus": "9",
		"ExecMainStartTimestampMonotonic": "1000000", "ExecMainExitTimestampMonotonic": "2000000",
	}.status(boot)
	want := Status{
		Installed: true, Enabled: true, State: "activating (auto-restart)", Restarts: 3, Failed: true, LastExit: 137,
		Since: boot.Add(time.Second), Exited: boot.Add(2 * time.Second),
	}
	if got != want {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestOpenRCRestartsACrashedService(t *testing.T) {
	calls := fakeCommands(t, map[string]string{
		"rc-service": "case $2 in status) exit 32;; stop) exit 1;; esac",
		"rc-update":  "echo '   kubelet | default'",
	})
	service := openRCService{name: "kubelet", stateDir: t.TempDir()}
	put(t, service.stateDir+"/options/kubelet/start_count", "2")
	must(t, service.Restart(t.Context()))
	if got := calls(); !strings.HasSuffix(got, "kubelet stop kubelet zap kubelet start") {
		t.Errorf("ran %q", got)
	}
	got, err := service.Status(t.Context())
	if want := (Status{Installed: true, Enabled: true, State: "crashed", Restarts: 2, Failed: true, GivenUp: true}); got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}
