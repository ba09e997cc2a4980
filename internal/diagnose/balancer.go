package diagnose

import (
	"context"
	"net"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/render"
)

// BalancerFinding names what is wrong with a node's load balancer.
const BalancerFinding = "LoadBalancer"

// Balancer is nil when this very balancer runs and listens. hopeless reports one that has exited twice since a time.
func Balancer(ctx context.Context, spec *config.Spec, wanted render.Balancer, since time.Time) (hopeless bool, err error) {
	down := func(state string) finding.Finding {
		return finding.Errorf(BalancerFinding, "this node's load balancer %s", state).
			Next("see that the kubelet runs, that the runtime has the HAProxy image %s, and that %s is free", wanted.Image, config.BalancerEndpoint)
	}
	runtime, err := cri.Dial(spec.Node.CRISocket)
	if err != nil {
		return false, err
	}
	defer runtime.Close()
	runs, err := runtime.Containers(ctx, spec.PodName(wanted.Running))
	if err != nil {
		return false, down("cannot be seen").Quoting(err.Error())
	}
	if len(runs) == 0 {
		return false, down("has not been started")
	}
	if last := runs[0]; last.State != cri.Running {
		said, _ := last.LogTail(5) // a container that never started has only the runtime's message
		if last.Message != "" {
			said = append(said, last.Message)
		}
		return last.State == cri.Exited && len(runs) > 1 && runs[1].Created.After(since), down("is " + string(last.State)).Quoting(said...)
	}
	// The pod that it replaces may be the one that listens, so it must show that it does not exit at once.
	if age := time.Since(runs[0].Started); age >= 0 && age < time.Second {
		return false, down("has only just started")
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", config.BalancerEndpoint)
	if err != nil {
		return false, down("does not listen").Quoting(err.Error())
	}
	return false, conn.Close()
}
