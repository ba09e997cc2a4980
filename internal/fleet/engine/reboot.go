package engine

import (
	"context"
	"errors"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/wait"
)

const (
	// rebootTimeout allows for a server's firmware, and a check of its disks.
	rebootTimeout = 20 * time.Minute
	// answerTimeout bounds one try, since a connection to a machine that is going down may just fall silent.
	answerTimeout = 30 * time.Second
	// redialPause keeps below `ufw limit`, on the host or a bastion. That refuses the sixth connection in 30 seconds, and counts refused ones too.
	redialPause = 8 * time.Second
)

// reboot sends a task that ends the host's boot, and gets the connection, the lock and the lead back afterwards.
func (r *Run) reboot(ctx context.Context, step Step, task agent.Change) error {
	h := step.On
	r.locks.release(h)
	r.Note(step, "rebooting")
	// Only the host's own refusal counts: the reboot may well cut the answer off.
	if refusal, refused := errors.AsType[finding.List](r.client(h).Do(ctx, task, r.Progress(h))); refused {
		return refusal
	}
	if err := r.awaitNewBoot(ctx, h, task.Effects().BootID); err != nil || !holdsLock(h) {
		return err
	}
	if err := r.locks.take(h); err != nil || !h.Is(r.lead) {
		return err
	}
	if err := r.follow(ctx, h, readyTimeout); err != nil {
		return notReady(err)
	}
	return nil
}

func (r *Run) awaitNewBoot(ctx context.Context, h *survey.Host, ended string) error {
	link := r.links[h.Line]
	err := wait.Every(redialPause).Until(ctx, rebootTimeout, func(ctx context.Context) error {
		_ = link.conn.Close()
		conn, err := r.dial(ctx, h.Line)
		if err != nil {
			return err
		}
		link.conn = conn
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		machine, err := Ask(ctx, r.Session, h, agent.Inspect{}, nil)
		if err == nil && machine.BootID == ended {
			return errors.New("it still has the same boot ID")
		}
		return err
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("RebootFailed", "it is not back %s after its reboot", rebootTimeout).Quoting(err.Error()).
		Next("look at its console; once it is up, run the same command again, which does not reboot it twice")
}
