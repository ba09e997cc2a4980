package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"slipway/internal/finding"
	machine "slipway/internal/host"
	"slipway/internal/wait"
)

// A helper is this same program, started again under one of these names in new namespaces.
const (
	hostHelper   = "slipway-sandbox-host"
	switchHelper = "slipway-sandbox-switch"
)

// Helpers begin here, not in main, so that a test binary can run sandboxes just as slipway does.
func init() {
	var err error
	switch os.Args[0] {
	case hostHelper:
		err = runHelper(becomeInit)
	case switchHelper:
		err = runHelper(serveSwitch)
	default:
		return
	}
	_, _ = os.Stderr.WriteString(err.Error() + "\n") // a helper's standard error is its log file
	os.Exit(1)
}

// runHelper waits for its orders. If its parent dies before giving them, it reads nothing and ends.
func runHelper[T any](work func(T) error) error {
	var orders T
	if err := json.NewDecoder(os.Stdin).Decode(&orders); err != nil {
		return fmt.Errorf("reading orders: %w", err)
	}
	return work(orders)
}

// process is a helper that outlives the command that started it, with all its descendants.
type process struct {
	// dir holds its record and its log.
	dir string
}

type processRecord struct {
	PID     int      `json:"pid"`
	Cgroups []string `json:"cgroups"`
}

func (p process) recordFile() string { return filepath.Join(p.dir, "process.json") }
func (p process) logFile() string    { return filepath.Join(p.dir, "process.log") }

// cgroupName is unique on the machine, even between sandboxes of one name in different caches.
func (p process) cgroupName() string {
	sum := sha256.Sum256([]byte(p.dir))
	return fmt.Sprintf("slipway-%s-%x", filepath.Base(p.dir), sum[:4])
}

// pid finds the running process. Its cgroup tells it from a stranger that has been given the same number.
func (p process) pid() (pid int, running bool) {
	var record processRecord
	if readJSON(p.recordFile(), &record) != nil || len(record.Cgroups) == 0 {
		return 0, false
	}
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", record.PID))
	if err != nil || !strings.Contains(string(membership), "/"+filepath.Base(record.Cgroups[0])) {
		return 0, false
	}
	_, err = os.Readlink(machine.NamespacePath(record.PID, "net")) // a zombie has none
	return record.PID, err == nil
}

// launch describes the start of a helper.
type launch[T any] struct {
	helper     string
	namespaces uintptr
	files      []*os.File
	// prepare runs once the namespaces exist, before the helper does anything.
	prepare func(pid int) error
	orders  T
}

func (l launch[T]) start(ctx context.Context, p process) (err error) {
	if err := p.end(); err != nil {
		return err
	}
	log, err := os.Create(p.logFile())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{l.helper, p.dir}, Dir: p.dir, Env: []string{},
		Stdout: log, Stderr: log, ExtraFiles: l.files,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Cloneflags: l.namespaces},
	}
	orders, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return finding.Errorf("", "cannot make namespaces").Quoting(err.Error()).
			Next("the sandbox needs real root; a container must be privileged")
	}
	go func() { _ = cmd.Wait() }()
	defer func() {
		if err != nil {
			_ = cmd.Process.Kill()
			err = errors.Join(err, p.end())
		}
	}()
	groups, err := planCgroups(p.cgroupName())
	if err != nil {
		return err
	}
	if err := writeJSON(p.recordFile(), processRecord{PID: cmd.Process.Pid, Cgroups: groups.dirs}); err != nil {
		return err
	}
	if err := groups.create(ctx, cmd.Process.Pid); err != nil {
		return err
	}
	if err := l.prepare(cmd.Process.Pid); err != nil {
		return err
	}
	return json.NewEncoder(orders).Encode(l.orders)
}

// adopt makes another process end with this one.
func (p process) adopt(pid int) error {
	var record processRecord
	if err := readJSON(p.recordFile(), &record); err != nil {
		return err
	}
	return joinCgroups(record.Cgroups, pid)
}

// end kills whatever is in the process's cgroups, and removes them.
func (p process) end() error {
	var record processRecord
	if err := readJSON(p.recordFile(), &record); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// An init goes first: it takes its whole namespace along, and can restart nothing.
	if pid, running := p.pid(); running {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	if err := wait.Every(20*time.Millisecond).Until(context.Background(), 2*time.Minute, func(context.Context) error { return removeCgroups(record.Cgroups) }); err != nil {
		return fmt.Errorf("ending the processes of %s: %w", p.dir, err)
	}
	return os.Remove(p.recordFile())
}

func (p process) log() []string {
	content, _ := os.ReadFile(p.logFile())
	return lastLines(string(content))
}

func lastLines(output string) []string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return lines[max(0, len(lines)-15):]
}

func needProgram(name, purpose string) error {
	if _, err := exec.LookPath(name); err != nil {
		return finding.Errorf("", "%s is needed %s, and is not on PATH", name, purpose).
			Next("install it: `apt-get install %s` on Debian and Ubuntu", name)
	}
	return nil
}

// run runs a program of the machine. A failure carries the end of its output.
func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return finding.Errorf("", "%s failed: %v", cmd.Args[0], err).Quoting(lastLines(string(output))...)
	}
	return nil
}

// startTime is when the record was written, which is just before the process began its work.
func (p process) startTime() (time.Time, error) {
	info, err := os.Stat(p.recordFile())
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}
