package diagnose

import (
	"context"
	"slices"
	"sync"
	"time"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/wait"
)

// settling is how long a controller manager or a scheduler must outlast its health check. They answer it before they start their work.
const settling = time.Second

// Proofs remembers which container of each component passed its health check. The zero value is ready.
type Proofs struct {
	byComponent, told sync.Map
}

// firstToTell lets one of the waits that run side by side give a warning. The receiver may be nil.
func (p *Proofs) firstToTell(name string) bool {
	if p == nil {
		return false
	}
	_, told := p.told.LoadOrStore(name, true)
	return !told
}

type proof struct {
	container cri.Container
	at        time.Time
}

// Steady makes sure that each component which was seen healthy still runs as the same container.
// One that was replaced meanwhile, as by a kubelet that restarted, gets one more try.
func (w Watcher) Steady(ctx context.Context) error {
	for _, name := range layout.StaticPods() {
		if slices.Contains(w.Ignore, name) {
			continue
		}
		ended, err := w.endedSinceProof(ctx, name)
		if err == nil && ended != "" {
			if err = w.Replaced(ctx, name, ended); err == nil {
				ended, err = w.endedSinceProof(ctx, name)
			}
		}
		if err != nil {
			return err
		}
		if ended != "" {
			return append(w.Examine(ctx, name), finding.Errorf("ComponentStart", "%s passes its health check, and then exits (twice)", name).
				Next("correct the cause and run the same command again; no reset is needed"))
		}
	}
	return nil
}

// endedSinceProof returns the ID of the container that was healthy, if it no longer runs.
func (w Watcher) endedSinceProof(ctx context.Context, name string) (string, error) {
	stored, seen := w.Proofs.byComponent.Load(name)
	if !seen {
		return "", nil
	}
	healthy := stored.(proof)
	if slices.Contains(layout.APIClients(), name) && healthy.container.Created.After(w.Since) {
		if err := wait.Sleep(ctx, settling-time.Since(healthy.at)); err != nil {
			return "", err
		}
	}
	if running, err := w.ContainerID(ctx, name); err != nil || running == healthy.container.ID {
		return "", err
	}
	return healthy.container.ID, nil
}
