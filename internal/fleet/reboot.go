package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// rebootPatience allows for a server's firmware, and a check of its disks.
	rebootPatience = 20 * time.Minute
	// roundLifetime is how long an interrupted round is carried on. After it, the same command means a new one.
	roundLifetime = 24 * time.Hour
)

// rebootRound is there from the first reboot of a round until the last host is back.
const rebootRound kube.Record[round] = "slipway-reboot"

type round struct {
	// Asked is a hash of the command's choices.
	Asked   string    `json:"asked"`
	Touched time.Time `json:"touched"`
	// Boots has, by Node, the boot that is to end, or "" for a host that needed no reboot. It is written once --run has succeeded there.
	Boots map[string]string `json:"boots"`
}

// Reboot takes the hosts out of service in turns, runs a command on each, and reboots it.
type Reboot struct {
	// Command is for the host's shell, and may be empty.
	Command string
	// IfRequired reboots only a host whose packages ask for it, once Command has run.
	IfRequired bool

	mu    sync.Mutex
	round round
}

// Run carries on a round that was interrupted.
func (b *Reboot) Run(ctx context.Context, file *config.File, options Options) (Result, error) {
	return verb{plan: b.plan, finish: func(r *run, ctx context.Context, _ *Result) error {
		if b.round.Touched.IsZero() { // any record is another round's
			return nil
		}
		return remove(ctx, r.cluster.api, rebootRound.Path())
	}}.run(ctx, file, options)
}

func (b *Reboot) plan(r *run, ctx context.Context) (p Plan, err error) {
	if err := r.judge(slices.Concat(r.choose(), r.keepAsItIs())); err != nil {
		return p, err
	}
	hosts := filter(r.present(), (*host).chosen)
	if err := r.inspect(ctx, hosts); err != nil {
		return p, err
	}
	if err := r.judge(slices.Concat(r.refuseHosts(), r.refuseReboot(hosts))); err != nil {
		return p, err
	}
	if err := b.findRound(ctx, r); err != nil {
		return p, err
	}
	// Every node that is out of service comes back before another goes.
	due := func(h *host) bool { return b.step(&r.state, h).Action != "" }
	p.add(filter(r.members(), func(h *host) bool { return h.chosen() && !due(h) }), atOnce, r.leftOverStep)
	out := func(h *host) bool { return r.cordoned(h) || r.evacuated(h) }
	for _, turn := range [][]*host{filter(hosts, out), filter(hosts, func(h *host) bool { return !out(h) })} {
		r.inTurns(&p, turn, func(h *host) Step { return b.step(&r.state, h) })
	}
	if len(r.serving()) == 1 && slices.ContainsFunc(p.Steps(), func(step Step) bool { return step.Action == "reboot" && step.host.ControlPlane() }) {
		r.warn(finding.Warnf("", "the cluster has one control plane, so its API is away while that reboots"))
	}
	return p, nil
}

func (s *state) refuseReboot(hosts []*host) (found finding.List) {
	for _, h := range hosts {
		if len(h.condition.Unfinished) > 0 {
			found = append(found, about(finding.Errorf(hostFinding, "it has an unfinished %s", h.condition.Unfinished[0]).At(h.place).Next("finish that first"), h))
		} else if !h.facts.Joined || s.nodeNamed(h.facts.Name) == nil {
			found = append(found, about(finding.Errorf(hostFinding, "it is not a node of the cluster").At(h.place).
				Next("run `slipway apply -f %s` first, or leave it out with --hosts or --pool", s.file.Name), h))
		}
	}
	return found
}

func (b *Reboot) findRound(ctx context.Context, r *run) error {
	asked := node.Hash(fmt.Sprintf("%q %t %q %q", b.Command, b.IfRequired, slices.Sorted(slices.Values(r.Hosts)), slices.Sorted(slices.Values(r.Pools))))
	earlier, err := rebootRound.Read(ctx, r.cluster.api)
	switch b.round = (round{Asked: asked, Boots: map[string]string{}}); {
	case len(earlier.Boots) == 0:
	case earlier.Asked == asked && time.Since(earlier.Touched) < roundLifetime:
		b.round = earlier
	default:
		r.warn(finding.Warnf("RebootRound", "a round of reboots with other flags, or over a day old, did not finish; this is a new one, so its hosts take their turn again").
			Quoting(strings.Join(slices.Sorted(maps.Keys(earlier.Boots)), ", ")))
	}
	return err
}

