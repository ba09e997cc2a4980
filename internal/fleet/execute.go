package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/install"
	"slipway/internal/kube"
	"slipway/internal/provision"
	"slipway/internal/release"
	"slipway/internal/ui"
	"slipway/internal/wait"
)

// execution is one plan being carried out.
type execution struct {
	*run
	invitation invitation
}

func (r *run) carryOut(ctx context.Context, plan Plan) error {
	e := &execution{run: r}
	var err error
	for _, stage := range plan.stages {
		if err = e.runStage(ctx, stage); err != nil {
			break
		}
	}
	if slices.ContainsFunc(plan.Steps(), func(step Step) bool { return step.Action == Init || step.Action == Join }) {
		e.withdraw(ctx)
	}
	return err
}

// runStage starts nothing after a failure, and lets what is under way finish.
func (e *execution) runStage(ctx context.Context, stage stage) error {
	var (
		mu       sync.Mutex
		failures finding.List
	)
	each(stage.steps, stage.atOnce, func(step Step) {
		mu.Lock()
		stopped := len(failures) > 0
		mu.Unlock()
		if stopped {
			return
		}
		err := e.runStep(ctx, step)
		if err == nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range finding.From(err) {
			if step.host != nil {
				f = about(f, step.host)
			}
			failures = append(failures, f)
		}
	})
	if len(failures) > 0 {
		return failures
	}
	return nil
}

func (e *execution) runStep(ctx context.Context, step Step) error {
	started := time.Now()
	e.note(step, step.Summary)
	if step.drains {
		if err := e.drain(ctx, step); err != nil {
			return err
		}
	}
	if step.restartsEtcd {
		if err := e.awaitSpareMember(ctx, step.host); err != nil {
			return err
		}
	}
	if step.runtime {
		if err := e.install(ctx, step.host, install.Runtime); err != nil {
			return err
		}
	}
	if err := e.do(ctx, step); err != nil {
		return err
	}
	if step.drains && step.Action != Remove || step.Action == Kubelet || step.runtime && step.host.runtime.Restarts || step.Action == Uncordon {
		if err := e.returnToService(ctx, step); err != nil {
			return err
		}
	}
	e.Report(ui.Event{Type: "step", Host: step.Host, Step: string(step.Action), Message: step.Summary, Seconds: time.Since(started).Seconds()})
	return nil
}

func (e *execution) note(step Step, message string) {
	e.Report(ui.Event{Type: "progress", Host: step.Host, Step: string(step.Action), Message: message})
}

func (e *execution) do(ctx context.Context, step Step) error {
	h := step.host
	switch step.Action {
	case Forget:
		return e.forget(ctx, h)
	case LoadImages:
		return e.install(ctx, h, install.Images)
	case Configure:
		return e.perform(ctx, step, task.Configure)
	case Upgrade:
		return e.perform(ctx, step, task.Upgrade)
	case Kubelet:
		return e.replaceKubelet(ctx, step)
	case Install:
		if h.facts.Began(task.Init) || h.facts.Began(task.Join) { // it may run pods already, so its runtime waits for a drain
			return e.install(ctx, h, install.Images, install.Kubelet)
		}
		return e.install(ctx, h)
	case Init:
		if err := e.perform(ctx, step, task.Init); err != nil {
			return err
		}
		if err := e.adopt(ctx, h); err != nil {
			return err
		}
		return e.mark(ctx, h)
	case Join:
		if err := e.join(ctx, h); err != nil {
			return err
		}
		return e.mark(ctx, h)
	case Balance:
		_, err := h.command(ctx, e.progress(h), nil, step.balancerArgs()...)
		return err
	case Mark:
		return e.mark(ctx, h)
	case Manifests:
		return e.applyManifests(ctx, func(text string) { e.note(step, text) })
	case Remove:
		if err := e.perform(ctx, step, task.Reset); err != nil {
			return err
		}
		return e.forget(ctx, h)
	case Revoke:
		return e.cluster.revokeTokens(ctx)
	}
	return nil
}

func (e *execution) perform(ctx context.Context, step Step, kind task.Kind) error {
	request := e.request(step.host, kind)
	request.First = step.first
	return step.host.ask(ctx, request, e.progress(step.host), nil)
}

func (e *execution) install(ctx context.Context, h *host, parts ...string) error {
	output := &events{listen: e.progress(h)}
	return output.outcome(h.provisioner.Install(ctx, h.conn, e.want(h, parts...), output))
}

func (s *state) want(h *host, parts ...string) provision.Want {
	ranges := s.goal.wholeCluster.Networking
	return provision.Want{ControlPlane: h.ControlPlane(), Parts: parts, IPv6: strings.Contains(ranges.PodSubnet+ranges.ServiceSubnet+h.facts.Address, ":")}
}

func (e *execution) replaceKubelet(ctx context.Context, step Step) error {
	h := step.host
	if !h.ControlPlane() { // a control plane's upgrade has written its kubelet's files
		if err := e.perform(ctx, step, task.Upgrade); err != nil {
			return err
		}
	}
	if release.Differ(h.facts.Kubelet, e.goal.version) {
		return e.install(ctx, h, install.Kubelet) // which restarts it
	}
	return e.perform(ctx, step, task.RestartKubelet)
}

// etcdPatience lets the member that restarted before this one catch up.
const etcdPatience = 30 * time.Second

// awaitSpareMember asks again what the plan asked: a member may have failed since.
func (e *execution) awaitSpareMember(ctx context.Context, h *host) error {
	if len(e.cluster.etcd) <= 1 || finding.Ignored(e.Ignored, quorumFinding) {
		return nil
	}
	return wait.Until(ctx, etcdPatience, func(ctx context.Context) error {
		health, err := e.cluster.etcdHealth(ctx)
		return cmp.Or(err, canRestart(health, h.facts.Name).Err())
	})
}

// forget takes a host that is dead or reset out of etcd, and then deletes its Node, by which a later run would know it.
func (e *execution) forget(ctx context.Context, h *host) error {
	node, member := e.remains(h)
	if member != nil {
		// With no input it refuses a member that works, and always one that the quorum needs.
		if _, err := e.cluster.lead.conn.Output(ctx, e.cluster.lead.slipway, "etcd", "remove-member", member.ID.String()); err != nil {
			return errors.Join(errors.New("its etcd member was not removed"), err)
		}
	}
	if node == nil {
		return nil
	}
	return remove(ctx, e.cluster.api, kube.Nodes.Named(node.Name))
}
