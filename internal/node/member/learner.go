package member

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

// LearnerStep waits for the learner, or promotes it, at the peer URLs, until ctx ends.
type LearnerStep func(client *etcd.Client, ctx context.Context, peerURLs []string) error

// WithLearner takes this node's learner one step further.
func WithLearner(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client, step LearnerStep) error {
	j, err := newJoiner(ctx, v, spec, api)
	if err != nil {
		return err
	}
	return j.Advance(ctx, step)
}

// Advance is WithLearner.
func (j *Joiner) Advance(ctx context.Context, step LearnerStep) error {
	limited, cancel := j.patiently(ctx)
	defer cancel()
	err := step(j.client, limited, j.self.PeerURLs)
	if err != nil && ctx.Err() == nil {
		return finding.Errorf("EtcdJoin", "this node's etcd did not become a voting member").Quoting(err.Error()).
			Next("check that this node and the other control planes reach each other at etcd's peer port (%s), then run the same command again",
				strings.Join(j.self.PeerURLs, ", "))
	}
	return err
}

const (
	// servePatience is how long a learner that the others already know gets to answer a client.
	servePatience = 250 * time.Millisecond
	// stallWorthEnding is the age past which a learner's own timeout, 7 s, comes about as soon as a restart would.
	stallWorthEnding = 3 * time.Second
)

// PlanStalledLearner restarts a learner that waits in vain. A new member serves clients only once it has applied its own
// announcement. When that arrives inside its first snapshot, it never does, and announces itself again only after a timeout.
// A learner has no vote, so its restart costs the cluster nothing.
func PlanStalledLearner(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) ([]plan.Change, error) {
	j, err := newJoiner(ctx, v, spec, api)
	if err != nil {
		return nil, err
	}
	return j.PlanStalled(ctx)
}

// PlanStalled is PlanStalledLearner.
func (j *Joiner) PlanStalled(ctx context.Context) ([]plan.Change, error) {
	v, spec := j.view, j.spec
	members, err := j.members(ctx)
	if err != nil {
		return nil, err
	}
	own, listed := members.WithPeerURL(j.self.PeerURLs...)
	brief, cancel := context.WithTimeout(ctx, servePatience)
	defer cancel()
	if !listed || !own.Learner || !own.Started() || j.client.Serves(brief, own) {
		return nil, nil
	}
	var stalled bool
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // without the runtime, the timeout ends the stall
		containers, _ := runtime.Containers(ctx, spec.PodName(layout.Etcd))
		stalled = slices.ContainsFunc(containers, func(c cri.Container) bool {
			// The kubelet delays every restart but the first.
			if c.Name != layout.Etcd || c.State != cri.Running || c.Attempt > 0 || time.Since(c.Started) > stallWorthEnding {
				return false
			}
			lines, _ := c.LogTail(1000)
			return missedAnnouncement(lines)
		})
		return nil
	})
	if !stalled {
		return nil, nil
	}
	v.Notef("the etcd learner has its data, but would wait 7 s before it serves")
	return staticpod.Replacement{Spec: spec, Component: layout.Etcd, NotInService: true}.Plan(ctx, v)
}

// missedAnnouncement reads etcd's log. A snapshot that is still on its way must not be cut off.
func missedAnnouncement(log []string) bool {
	text := strings.Join(log, "\n")
	return strings.Contains(text, `"applied snapshot"`) && !strings.Contains(text, `"published local member`)
}
