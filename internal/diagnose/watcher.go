// Package diagnose waits for the kubelet and the static pods, and says why when one of them cannot start.
package diagnose

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/wait"
)

// pace holds the intervals of a wait.
type pace struct {
	// probe is how often health is asked for, inspect how often the runtime and the service manager are.
	probe, inspect time.Duration
	// react is how long the kubelet gets to act on a change, before what it still runs counts as its answer.
	react time.Duration
	// slow is when a wait begins to say what it is waiting for.
	slow time.Duration
}

func normalPace() pace {
	return pace{probe: 100 * time.Millisecond, inspect: 500 * time.Millisecond, react: 8 * time.Second, slow: 45 * time.Second}
}

// Watcher waits for the programs of one node. Its methods may run side by side. Each returns nil once
// all is well, and otherwise a finding with the cause: early when that is certain, else at the timeout.
type Watcher struct {
	Spec *config.Spec
	// Since is when this run began. An exit before then is not held against it until the kubelet has had time to try again.
	Since time.Time
	// Warn, if set, is told once about a wait that is taking long.
	Warn func(finding.Finding)
	// Ignore names the static pods that Guard does not watch.
	Ignore []string

	// Patient has Examine tell a slow program from a dead one, which takes longer.
	Patient bool

	// Proofs, if set, is told of each container that passes its health check, for Steady.
	Proofs *Proofs
	// standIn replaces the real machine in tests.
	standIn *machine
}

// Kubelet waits until the kubelet is healthy.
func (w Watcher) Kubelet(ctx context.Context) error {
	s := w.begin()
	defer s.close()
	return s.wait(ctx, Kubelet, w.Spec.Timeouts.KubeletHealthCheck, nil, s.kubeletHealth)
}

// Component waits until a static pod is healthy, at the address in its manifest and running from that manifest.
func (w Watcher) Component(ctx context.Context, name string) error {
	return w.Replaced(ctx, name, "")
}

// Replaced is Component, and also waits until what runs is no longer the given container.
func (w Watcher) Replaced(ctx context.Context, name, oldContainerID string) error {
	s := w.begin()
	defer s.close()
	s.replacing = oldContainerID
	return s.wait(ctx, name, w.Spec.Timeouts.ControlPlaneComponentHealthCheck, append(needs(name), name),
		func(ctx context.Context) error { return s.podReady(ctx, name) })
}

// ContainerID returns the running container of a static pod, or "" when there is none.
func (w Watcher) ContainerID(ctx context.Context, name string) (string, error) {
	s := w.begin()
	defer s.close()
	pod, err := s.readPod(name)
	if err != nil {
		return "", err
	}
	running, err := s.running(ctx, pod)
	return running.ID, err
}

// Guard runs any other wait, and cuts it short with the cause when the kubelet or a static pod cannot start.
func (w Watcher) Guard(ctx context.Context, wait func(context.Context) error) error {
	s := w.begin()
	defer s.close()
	pods := slices.DeleteFunc(w.Spec.Components(), func(name string) bool { return slices.Contains(w.Ignore, name) })
	err := s.guard(ctx, pods, wait)
	if _, cutShort := errors.AsType[certain](err); cutShort || err == nil || ctx.Err() != nil {
		return plain(err)
	}
	// The wait gave up by itself. What keeps failing meanwhile is likely why.
	own := finding.From(err)
	if suspect := s.inspect(ctx, pods); suspect != nil && !slices.ContainsFunc(own, func(f finding.Finding) bool { return f.Name == suspect.Name }) {
		return append(finding.List{suspect.Finding}, own...)
	}
	return err
}

// Examine reports on the kubelet or a static pod as it is now, without waiting.
func (w Watcher) Examine(ctx context.Context, name string) finding.List {
	s := w.begin()
	defer s.close()
	health := s.kubeletHealth
	if name != Kubelet {
		health = func(ctx context.Context) error { return s.podHealth(ctx, name) }
	}
	err := health(ctx)
	if w.Patient && os.IsTimeout(err) {
		if s.http.Timeout = SlowPatience; health(ctx) == nil {
			return finding.List{Slow(subject(name), time.Since(s.began))}
		}
	}
	if err == nil {
		return nil
	}
	s.afterwards = true
	if suspect := s.inspectOne(ctx, name); suspect != nil {
		return finding.List{suspect.Finding}
	}
	return finding.List{s.unhealthy(ctx, name, "is not healthy", err)}
}

