package check

import (
	"context"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	system "k8s.io/system-validators/validators"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/userfile"
)

// machine is everything that checks read from the host, so that tests can give either answer.
type machine struct {
	// root comes before every path.
	root string
	cpus int
	// patience is how long a server that may be starting is tried again.
	patience      time.Duration
	now           func() time.Time
	privileged    func() finding.List
	kubelet       func() (host.Service, error)
	runtimeStatus func(ctx context.Context, socket string) (cri.Status, error)
	verify        func(system.SysSpec, []system.Validator) finding.List
	lookPath      func(name string) (string, error)
	output        func(ctx context.Context, name string, args ...string) ([]byte, error)
	lookupHost    func(ctx context.Context, name string) ([]string, error)
	firewall      firewall.Host
	// bind opens a TCP port and closes it again.
	bind      func(address string) error
	diskSpace func(path string) (free, total uint64, err error)
}

func thisMachine() *machine {
	return &machine{
		cpus:          runtime.NumCPU(),
		patience:      15 * time.Second,
		now:           time.Now,
		privileged:    host.Privileged,
		kubelet:       host.Kubelet,
		runtimeStatus: runtimeStatus,
		verify:        verifySystem,
		lookPath:      exec.LookPath,
		output:        output,
		lookupHost:    net.DefaultResolver.LookupHost,
		firewall:      firewall.ThisHost(),
		bind:          bind,
		diskSpace:     diskSpace,
	}
}

func (m *machine) readFile(path string) ([]byte, error) { return userfile.ReadList(m.root + path) }

func (m *machine) readDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(m.root + path) }

func (m *machine) exists(path string) bool {
	_, err := os.Stat(m.root + path)
	return err == nil
}

// text is a file's trimmed content, and empty when it cannot be read.
func (m *machine) text(path string) string {
	content, _ := m.readFile(path)
	return strings.TrimSpace(string(content))
}

func runtimeStatus(ctx context.Context, socket string) (cri.Status, error) {
	connection, err := cri.Dial(socket)
	if err != nil {
		return cri.Status{}, err
	}
	defer connection.Close()
	return connection.Status(ctx)
}

func output(ctx context.Context, name string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, name, args...).Output()
}

func bind(address string) error {
	open, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return open.Close()
}

const systemVerification = "SystemVerification"

func verifySystem(spec system.SysSpec, validators []system.Validator) finding.List {
	const name = systemVerification
	var found finding.List
	for _, validator := range validators {
		warnings, errs := validator.Validate(spec)
		if len(errs) > 0 {
			found = append(found, finding.Errorf(name, "this host fails the %s check", validator.Name()).Quoting(messages(errs)...).
				Next("boot a system that has what is missing; if you know that the kubelet runs here, pass --ignore-preflight-errors=%s", name))
		}
		if warnings = slices.DeleteFunc(warnings, aboutCgroupV1); len(warnings) > 0 {
			found = append(found, finding.Warnf(name, "this host passes the %s check with reservations", validator.Name()).
				Quoting(messages(warnings)...).Next("nothing is needed now; mend it before the next upgrade"))
		}
	}
	return found
}

func messages(errs []error) []string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = err.Error()
	}
	return lines
}
