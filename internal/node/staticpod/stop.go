package staticpod

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// A kubelet that misses a new manifest finds it at its next scan, 20 seconds on, or takes up one that it put aside.
	kubeletPatience = 25 * time.Second
	// How long a kubelet takes to clear a pod away, at most and as a rule.
	releaseLimit, releaseUsual = 6 * time.Second, 1800 * time.Millisecond
	// How long an API server that has drained gets to send its last answers, and to empty its audit buffer.
	answerFlush, auditFlush = 200 * time.Millisecond, 5 * time.Second
)

// Sighting is a component's containers, newest first, and when its manifest was written.
type Sighting struct {
	Containers []cri.Container
	written    time.Time
}

// Look asks the runtime about a component that has a manifest.
func Look(ctx context.Context, spec *config.Spec, component string) (seen Sighting, err error) {
	info, err := os.Stat(spec.Layout.Manifest(component))
	if err != nil {
		return seen, err
	}
	seen.written = info.ModTime()
	err = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) (err error) {
		seen.Containers, err = runsOf(ctx, runtime, spec, component)
		return err
	})
	return seen, err
}

// runsOf leaves out the other containers that a patch has put in the component's pod.
func runsOf(ctx context.Context, runtime *cri.Runtime, spec *config.Spec, component string) ([]cri.Container, error) {
	all, err := runtime.Containers(ctx, spec.PodName(component))
	return slices.DeleteFunc(all, func(c cri.Container) bool { return c.Name != component }), err
}

// old is the newest container from before the manifest. It is zero when there is none.
func (s Sighting) old() cri.Container {
	if i := slices.IndexFunc(s.Containers, func(c cri.Container) bool { return c.Created.Before(s.written) }); i >= 0 {
		return s.Containers[i]
	}
	return cri.Container{}
}

// started reports whether the kubelet has acted on the manifest. For a moment it can still restart the old pod.
func (s Sighting) started() bool {
	if len(s.Containers) == 0 {
		return false
	}
	newest := s.Containers[0]
	return newest.Created.After(s.written) && (newest.PodUID != s.old().PodUID || newest.Created.Sub(s.written) > time.Second)
}

// waitStopped waits until the process from before our manifest has ended.
func (r *Rollout) waitStopped(ctx context.Context, v plan.View, component string) error {
	if !v.Wrote(r.Spec.Layout.Manifest(component)) {
		return nil
	}
	return retire(ctx, v, r.Spec, component)
}

// retire lets the kubelet end a component's old container, and steps in only when it does not.
func retire(ctx context.Context, v plan.View, spec *config.Spec, component string) error {
	seen, err := Look(ctx, spec, component)
	old := seen.old()
	if err != nil || old.State != cri.Running {
		return err
	}
	grace := stopGrace
	if pod := node.Manifest(v, spec.Layout, component); pod != nil && pod.Spec.TerminationGracePeriodSeconds != nil {
		grace = max(grace, time.Duration(*pod.Spec.TerminationGracePeriodSeconds)*time.Second)
	}
	return cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		defer cutWatches(ctx, spec.Layout, runtime, old)()
		err := wait.Until(ctx, grace+kubeletPatience, func(ctx context.Context) error {
			containers, err := runtime.Containers(ctx, old.Pod)
			if slices.ContainsFunc(containers, func(c cri.Container) bool { return c.ID == old.ID && c.State == cri.Running }) {
				return errors.New("it still runs")
			}
			return err
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		v.Warn(finding.Warnf("KubeletStalled", "the kubelet has not stopped the old %s, so it is stopped through the runtime", component))
		return runtime.StopContainer(ctx, old.ID, grace)
	})
}