func (b *Reboot) step(s *state, h *host) Step {
	boot, prepared := b.round.Boots[h.facts.Name]
	var step Step
	switch {
	case prepared && boot != h.condition.BootID:
		// Without a drain there is no cordon to tell whether it was seen to be back.
		if boot != "" && !s.cordoned(h) && !s.evacuated(h) && !render.IsReady(s.nodeNamed(h.facts.Name)) {
			return Step{Action: "wait", Summary: "wait until it is back from its reboot", proof: isSteady}
		}
		return Step{}
	case prepared:
		step = stepf("reboot", "reboot, as an earlier run meant to").doing(b.reboot)
	case b.Command == "" && b.IfRequired && !h.condition.RebootOwed:
		return Step{}
	case b.Command == "":
		step = stepf("reboot", "reboot").doing(b.prepare, b.reboot)
	case b.IfRequired:
		step = stepf("reboot", "run the command, and reboot if that is required").doing(b.prepare, b.reboot)
	default:
		step = stepf("reboot", "run the command, and reboot").doing(b.prepare, b.reboot)
	}
	step.proof, step.expects = isSteady, append(step.expects, func(node *corev1.Node) error {
		if node.Status.NodeInfo.BootID != h.condition.BootID {
			return errors.New("its kubelet has not reported since the reboot")
		}
		return nil
	})
	if h.ControlPlane() {
		step.etcd, step.proof = restartsMember, func(ctx context.Context, e *execution, step Step) error {
			if err := isSteady(ctx, e, step); err != nil {
				return err
			}
			return awaitOwnMember(ctx, e, step)
		}
	}
	return step.draining(s.canDrain())
}

// prepare runs the command, and notes which boot is to end.
func (b *Reboot) prepare(ctx context.Context, e *execution, step Step) error {
	h := step.host
	if b.Command != "" {
		request := plain(task.RunCommand)
		request.Command = b.Command
		if err := h.perform(ctx, request, e.progress(h), nil); err != nil {
			return err
		}
		if err := h.inspect(ctx, e.progress(h)); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.round.Touched, b.round.Boots[h.facts.Name] = time.Now(), h.condition.BootID
	if b.IfRequired && !h.condition.RebootOwed {
		b.round.Boots[h.facts.Name] = ""
	}
	return rebootRound.Write(ctx, e.cluster.api, b.round)
}

func (b *Reboot) reboot(ctx context.Context, e *execution, step Step) error {
	h := step.host
	b.mu.Lock()
	boot := b.round.Boots[h.facts.Name]
	b.mu.Unlock()
	if boot == "" {
		e.note(step, "no reboot is required")
		return nil
	}
	if h.ControlPlane() {
		if err := awaitSpareMember(ctx, e, step); err != nil { // the command may have taken long
			return err
		}
		e.locks.release(h)
	}
	e.note(step, "rebooting")
	request := plain(task.Reboot)
	request.BootID = boot
	// Only the host's own refusal counts: the reboot may well cut the answer off.
	if refusal, refused := errors.AsType[finding.List](h.perform(ctx, request, e.progress(h), nil)); refused {
		return refusal
	}
	if err := e.awaitNewBoot(ctx, h, boot); err != nil || !h.ControlPlane() {
		return err
	}
	if err := e.locks.take(h); err != nil || h != e.cluster.lead {
		return err
	}
	return e.notReady(e.follow(ctx, h, readyPatience))
}

func (r *run) awaitNewBoot(ctx context.Context, h *host, ended string) error {
	const tryFor = 30 * time.Second // a connection to a machine that is going down may just fall silent
	err := wait.Until(ctx, rebootPatience, func(ctx context.Context) error {
		_ = h.conn.Close()
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return err
		}
		conn, err := r.dial(ctx, h)
		if err != nil {
			return err
		}
		h.conn = conn
		ctx, cancel := context.WithTimeout(ctx, tryFor)
		defer cancel()
		if err := h.inspect(ctx, nil); err != nil || h.condition.BootID != ended {
			return err
		}
		return errors.New("it still has the same boot ID")
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("RebootFailed", "it is not back %s after its reboot", rebootPatience).Quoting(err.Error()).
		Next("look at its console; once it is up, run the same command again, which does not reboot it twice")
}