// AwaitReturn gives a static pod that has just lost its lease the time that the kubelet takes to start it again.
// It judges nothing: Examine does.
func (w Watcher) AwaitReturn(ctx context.Context, name string) {
	s := w.begin()
	defer s.close()
	pod, err := s.readPod(name)
	if err != nil {
		return
	}
	_ = wait.Every(s.pace.inspect).Until(ctx, 2*s.pace.react, func(ctx context.Context) error {
		containers, _ := s.containers(ctx, pod)
		if exits := s.remember(pod, containers); len(exits) == 0 || !lostLease.MatchString(exits[len(exits)-1].says) {
			return nil
		}
		return s.answers(ctx, pod)
	})
}

// SlowPatience is how long a program that takes connections gets to answer, before it counts as dead.
const SlowPatience = 15 * time.Second

// Slow is the warning about one that does answer.
func Slow(who string, took time.Duration) finding.Finding {
	return finding.Warnf("Slow", "%s works, but took %s to answer", who, took.Round(time.Second)).Next("see what keeps this machine's processors or its disk busy; nothing needs a restart")
}

// needs lists the static pods without which one cannot become healthy.
func needs(name string) []string {
	switch name {
	case layout.Etcd:
		return nil
	case layout.APIServer:
		return []string{layout.Etcd}
	}
	return []string{layout.Etcd, layout.APIServer}
}

// trouble is a reason why a program is not running.
type trouble struct {
	finding.Finding
	// sure says that waiting longer cannot help.
	sure bool
	// fresh marks an exit of the kubelet during this run, which is worth quoting before it is sure.
	fresh bool
}

// certain carries the trouble that cut a wait short.
type certain struct{ finding.Finding }

func plain(err error) error {
	if cause, ok := errors.AsType[certain](err); ok {
		return cause.Finding
	}
	return err
}

// guard runs await while it inspects the kubelet and the pods.
func (s *session) guard(parent context.Context, pods []string, await func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(parent)
	inspected := make(chan struct{})
	go func() {
		defer close(inspected)
		for wait.Sleep(ctx, wait.Relaxed(s.pace.inspect, time.Since(s.began))) == nil {
			if found := s.inspect(ctx, pods); found != nil && found.sure {
				cancel(certain{found.Finding})
			} else if found != nil && found.fresh && s.Warn != nil && s.Proofs.firstToTell(found.Name) {
				s.Warn(found.Next("it may pass; the wait ends if it happens again"))
			}
		}
	}()
	err := await(ctx)
	cancel(nil)
	<-inspected
	if cause, cutShort := errors.AsType[certain](context.Cause(ctx)); cutShort && err != nil {
		return cause
	}
	return err
}

// wait asks healthy until it passes, the cause is certain or time runs out.
func (s *session) wait(ctx context.Context, name string, timeout *metav1.Duration, pods []string, healthy func(context.Context) error) error {
	limit := 4 * time.Minute
	if timeout != nil {
		limit = timeout.Duration
	}
	err := s.guard(ctx, pods, func(ctx context.Context) error {
		warned := s.Warn == nil
		return wait.Every(s.pace.probe).Try(ctx, func(ctx context.Context) error {
			err, waited := healthy(ctx), time.Since(s.began)
			switch {
			case err != nil && waited >= limit:
				return wait.Stop(err)
			case err != nil && !warned && waited > s.pace.slow:
				s.Warn(finding.Warnf("SlowStart", "%s is not healthy yet; waiting up to %s", subject(name), limit).Quoting(shorten(err.Error())))
				warned = true
			}
			return err
		})
	})
	if _, cutShort := errors.AsType[certain](err); cutShort || err == nil {
		return plain(err)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if suspect := s.inspect(ctx, pods); suspect != nil {
		return suspect.Finding
	}
	return s.unhealthy(ctx, name, "is not healthy after "+limit.String(), err)
}

// inspect returns the first trouble that is sure, else the first of any kind, else nil.
func (s *session) inspect(ctx context.Context, pods []string) *trouble {
	s.logs = nil
	var first *trouble
	for _, name := range slices.Concat([]string{Kubelet}, pods) {
		switch found := s.inspectOne(ctx, name); {
		case found != nil && found.sure:
			return found
		case first == nil:
			first = found
		}
	}
	return first
}

func (s *session) inspectOne(ctx context.Context, name string) *trouble {
	if name == Kubelet {
		return s.kubeletTrouble(ctx)
	}
	return s.podTrouble(ctx, name)
}

// unhealthy is the finding for a program that has not exited, yet fails its health check.
func (s *session) unhealthy(ctx context.Context, name, verdict string, cause error) finding.Finding {
	if name == Kubelet {
		return s.kubeletUnhealthy(ctx, verdict, cause)
	}
	return s.podUnhealthy(ctx, name, verdict, cause)
}

func subject(name string) string {
	if name == Kubelet {
		return "the kubelet"
	}
	return name
}
