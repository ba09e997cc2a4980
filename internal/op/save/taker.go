package save

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/shelf"
	"slipway/internal/wait"
)

// lastTakerTimeout ends the wait for a control plane that runs, but whose timer does not.
// If it is only slow, it holds the turn by then, and the others wait for that.
const lastTakerTimeout = time.Minute

// awaitLastTaker leaves a backup that is due to the control plane that took the last, so that a folder's backups stay together.
// It returns the history once that node has taken it, has failed, or is gone.
func (s Scheduled) awaitLastTaker(ctx context.Context) shelf.History {
	history := s.history(ctx)
	// At the timeout this node takes the backup, which is no failure.
	_ = wait.Every(2*time.Second).Until(ctx, lastTakerTimeout, func(ctx context.Context) error {
		if !s.leftToLastTaker(ctx, history) {
			return nil
		}
		latest, err := shelf.Record.Read(ctx, s.api)
		if err != nil {
			return err
		}
		history = latest
		return errors.New("the last taker has not reported")
	})
	return history
}

func (s Scheduled) leftToLastTaker(ctx context.Context, history shelf.History) bool {
	if !s.due(history) || history.Last == nil || history.Last.Node == s.spec.Node.Name {
		return false
	}
	_, thisFailed := history.Failures[s.spec.Node.Name]
	_, takerFailed := history.Failures[history.Last.Node]
	if thisFailed || takerFailed {
		return false
	}
	taker, err := kube.Get[corev1.Node](ctx, s.api, kube.Nodes.Named(history.Last.Node))
	if err != nil {
		return !apierrors.IsNotFound(err)
	}
	// Unknown means that its kubelet has fallen silent. A node that is merely not Ready still runs its timer.
	return render.Readiness(taker).Status != corev1.ConditionUnknown
}
