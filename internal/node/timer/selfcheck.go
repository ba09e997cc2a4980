package timer

import (
	"context"
	"fmt"
	"os"

	"slipway/internal/host"
)

// Needs is what a service's command must have. The command checks it when it gets ProveFlag.
type Needs struct {
	// Reads are files, and Writes are folders.
	Reads, Writes []string
	// OnWorkers marks a service that needs no API server on its node.
	OnWorkers bool
	// Work does the part of the service's work that only reads. It may be nil.
	Work func(context.Context) error
}

// Check runs inside the unit, so it meets the unit's user, mounts and SELinux domain.
func (n Needs) Check(ctx context.Context, depth Depth) error {
	if depth != Starts && depth != Works {
		return fmt.Errorf("--%s takes %s or %s", ProveFlag, Starts, Works)
	}
	if !n.OnWorkers { // the service learns from this file which API server, or which etcd member, is the host's own
		n.Reads = append(n.Reads, neededFile(host.Layout(), false))
	}
	for _, file := range n.Reads {
		if _, err := os.ReadFile(file); err != nil {
			return err
		}
	}
	for _, dir := range n.Writes {
		if err := host.MayWrite(dir); err != nil {
			return fmt.Errorf("cannot write in %s: %w", dir, err)
		}
	}
	if depth == Starts || n.Work == nil {
		return nil
	}
	return n.Work(ctx)
}
