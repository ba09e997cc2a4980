package host

import (
	"io/fs"
	"maps"
	"slices"
	"testing"
)

func filesOf(files map[string]string) func(string) ([]byte, error) {
	return func(path string) ([]byte, error) {
		content, exists := files[path]
		if !exists {
			return nil, fs.ErrNotExist
		}
		return []byte(content), nil
	}
}

const shownUnit = `ExecStart={ path=/usr/bin/etcd ; argv[]=/usr/bin/etcd $ARGS $UNSET --name=${NAME} ; ignore_errors=no ; start_time=[n/a] ; pid=0 }
Environment=NAME=unit "GREETING=two words"
EnvironmentFiles=/etc/etcd.env (ignore_errors=no)
EnvironmentFiles=/etc/missing.env (ignore_errors=yes)
DropInPaths=/etc/systemd/system/etcd.service.d/a.conf
LoadState=loaded
`

func TestAServiceThatIsDownIsReadFromItsUnit(t *testing.T) {
	env := "# NAME=comment\nNAME=file  \n  ARGS=\"--a=1 \\\n--b=2\"\nEMPTY=\nSINGLE='a \\ b'\n"
	unit, err := parseUnit(shownUnit+"MainPID=0", filesOf(map[string]string{"/etc/etcd.env": env}))
	if err != nil {
		t.Fatal(err)
	}
	if unit.Running || unit.Program != "/usr/bin/etcd" || !slices.Equal(unit.Args, []string{"--a=1", "--b=2", "--name=file"}) {
		t.Errorf("got %+v", unit)
	}
	want := map[string]string{"NAME": "file", "GREETING": "two words", "ARGS": "--a=1 --b=2", "EMPTY": "", "SINGLE": `a \ b`}
	if !maps.Equal(unit.Env, want) {
		t.Errorf("got the environment %q", unit.Env)
	}
	if _, err := parseUnit(shownUnit+"MainPID=0", filesOf(nil)); err == nil {
		t.Error("a missing environment file that the unit needs is no error")
	}
}

func TestAServiceThatRunsIsReadFromItsProcess(t *testing.T) {
	unit, err := parseUnit(shownUnit+"MainPID=7", filesOf(map[string]string{
		"/etc/etcd.env": "NAME=edited-since", "/proc/7/cmdline": "etcd\x00--name\x00a b\x00", "/proc/7/environ": "NAME=x=y\x00",
	}))
	if err != nil {
		t.Fatal(err)
	}
	if !unit.Running || unit.Program != "/proc/7/exe" || !slices.Equal(unit.Args, []string{"--name", "a b"}) || !maps.Equal(unit.Env, map[string]string{"NAME": "x=y"}) {
		t.Errorf("got %+v", unit)
	}
}

func TestAMissingOrMaskedServiceIsNone(t *testing.T) {
	for _, state := range []string{"not-found", "masked"} {
		if unit, err := parseUnit("MainPID=0\nLoadState="+state, filesOf(nil)); unit != nil || err != nil {
			t.Errorf("%s: got %+v, %v", state, unit, err)
		}
	}
}
