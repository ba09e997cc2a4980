package host

import (
	"context"
	"time"
)

// Service is a program that the machine's service manager runs.
type Service interface {
	// Restart starts a new run with the files as they are now, whatever state the service is in.
	Restart(ctx context.Context) error
	// Stop succeeds when the service is already stopped or is not installed.
	Stop(ctx context.Context) error
	Status(ctx context.Context) (Status, error)
	// Log returns the last lines written since a time, oldest first. The zero time sets no limit.
	Log(ctx context.Context, since time.Time) ([]string, error)
	Hints() Hints
}

// Status is what the service manager knows. Whatever it does not record is zero.
type Status struct {
	Installed bool
	// Enabled says that it starts at boot.
	Enabled bool
	// Active says that its process is running now.
	Active bool
	// State is in the manager's own words, such as "activating (auto-restart)".
	State string
	// Restarts counts the manager's own restarts since the last Restart. Windows keeps no count,
	// so there it counts those in the log, or else those that calls to Status on this Service have seen.
	Restarts int
	// Failed says that the last run ended in failure and the next has not begun.
	Failed bool
	// GivenUp says that it failed and the manager will not start it again.
	GivenUp bool
	// LastExit is the exit status of that run; a signal gives 128 plus its number.
	LastExit int
	// Since is when the current or last run began, and Exited is when it ended.
	Since, Exited time.Time
}

// Hints are commands for an operator to type, in this machine's terms.
type Hints struct{ Restart, Enable, Log string }

// logLines is enough to reach an error that a usage text follows.
const logLines = 500
