package layout

import "testing"

func TestPathAddsADriveOnlyWhereOneIsMissing(t *testing.T) {
	for path, want := range map[string]string{
		"/etc/pki": "D:/etc/pki", `\etc\pki`: `D:\etc\pki`,
		`C:\pki`: `C:\pki`, `\\server\share`: `\\server\share`, "relative": "relative", "": "",
	} {
		if got := (Layout{Drive: "D:"}).Path(path); got != want {
			t.Errorf("on Windows %q became %q, want %q", path, got, want)
		}
		if got := (Layout{}).Path(path); got != path {
			t.Errorf("on Linux %q became %q", path, got)
		}
	}
}
