package host

import (
	"strings"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
)

// runHistory makes up for what the service manager does not record, from one look to the next.
type runHistory struct {
	last Status
	pid  uint32
}

func (h *runHistory) observe(now svc.Status, at time.Time) Status {
	names := map[svc.State]string{
		svc.Stopped: "Stopped", svc.StartPending: "StartPending", svc.StopPending: "StopPending", svc.Running: "Running",
		svc.ContinuePending: "ContinuePending", svc.PausePending: "PausePending", svc.Paused: "Paused",
	}
	s := Status{Installed: true, Active: now.State == svc.Running, State: names[now.State], Restarts: h.last.Restarts, Since: h.last.Since}
	switch exit := windows.Errno(now.Win32ExitCode); exit {
	case windows.ERROR_SERVICE_SPECIFIC_ERROR:
		s.LastExit = int(now.ServiceSpecificExitCode)
	case windows.ERROR_SERVICE_NEVER_STARTED:
	default:
		s.LastExit = int(exit)
	}
	// NSSM, the usual wrapper, shows Paused while it waits to start a program that keeps exiting.
	s.Failed = now.State == svc.Paused || (now.State == svc.Stopped && s.LastExit != 0)
	switch {
	case s.Failed && h.last.Failed:
		s.Exited = h.last.Exited
	case s.Failed:
		s.Exited = at
	case now.ProcessId != 0 && (h.last.Failed || (h.pid != 0 && h.pid != now.ProcessId)):
		s.Restarts++
		s.Since = at
	}
	h.last, h.pid = s, now.ProcessId
	return s
}

// withLoggedExits adds what was logged since the service's process started. Whenever the kubelet gives up,
// it logs "command failed" and exits with status 1.
func (s Status) withLoggedExits(lines []string, started, now time.Time) Status {
	var exited time.Time
	restarts, began := 0, started
	for _, line := range lines {
		stamp, ok := klogTime(line, now)
		if !ok {
			continue
		}
		if !exited.IsZero() {
			restarts, began, exited = restarts+1, stamp, time.Time{}
		}
		if strings.Contains(line, `] "command failed"`) {
			exited = stamp
		}
	}
	if restarts == 0 && exited.IsZero() {
		return s
	}
	s.Restarts, s.Since = restarts, began
	if !exited.IsZero() {
		s.Active, s.Failed, s.LastExit, s.Exited = false, true, 1, exited
	}
	return s
}
