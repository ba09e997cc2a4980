package wine

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

// Hostname is in mixed case, as Windows names are.
const Hostname = "WIN-Worker"

//go:embed testdata/bcryptprimitives.c
var randomSource string

// Machine is a Wine prefix with its service manager running. It is shut down when the test ends.
type Machine struct {
	t      testing.TB
	prefix string
	start  func(*exec.Cmd) *harness.Process
}

// InLab boots a machine at harness.MachineIP in a lab's network.
func InLab(t testing.TB, lab *harness.Lab) *Machine {
	t.Helper()
	return boot(t, lab.Start)
}

// Offline boots a machine that has no network.
func Offline(t testing.TB) *Machine {
	t.Helper()
	return boot(t, func(cmd *exec.Cmd) *harness.Process {
		cmd.Args = slices.Insert(cmd.Args, 1, "--net")
		return harness.Start(t, cmd)
	})
}

func boot(t testing.TB, start func(*exec.Cmd) *harness.Process) *Machine {
	t.Helper()
	m := &Machine{t: t, prefix: t.TempDir(), start: start}
	// This reaches only the server of our own prefix, which takes its programs with it.
	t.Cleanup(func() {
		_ = m.command("wineserver", "--kill").Run()
		_ = m.command("wineserver", "--wait").Run()
	})
	// Wine gives a new prefix the drive Z:, for all of this machine's files, unless it already has its drives.
	m.must(os.MkdirAll(m.Path("windows/system32"), 0o755))
	m.must(os.Mkdir(filepath.Join(m.prefix, "dosdevices"), 0o755))
	m.must(os.Symlink("../drive_c", filepath.Join(m.prefix, "dosdevices", "c:")))

	compile := exec.Command("x86_64-w64-mingw32-gcc", "-shared", "-o", m.Path("windows/system32/bcryptprimitives.dll"), "-xc", "-", "-ladvapi32")
	compile.Stdin = strings.NewReader(randomSource)
	harness.Start(t, compile).Succeed()
	// The first boot's service manager cannot start Go programs, hence the second.
	const boots = "wine wineboot --init && wineserver --kill && wineserver --wait && wineserver --persistent && wine wineboot"
	// The server and the services outlive this command, so they must not inherit its pipes.
	m.start(m.command("sh", "-c", "("+boots+") >../boot.log 2>&1 || { cat ../boot.log; exit 1; }")).Succeed()
	return m
}

// command runs under the machine's own host name, with none of the caller's proxies or display.
func (m *Machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command("unshare", slices.Concat([]string{"--uts", "sh", "-c", `hostname "$0" && exec "$@"`, Hostname}, args)...)
	cmd.Dir = m.Path("")
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + m.prefix, "LANG=C.UTF-8", "CI=" + os.Getenv("CI"),
		"WINEPREFIX=" + m.prefix, "WINEDEBUG=-all", `WINEPATH=C:\k`, "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=",
	}
	return cmd
}

// Path is where a file of drive C:, such as "etc/kubernetes/kubelet.conf", really is.
func (m *Machine) Path(name string) string { return filepath.Join(m.prefix, "drive_c", name) }

// Try runs a Windows program that may fail, for a minute at most. C:\k is on its PATH.
func (m *Machine) Try(args ...string) harness.Result {
	m.t.Helper()
	process := m.start(m.command(slices.Concat([]string{"wine"}, args)...))
	limit := time.AfterFunc(time.Minute, func() { process.Signal(os.Kill) })
	defer limit.Stop()
	return process.Wait()
}

// Run runs a Windows program that must succeed, and returns its standard output.
func (m *Machine) Run(args ...string) string {
	m.t.Helper()
	result := m.Try(args...)
	m.must(result.Err())
	return result.Stdout
}

// Install copies a program that Build made into C:\k.
func (m *Machine) Install(program, name string) {
	m.t.Helper()
	content, err := os.ReadFile(program)
	m.must(err)
	m.must(os.MkdirAll(m.Path("k"), 0o755))
	m.must(os.WriteFile(m.Path("k/"+name), content, 0o755))
}

func (m *Machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// Go runs the go command for Windows, and returns its standard output.
func Go(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
	return harness.Start(t, cmd).Succeed()
}

// Build compiles a package for Windows, and returns the program's path. It stays in bin/, where go
// can tell that it is still up to date.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program := filepath.Join(strings.TrimSpace(Go(t, "list", "-m", "-f", "{{.Dir}}")), "bin", "windows", filepath.Base(pkg)+".exe")
	Go(t, "build", "-o", program, pkg)
	return program
}
