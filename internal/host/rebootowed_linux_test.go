package host

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"slipway/internal/finding"
)

func TestRebootOwed(t *testing.T) {
	const (
		debian, rhel     = "6.1.0-9-amd64", "5.14.0-427.el9.x86_64"
		onDebian, onRHEL = "/boot/vmlinuz-" + debian, "/etc/dnf/dnf.conf /boot/vmlinuz-0-rescue-99 /boot/vmlinuz-" + rhel
		chatter          = "echo Updating Subscription Management repositories.; "
	)
	for name, c := range map[string]struct {
		release, files, dnf string
		sinceBoot           bool
		// want is the answer, or a part of the remedy.
		want string
	}{
		"the newest kernel runs":          {files: onDebian + " /boot/vmlinuz-6.1.0-8-amd64", want: "false"},
		"the mark":                        {files: onDebian + " /run/reboot-required", want: "true"},
		"a newer kernel, and no mark":     {files: onDebian + " /boot/vmlinuz-6.1.0-10-amd64", want: "true"},
		"a kernel replaced in place":      {files: onDebian, sinceBoot: true, want: "true"},
		"another flavour":                 {files: onDebian + " /boot/vmlinuz-6.1.0-10-rt-amd64", want: "false"},
		"a kernel from elsewhere":         {want: "unattended-upgrades"},
		"a kernel from elsewhere, a hook": {files: "/etc/kernel/postinst.d/unattended-upgrades", want: "false"},
		"a container":                     {files: "/run/systemd/container", want: "false"},
		"RHEL, a newer kernel":            {release: rhel, files: onRHEL + " /boot/vmlinuz-5.14.0-427.2.1.el9_4.x86_64", want: "true"},
		"RHEL, dnf says no":               {release: rhel, files: onRHEL, dnf: chatter + "echo Reboot should not be necessary.", want: "false"},
		"RHEL, dnf says yes":              {release: rhel, files: onRHEL, dnf: chatter + "echo Reboot is required.; exit 1", want: "true"},
		"RHEL, no plugin":                 {release: rhel, files: onRHEL, dnf: chatter + "echo No such command >&2; exit 1", want: "dnf-plugins-core"},
	} {
		t.Run(name, func(t *testing.T) {
			onlyPrograms(t, map[string]string{"dnf": cmp.Or(c.dnf, "exit 127")})
			b := boot{root: t.TempDir(), release: cmp.Or(c.release, debian), began: time.Now().Add(time.Hour)}
			if c.sinceBoot {
				b.began = time.Now().Add(-time.Hour)
			}
			for file := range strings.FieldsSeq(c.files) {
				if err := errors.Join(os.MkdirAll(filepath.Dir(b.root+file), 0o755), os.WriteFile(b.root+file, nil, 0o644)); err != nil {
					t.Fatal(err)
				}
			}
			owed, err := b.owesReboot(t.Context())
			got := strconv.FormatBool(owed)
			if err != nil {
				got = finding.From(err)[0].Remedy
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
