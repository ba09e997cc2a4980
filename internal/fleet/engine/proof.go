package engine

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	readyTimeout = 4 * time.Minute
	// settleTime outlasts the moment at which a new kubelet replaces the static pods.
	// The kubelet reports Ready before that, and reports nothing when it has decided to keep them.
	settleTime = 6 * time.Second
)

// prove waits until a node works again. With settles, its static pods must also stay up.
func (r *Run) prove(ctx context.Context, step Step, settles bool) error {
	proofs := []func(context.Context, Step) error{r.awaitReady}
	switch {
	case settles && step.On.ControlPlane():
		proofs = append(proofs, r.awaitSteadyServer, r.awaitOwnMember)
	case settles && r.Snapshot.Balanced():
		proofs = append(proofs, r.awaitHeartbeat)
	}
	for _, proof := range proofs {
		if err := proof(ctx, step); err != nil {
			return notReady(err)
		}
	}
	return nil
}

func notReady(cause error) error {
	return finding.Errorf("NodeNotReady", "the node is not Ready after %s", readyTimeout).Quoting(cause.Error()).
		Next("see `slipway doctor`; then run the same command again")
}

// awaitReady also waits for what the step expects. A node that was only waiting for a pod network before is not asked for more.
func (r *Run) awaitReady(ctx context.Context, step Step) error {
	name := step.On.Facts.Name
	before := r.Snapshot.Node(name)
	wasReady := before != nil && render.IsReady(before)
	r.Note(step, "waiting until the node is Ready")
	return wait.Until(ctx, readyTimeout, func(ctx context.Context) error {
		node, err := kube.Get[corev1.Node](ctx, r.api, kube.Nodes.Named(name))
		if err != nil {
			return err
		}
		for _, expect := range step.Expects {
			if err := expect(node); err != nil {
				return err
			}
		}
		message := render.Readiness(node).Message
		if render.IsReady(node) || !wasReady && strings.Contains(message, "NetworkPluginNotReady") {
			return nil
		}
		return errors.New(message)
	})
}

// isReady asks a control plane's own API server.
func (r *Run) isReady(ctx context.Context, h *survey.Host) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	endpoint := r.Snapshot.Endpoint(h)
	if _, port, _ := net.SplitHostPort(endpoint); h.Facts.AddressGone { // another control plane may have its old address now
		endpoint = net.JoinHostPort(h.Facts.Destination(), port)
	}
	_, err := r.api.At("https://"+endpoint).Raw(ctx, "/readyz")
	return err
}

func (r *Run) awaitSteadyServer(ctx context.Context, step Step) error {
	r.Note(step, "waiting until its API server stays ready")
	return awaitSteady(ctx, "its API server is ready only now and then", func(ctx context.Context) error { return r.isReady(ctx, step.On) })
}

// awaitSteady waits until a check has passed for the whole of settleTime.
func awaitSteady(ctx context.Context, unsteady string, check func(context.Context) error) error {
	since := time.Now()
	return wait.Until(ctx, readyTimeout, func(ctx context.Context) error {
		if err := check(ctx); err != nil {
			since = time.Now()
			return err
		}
		if time.Since(since) < settleTime {
			return errors.New(unsteady)
		}
		return nil
	})
}

// awaitOwnMember waits until the host's member works again. Its API server may be ready before that.
func (r *Run) awaitOwnMember(ctx context.Context, step Step) error {
	if !r.hasMember(step.On) || step.On.Facts.DialsElsewhere && !r.Snapshot.Votes(step.On) {
		return nil
	}
	return wait.Until(ctx, readyTimeout, func(ctx context.Context) error { return r.memberWorks(ctx, step.On) })
}

func (r *Run) memberWorks(ctx context.Context, h *survey.Host) error {
	health, err := r.ReadEtcd(ctx, h)
	if err != nil {
		return err
	}
	member, err := r.Snapshot.MemberOf(health, h)
	if err == nil && member.Problem != "" {
		return errors.New("its etcd member does not work: " + member.Problem)
	}
	return err
}

// proveEtcdHost waits until a member whose kubelet or host has restarted stays up. An etcd host has no Node to be Ready.
func (r *Run) proveEtcdHost(ctx context.Context, step Step) error {
	if !step.Returns && !step.Has(replacesPods) || !r.Snapshot.Votes(step.On) {
		return nil
	}
	r.Note(step, "waiting until its etcd member stays up")
	err := awaitSteady(ctx, "its etcd member works only now and then", func(ctx context.Context) error { return r.memberWorks(ctx, step.On) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("EtcdMemberDown", "its etcd member is not back after %s", readyTimeout).Quoting(err.Error()).
		Next("see `slipway doctor`; then run the same command again")
}

// awaitHeartbeat waits for one that is late enough to have come through the balancer that stays.
func (r *Run) awaitHeartbeat(ctx context.Context, step Step) error {
	r.Note(step, "waiting until it is heard through its balancer")
	path := kube.Leases.In(corev1.NamespaceNodeLease).Named(step.On.Facts.Name)
	began := time.Now()
	var seen string
	return wait.Until(ctx, readyTimeout, func(ctx context.Context) error {
		lease, err := kube.Get[metav1.PartialObjectMetadata](ctx, r.api, path)
		switch {
		case err != nil:
			return err
		case seen == "" || time.Since(began) < settleTime:
			seen = lease.ResourceVersion
		case lease.ResourceVersion != seen:
			return nil
		}
		return errors.New("its kubelet has stopped renewing its lease")
	})
}
