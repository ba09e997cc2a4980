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

	"slipway/internal/finding"
	"slipway/internal/wait"
)

// stopLimit is a little over the time that Windows itself allows a service to stop.
const stopLimit = 130 * time.Second

// Kubelet returns the kubelet's service.
func Kubelet() (Service, error) { return &windowsService{name: "kubelet"}, nil }

// Containerd returns containerd's service.
func Containerd() (Service, error) { return &windowsService{name: "containerd"}, nil }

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

func (w *windowsService) Status(ctx context.Context) (Status, error) {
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
	// A wrapper such as NSSM stays up while the kubelet inside it exits again and again. Only the log shows that.
	if started, err := processStart(now.ProcessId); err == nil {
		lines, _ := w.Log(ctx, started) // without a log, the service manager's word stands
		status = status.withLoggedExits(lines, started, time.Now())
	}
	status.GivenUp = status.Failed && now.State == svc.Stopped && !recovers(service, now)
	return status, nil
}

func processStart(pid uint32) (time.Time, error) {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, pid)
	if err != nil {
		return time.Time{}, err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	var created, exited, kernel, user windows.Filetime
	err = windows.GetProcessTimes(process, &created, &exited, &kernel, &user)
	return time.Unix(0, created.Nanoseconds()), err
}

// recovers reports whether Windows will start a failed service again. By default it does so only after a crash,
// and only when a recovery action says so.
func recovers(service *mgr.Service, failure svc.Status) bool {
	actions, _ := service.RecoveryActions() // none, where they cannot be read
	afterAnyFailure, _ := service.RecoveryActionsOnNonCrashFailures()
	return (afterAnyFailure || windows.Errno(failure.Win32ExitCode) == windows.ERROR_PROCESS_ABORTED) &&
		slices.ContainsFunc(actions, func(action mgr.RecoveryAction) bool { return action.Type == mgr.ServiceRestart })
}

func (w *windowsService) Restart(ctx context.Context) error {
	dependents, err := stopService(ctx, w.name)
	if err != nil {
		return err
	}
	began := time.Now()
	w.mu.Lock()
	w.runs = runHistory{last: Status{Since: began}}
	w.mu.Unlock()
	if err := startService(w.name); err != nil {
		return w.explainStart(ctx, err, began)
	}
	for _, name := range dependents {
		if err := startService(name); err != nil {
			return err
		}
	}
	return nil
}

// explainStart deals with "did not respond in time", which is also what Windows says of a program that exits at once.
// An exit that Status shows is left to the caller's wait, as under systemd.
func (w *windowsService) explainStart(ctx context.Context, cause error, began time.Time) error {
	status, _ := w.Status(ctx)
	if status.Failed && (errors.Is(cause, windows.ERROR_SERVICE_REQUEST_TIMEOUT) || errors.Is(cause, windows.ERROR_PROCESS_ABORTED)) {
		return nil
	}
	lines, _ := w.Log(ctx, began)
	return finding.Errorf("KubeletStart", "the %s service does not start", w.name).Quoting(cause.Error()).Quoting(lines[max(0, len(lines)-3):]...).
		Next("see `sc.exe qc %s` and `%s`, correct the cause, and run the same command again", w.name, w.Hints().Log)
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
		if wait.Sleep(ctx, time.Duration(wait.Often)) != nil {
			return nil, fmt.Errorf("stop the %s service: %w", name, context.Cause(ctx))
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
