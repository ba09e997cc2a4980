package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// stopLimit is a little over the time that Windows itself allows a service to stop.
const stopLimit = 130 * time.Second

// Kubelet returns the kubelet's service.
func Kubelet() (Service, error) { return WindowsService("kubelet"), nil }

// WindowsService returns any service by its name.
func WindowsService(name string) Service { return &windowsService{name: name} }

type windowsService struct {
	name string

	mu   sync.Mutex
	runs runHistory
}

// openService asks for no more access than the caller needs, so that Status works without elevation.
func openService(name string, access uint32) (*mgr.Service, error) {
	wide, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return nil, err
	}
	manager, err := windows.OpenSCManager(nil, nil, windows.SC_MANAGER_CONNECT)
	if err != nil {
		return nil, fmt.Errorf("open the service manager: %w", err)
	}
	defer func() { _ = windows.CloseServiceHandle(manager) }()
	handle, err := windows.OpenService(manager, wide, access)
	if err != nil {
		return nil, fmt.Errorf("open the %s service: %w", name, err)
	}
	return &mgr.Service{Name: name, Handle: handle}, nil
}

func (w *windowsService) Status(context.Context) (Status, error) {
	service, err := openService(w.name, windows.SERVICE_QUERY_STATUS|windows.SERVICE_QUERY_CONFIG)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return Status{State: "not installed"}, nil
	}
	if err != nil {
		return Status{}, err
	}
	defer func() { _ = service.Close() }()
	now, err := service.Query()
	if err != nil {
		return Status{}, fmt.Errorf("query the %s service: %w", w.name, err)
	}
	w.mu.Lock()
	status := w.runs.observe(now, time.Now())
	w.mu.Unlock()
	status.Enabled = startsAtBoot(w.name)
	status.GivenUp = status.Failed && now.State == svc.Stopped && !recovers(service, now)
	return status, nil
}

// recovers reports whether Windows will start a failed service again. By default it does so only after a crash,
// and only when a recovery action says so.
func recovers(service *mgr.Service, failure svc.Status) bool {
	actions, _ := service.RecoveryActions() // none, where they cannot be read
	afterAnyFailure, _ := service.RecoveryActionsOnNonCrashFailures()
	return (afterAnyFailure || windows.Errno(failure.Win32ExitCode) == windows.ERROR_PROCESS_ABORTED) &&
		slices.ContainsFunc(actions, func(action mgr.RecoveryAction) bool { return action.Type == mgr.ServiceRestart })
}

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

func (w *windowsService) Restart(ctx context.Context) error {
	dependents, err := stopService(ctx, w.name)
	if err != nil {
		return err
	}
	w.mu.Lock()
	w.runs = runHistory{last: Status{Since: time.Now()}}
	w.mu.Unlock()
	for _, name := range slices.Concat([]string{w.name}, dependents) {
		if err := startService(name); err != nil {
			return err
		}
	}
	return nil
}

func (w *windowsService) Stop(ctx context.Context) error {
	if _, err := stopService(ctx, w.name); !errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return err
	}
	return nil
}

func startService(name string) error {
	service, err := openService(name, windows.SERVICE_START)
	if err != nil {
		return err
	}
	defer func() { _ = service.Close() }()
	// A recovery action may have started it just before us.
	if err := service.Start(); err != nil && !errors.Is(err, windows.ERROR_SERVICE_ALREADY_RUNNING) {
		return fmt.Errorf("start the %s service: %w", name, err)
	}
	return nil
}

// stopService waits until the service has stopped. Windows first wants those that depend on it stopped,
// as kube-proxy often does; their names are returned.
func stopService(ctx context.Context, name string) (dependents []string, err error) {
	service, err := openService(name, windows.SERVICE_STOP|windows.SERVICE_QUERY_STATUS|windows.SERVICE_ENUMERATE_DEPENDENTS)
	if err != nil {
		return nil, err
	}
	defer func() { _ = service.Close() }()
	ctx, cancel := context.WithTimeoutCause(ctx, stopLimit, fmt.Errorf("it has not stopped after %v", stopLimit))
	defer cancel()
	for {
		now, err := service.Query()
		if err == nil && now.State == svc.Stopped {
			return dependents, nil
		}
		if err == nil && now.State != svc.StopPending {
			_, err = service.Control(svc.Stop)
		}
		if errors.Is(err, windows.ERROR_DEPENDENT_SERVICES_RUNNING) {
			dependents, err = stopDependents(ctx, service)
		}
		changing := errors.Is(err, windows.ERROR_SERVICE_NOT_ACTIVE) || errors.Is(err, windows.ERROR_SERVICE_CANNOT_ACCEPT_CTRL) ||
			errors.Is(err, windows.ERROR_BROKEN_PIPE)
		if err != nil && !changing {
			return nil, fmt.Errorf("stop the %s service: %w", name, err)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("stop the %s service: %w", name, context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func stopDependents(ctx context.Context, service *mgr.Service) ([]string, error) {
	names, err := service.ListDependentServices(svc.Active)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if _, err := stopService(ctx, name); err != nil {
			return nil, err
		}
	}
	return names, nil
}