// cutWatches ends an API server once its shutdown waits for nothing but open watches, which never end by
// themselves. It sends no signal before then, and none to another component. Call the result to stop it.
func cutWatches(ctx context.Context, l layout.Layout, runtime *cri.Runtime, container cri.Container) (stop func()) {
	if container.Name != layout.APIServer {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var progress shutdown
		if pod := node.Manifest(plan.Disk(), l, layout.APIServer); pod != nil {
			_, progress.audits = render.Flag(pod, "audit-policy-file")
		}
		err := wait.Until(ctx, time.Hour, func(context.Context) error {
			lines, _ := container.LogTail(1000) // without its log, the server gets the kubelet's whole grace period
			if !progress.drained(lines, time.Now()) {
				return errors.New("requests are still being served")
			}
			return nil
		})
		if err == nil {
			_ = runtime.StopContainer(ctx, container.ID, 0) // or else the kubelet does, later
		}
	}()
	return func() { cancel(); <-done }
}

// shutdown follows an API server's log after SIGTERM.
type shutdown struct {
	audits bool
	// closed says that its port has closed, which is after shutdown-delay-duration.
	closed bool
	// finished is when the last ordinary request was seen done.
	finished time.Time
}

func (s *shutdown) drained(lines []string, now time.Time) bool {
	logged := func(text string) bool {
		return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) })
	}
	s.closed = s.closed || logged("Stopped listening on ")
	// Only a server that started verbose names the event itself. The ResourceQuota plugin stops on it, and always says so.
	if s.finished.IsZero() && (logged("Shutting down quota evaluator") || logged("InFlightRequestsDrained")) {
		s.finished = now
	}
	flush := answerFlush
	if s.audits && !logged("audit backend shutdown completed") {
		flush = auditFlush
	}
	return s.closed && !s.finished.IsZero() && now.Sub(s.finished) >= flush
}

// waitReleased waits until the kubelet has cleared the old pod away. Going on too early costs only time.
//
// Nothing shows that moment. It comes within one of the kubelet's looks at the runtime, a second apart, and never
// before the pod's cgroup has gone. That alone is no proof, since the kubelet's housekeeping can remove it sooner.
func (r *Rollout) waitReleased(ctx context.Context, v plan.View, component string) error {
	if !v.Wrote(r.Spec.Layout.Manifest(component)) {
		return nil
	}
	seen, err := Look(ctx, r.Spec, component)
	old := seen.old()
	if err != nil || old.ID == "" || seen.started() {
		return err
	}
	cgroups := podCgroups(old.PodUID)
	_ = wait.Until(ctx, releaseLimit, func(context.Context) error {
		if slices.ContainsFunc(cgroups, host.Exists) {
			return errors.New("the old pod is still there")
		}
		return nil
	})
	ended := seen.written
	if old.Finished.After(ended) {
		ended = old.Finished
	}
	pause := releaseUsual
	if component == layout.APIServer && len(balancer.OnDisk(v, r.Spec.Layout).Backends) > 1 {
		pause = render.BalancerNotices // or they would send requests to the new server while it still refuses everyone
	}
	return wait.Sleep(ctx, max(100*time.Millisecond, min(pause, time.Until(ended.Add(pause)))))
}

// podCgroups looks below a controller, a cgroupRoot and a QoS class, each of which may be absent.
func podCgroups(uid string) (found []string) {
	for _, above := range []string{"", "*/", "*/*/"} {
		for _, class := range []string{"", "*/"} {
			matches, _ := filepath.Glob("/sys/fs/cgroup/" + above + "*kubepods*/" + class + "*pod" + uid + "*")
			found = append(found, matches...)
		}
	}
	return found
}

// wakeKubelet restarts a kubelet that does not start a component. One that has not reached the API server
// since its own start never lets go of an old pod, and one that backs off waits for minutes.
func wakeKubelet(ctx context.Context, v plan.View, spec *config.Spec, component string) {
	if wait.Sleep(ctx, kubeletPatience) != nil {
		return
	}
	seen, err := Look(ctx, spec, component)
	if err != nil || len(seen.Containers) > 0 && seen.Containers[0].State == cri.Running || seen.started() && time.Since(seen.Containers[0].Created) < kubeletPatience {
		return
	}
	service, err := host.Kubelet()
	if err == nil {
		v.Warn(finding.Warnf("KubeletStalled", "the kubelet has not started %s in %s, and is restarted", component, kubeletPatience))
		_ = service.Restart(context.WithoutCancel(ctx)) // the wait reports a kubelet that is down
	}
}
