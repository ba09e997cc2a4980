package host

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"slipway/internal/finding"
)

const rebootUnknown = "RebootUnknown"

// RebootOwed reports whether the host's updates need a reboot. Where it cannot know, the error is a Finding that names what to install.
func RebootOwed(ctx context.Context) (bool, error) {
	var name unix.Utsname
	var info unix.Sysinfo_t
	if err := errors.Join(unix.Uname(&name), unix.Sysinfo(&info)); err != nil {
		return false, err
	}
	current := boot{release: unix.ByteSliceToString(name.Release[:]), began: time.Now().Add(-time.Duration(info.Uptime) * time.Second)}
	return current.owesReboot(ctx)
}

// boot is the host's current one.
type boot struct {
	// root is in front of every path. Only tests set it.
	root    string
	release string
	began   time.Time
}

func (b boot) has(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return Exists(b.root + path) })
}

func (b boot) owesReboot(ctx context.Context) (bool, error) {
	if b.has("/run/reboot-required", "/run/reboot-needed") {
		return true, nil
	}
	kernels := b.installedKernels()
	if slices.ContainsFunc(kernels, b.isOutdatedBy) {
		return true, nil
	}
	owed, err := needsRestarting(ctx)
	if err == nil {
		return owed, nil
	}
	// Red Hat's packages leave no mark, so only dnf knows of a new glibc or systemd.
	if b.has("/etc/dnf") && !b.has("/var/lib/dpkg/status") {
		return false, finding.Errorf(rebootUnknown, "it cannot tell whether its updates need a reboot").Quoting(err.Error()).
			Next("run `dnf install dnf-plugins-core` there, or leave out --if-required")
	}
	runsInstalledKernel := slices.ContainsFunc(kernels, func(k kernel) bool { return k.release == b.release })
	// With Debian's and Ubuntu's hooks, and with Flatcar's updater, an update leaves the mark. A container has no kernel to update.
	if runsInstalledKernel || b.has("/etc/kernel/postinst.d/unattended-upgrades", "/etc/kernel/postinst.d/update-notifier",
		"/usr/bin/update_engine_client", "/run/systemd/container") {
		return false, nil
	}
	return false, finding.Errorf(rebootUnknown, "it cannot tell whether its updates need a reboot").
		Quoting("its kernel, " + b.release + ", is not among those in /boot, and nothing there writes /run/reboot-required").
		Next("leave out --if-required; on Debian or Ubuntu, the package unattended-upgrades writes that file")
}

// needsRestarting asks dnf's plugin, or the program of that name. Both also exit with 1 when they fail, so their words decide.
func needsRestarting(ctx context.Context) (owed bool, err error) {
	for _, command := range [][]string{{"needs-restarting", "-r"}, {"dnf", "--disablerepo=*", "needs-restarting", "-r"}} {
		if _, err = exec.LookPath(command[0]); err != nil {
			continue
		}
		var said string
		said, err = run(ctx, "env", append([]string{"LC_ALL=C"}, command...)...)
		if err == nil {
			return false, nil
		}
		if strings.Contains(said, "Reboot is ") {
			return true, nil
		}
	}
	return false, err
}

type kernel struct {
	release string
	// installed is when its file last changed on this disk. Packages set the time of modification to that of their build.
	installed time.Time
}

func (b boot) installedKernels() (kernels []kernel) {
	const prefix = "vmlinuz-"
	entries, _ := os.ReadDir(b.root + "/boot") // a host may have none
	for _, entry := range entries {
		var stat unix.Stat_t
		release, isKernel := strings.CutPrefix(entry.Name(), prefix)
		if isKernel && !strings.Contains(release, "rescue") && unix.Stat(filepath.Join(b.root, "/boot", entry.Name()), &stat) == nil {
			kernels = append(kernels, kernel{release, time.Unix(stat.Ctim.Unix())})
		}
	}
	return kernels
}

var (
	numbers    = regexp.MustCompile(`[0-9]+`)
	notLetters = regexp.MustCompile(`[^a-z]`)
)

// isOutdatedBy reports a kernel that came after the boot, even under the running one's name, or a later version of the same flavour.
func (b boot) isOutdatedBy(k kernel) bool {
	sameFlavour := notLetters.ReplaceAllString(k.release, "") == notLetters.ReplaceAllString(b.release, "")
	return k.installed.After(b.began) || sameFlavour && slices.Compare(numbersIn(k.release), numbersIn(b.release)) > 0
}

// numbersIn leaves out RHEL's suffix, whose numbers would be compared with the build's: 427.el9.x86_64 comes before 427.2.1.el9_4.x86_64.
func numbersIn(release string) (all []int) {
	release, _, _ = strings.Cut(release, ".el")
	for _, digits := range numbers.FindAllString(release, -1) {
		n, _ := strconv.Atoi(digits) // one that is too large counts as the largest
		all = append(all, n)
	}
	return all
}
