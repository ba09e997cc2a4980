package check

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	system "k8s.io/system-validators/validators"

	"slipway/internal/finding"
)

func platformChecks(m *machine, n *subject) []probe {
	return []probe{
		settled(m.commands(n)),
		func(context.Context) finding.List {
			return m.verify(systemSpec(), []system.Validator{
				&system.KernelValidator{Reporter: silent{}},
				&system.OSValidator{Reporter: silent{}},
				&system.CgroupsValidator{Reporter: silent{}},
			})
		},
	}
}

// systemSpec also accepts RHEL 9's kernel. The validators know only kernel.org's long-term releases, and Red Hat maintains 5.14 itself.
func systemSpec() system.SysSpec {
	spec := system.DefaultSysSpec
	spec.KernelSpec.Versions = append(slices.Clone(spec.KernelSpec.Versions), `^5\.14\.0-.*\.el9`)
	return spec
}

func (m *machine) commands(n *subject) finding.List {
	var found finding.List
	required, advised := n.release.HostCommands()
	for _, command := range slices.Concat(required, advised) {
		if _, err := m.lookPath(command); err == nil {
			continue
		}
		f := finding.Errorf("FileExisting-"+command, "the kubelet uses %s, which is not on the PATH", command).Next("install the package that has %s", command)
		if slices.Contains(advised, command) {
			f.Severity = finding.Warning
		}
		found = append(found, f)
	}
	return found
}

func diskSpace(path string) (free, total uint64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return stat.Bavail * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize), err
}

// portHolder finds the listening socket in the kernel's tables, and then the process that has it open.
func portHolder(m *machine, port int) holder {
	const localAddress, state, inode, listening = 1, 3, 9, "0A"
	var sockets []string
	for line := range strings.Lines(m.text("/proc/net/tcp") + "\n" + m.text("/proc/net/tcp6")) {
		fields := strings.Fields(line)
		if len(fields) > inode && fields[state] == listening && strings.HasSuffix(fields[localAddress], fmt.Sprintf(":%04X", port)) {
			sockets = append(sockets, "socket:["+fields[inode]+"]")
		}
	}
	processes, _ := m.readDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil {
			continue
		}
		dir := "/proc/" + process.Name()
		descriptors, _ := m.readDir(dir + "/fd")
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(m.root + dir + "/fd/" + descriptor.Name()); slices.Contains(sockets, target) {
				return holder{pid: pid, name: m.text(dir + "/comm")}
			}
		}
	}
	return holder{}
}

// silent is a system.Reporter that prints nothing: the validators return what is wrong as well.
type silent struct{}

func (silent) Report(string, string, system.ValidationResultType) error { return nil }
