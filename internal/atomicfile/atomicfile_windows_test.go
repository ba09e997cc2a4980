package atomicfile

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/windows"
)

func TestPrivateACLNamesOnlySystemAndAdministrators(t *testing.T) {
	for inheritance, want := range map[string]string{"": "D:P(A;;FA;;;SY)(A;;FA;;;BA)", "OICI": "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"} {
		acl, err := privateACL(inheritance)
		must(t, err)
		if got := acl.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// Wine keeps an ACL only as a Unix mode, so this asks no more than whether others were shut out.
func TestKeysAreClosedToOthers(t *testing.T) {
	dir := t.TempDir()
	must(t, Write(dir+`\key`, []byte("secret"), 0o600))
	must(t, PrivateDir(dir+`\pki`))
	for _, path := range []string{dir + `\key`, dir + `\pki`} {
		acl, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
		must(t, err)
		for _, others := range []string{";WD)", ";BU)", ";AU)"} {
			if strings.Contains(acl.String(), others) {
				t.Errorf("%s has %s", path, acl)
			}
		}
	}
}

func TestWriteWaitsForAReader(t *testing.T) {
	path := t.TempDir() + `\config.yaml`
	must(t, Write(path, []byte("old"), 0o644))
	reader, err := os.Open(path)
	must(t, err)
	time.AfterFunc(200*time.Millisecond, func() { _ = reader.Close() })
	must(t, Write(path, []byte("new"), 0o644))
	wantOnly(t, path, "new")
}
