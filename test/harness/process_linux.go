package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or -1 after a signal.
	Status  int
	Elapsed time.Duration
	// CPU is the time that it spent computing, in user and kernel mode.
	CPU time.Duration

	command string
}

func (r Result) String() string {
	return fmt.Sprintf("%s: status %d after %s\n%s%s", r.command, r.Status, r.Elapsed.Round(time.Millisecond), r.Stdout, r.Stderr)
}

// Err is nil when the program succeeded, and otherwise holds its output.
func (r Result) Err() error {
	if r.Status != 0 {
		return errors.New(r.String())
	}
	return nil
}

// Process is a program that is running. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
	result         Result
}

// Start runs a program on the machine itself. It takes over the command's standard output and error.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, "machine", cmd.Args, cmd, cmd.Start)
}

func start(t testing.TB, where string, args []string, cmd *exec.Cmd, begin func() error) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	p.result.command = where + "$ " + strings.Join(args, " ")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, 2*time.Second
	began := time.Now()
	must(t, begin())
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the status says it all
		p.result.Stdout, p.result.Stderr = p.stdout.String(), p.stderr.String()
		p.result.Status, p.result.Elapsed = cmd.ProcessState.ExitCode(), time.Since(began)
		p.result.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}()
	t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
	return p
}

// Output is the standard output so far, followed by the standard error so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// PID is the number that the machine knows it by.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the program has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ended reports whether Done is closed.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal does nothing to a program that has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the program at once.
func (p *Process) Kill() Result {
	p.Signal(syscall.SIGKILL)
	<-p.done
	return p.result
}

// Wait returns how the program ended. With -v, those that took over three seconds are logged.
func (p *Process) Wait() Result {
	p.t.Helper()
	<-p.done
	if p.result.Elapsed > 3*time.Second {
		command, _, _ := strings.Cut(p.result.command, "\n")
		p.t.Logf("%5.1fs %.100s", p.result.Elapsed.Seconds(), command)
	}
	return p.result
}

// Succeed waits, fails the test unless the status is 0, and returns the standard output.
func (p *Process) Succeed() string {
	p.t.Helper()
	must(p.t, p.Wait().Err())
	return p.result.Stdout
}

// output can be read while the program writes.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
