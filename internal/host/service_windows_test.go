package host

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

const testService = "slipway-test"

// TestMain lets the service manager start this binary as: service LOG_FLAG FAILURE_FILE.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "service" {
		if err := svc.Run(testService, failsOnRequest{os.Args[3]}); err != nil {
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// failsOnRequest exits with code 7 once its file exists.
type failsOnRequest struct{ file string }

func (s failsOnRequest) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (bool, uint32) {
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop}
	for !Exists(s.file) {
		select {
		case request := <-requests:
			if request.Cmd == svc.Stop {
				return false, 0
			}
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true, 7
}

func awaitStatus(t *testing.T, service Service, wanted func(Status) bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		status, err := service.Status(t.Context())
		must(t, err)
		if wanted(status) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still %+v", status)
		}
	}
}

func TestRealServiceManager(t *testing.T) {
	service, dir := &windowsService{name: testService}, t.TempDir()
	awaitStatus(t, service, func(s Status) bool { return !s.Installed })
	must(t, service.Stop(t.Context()))
	wantError(t, service.Restart(t.Context()), "open the "+testService+" service")

	manager, err := mgr.Connect()
	must(t, err)
	defer func() { _ = manager.Disconnect() }()
	self, err := os.Executable()
	must(t, err)
	log := put(t, dir+`\my logs\out.log`, "it broke\r\n")
	installed, err := manager.CreateService(testService, self, mgr.Config{StartType: mgr.StartAutomatic}, "service", "--log-file="+log, dir+`\fail`)
	must(t, err)
	defer func() { _, _ = installed.Delete(), installed.Close() }()
	awaitStatus(t, service, func(s Status) bool { return s.Installed && s.Enabled && !s.Active && !s.Failed })

	var processes []uint32
	for range 2 {
		must(t, service.Restart(t.Context()))
		awaitStatus(t, service, func(s Status) bool { return s.Active && s.Restarts == 0 })
		now, err := installed.Query()
		must(t, err)
		processes = append(processes, now.ProcessId)
	}
	if processes[0] == processes[1] {
		t.Errorf("Restart kept process %d", processes[0])
	}
	must(t, service.Stop(t.Context()))
	awaitStatus(t, service, func(s Status) bool { return s.State == "Stopped" && !s.Failed })

	must(t, service.Restart(t.Context()))
	put(t, dir+`\fail`, "")
	awaitStatus(t, service, func(s Status) bool { return s.Failed && s.GivenUp && s.LastExit == 7 })
	// Now it exits as soon as it starts, which is for a wait to report.
	must(t, service.Restart(t.Context()))
	awaitStatus(t, service, func(s Status) bool { return s.Failed && s.LastExit == 7 })
	if lines, err := service.Log(t.Context(), time.Time{}); !slices.Equal(lines, []string{"it broke"}) {
		t.Errorf("log: %q, %v", lines, err)
	}
	if got, want := service.Hints().Log, fmt.Sprintf("Get-Content -Tail 50 '%s'", log); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRestartsAreCountedFromWhatIsSeen(t *testing.T) {
	running := func(pid uint32) svc.Status { return svc.Status{State: svc.Running, ProcessId: pid} }
	crashed := svc.Status{State: svc.Stopped, Win32ExitCode: uint32(windows.ERROR_PROCESS_ABORTED)}
	throttled := svc.Status{State: svc.Paused, ProcessId: 1}
	for name, c := range map[string]struct {
		seen     []svc.Status
		restarts int
		failed   bool
	}{
		"steady":             {[]svc.Status{{State: svc.StartPending}, running(1), running(1)}, 0, false},
		"between two looks":  {[]svc.Status{running(1), running(2), running(3)}, 2, false},
		"by recovery action": {[]svc.Status{running(1), crashed, crashed, running(2), crashed}, 1, true},
		"under NSSM":         {[]svc.Status{running(1), throttled, running(1), throttled}, 1, true},
	} {
		var history runHistory
		var got Status
		for _, status := range c.seen {
			got = history.observe(status, time.Now())
		}
		if got.Restarts != c.restarts || got.Failed != c.failed {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestExitsInsideAWrapperAreReadFromTheLog(t *testing.T) {
	at := func(second int) time.Time { return time.Date(2026, 3, 1, 0, 0, second, 0, time.Local) }
	lines := []string{
		`E0301 00:00:01.000000 10 run.go:72] "command failed" err="no"`, "Usage:",
		`I0301 00:00:02.000000 11 server.go:1] "Kubelet version"`,
		`E0301 00:00:03.000000 11 run.go:72] "command failed" err="no"`,
	}
	for count, want := range map[int]Status{
		0: {Active: true},
		2: {Failed: true, LastExit: 1, Since: at(0), Exited: at(1)},
		3: {Active: true, Restarts: 1, Since: at(2)},
		4: {Failed: true, LastExit: 1, Restarts: 1, Since: at(2), Exited: at(3)},
	} {
		if got := (Status{Active: true}).withLoggedExits(lines[:count], at(0), at(9)); got != want {
			t.Errorf("after %d lines: got %+v", count, got)
		}
	}
}
