package staticpod

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// A kubelet that misses a new manifest finds it at its next scan, 20 seconds on, or takes up one that it put aside.
	kubeletPatience = 25 * time.Second
	// releaseLimit bounds the wait for an old pod's cgroup to go.
	releaseLimit = 6 * time.Second
	// releasePause is a fixed pause, since the kubelet shows nowhere that it has let go of a pod. It does so after its next
	// look at the runtime, and those are a second apart. A pause that is too short costs only time.
	releasePause = 1800 * time.Millisecond
	// answerFlush is a fixed pause, since an API server logs that its handlers have returned, but not that their answers have left.
	answerFlush = 200 * time.Millisecond
	// auditFlush bounds the wait for a buffer of audit events. Only a verbose API server logs that it is empty.
	auditFlush = 5 * time.Second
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

func (s Sighting) running() bool {
	return len(s.Containers) > 0 && s.Containers[0].State == cri.Running
}

// Started reports whether the kubelet has acted on the manifest. For a moment it can still restart the old pod.
func (s Sighting) Started() bool {
	if len(s.Containers) == 0 {
		return false
	}
	newest := s.Containers[0]
	return newest.Created.After(s.written) && (newest.PodUID != s.old().PodUID || newest.Created.Sub(s.written) > time.Second)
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
			progress.audits = buffersAudit(pod)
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

// buffersAudit is false for the usual audit log, which has each event before its request counts as done.
func buffersAudit(server *corev1.Pod) bool {
	if render.FlagValue(server, "audit-policy-file") == "" {
		return false
	}
	return render.FlagValue(server, "audit-webhook-config-file") != "" || render.FlagValue(server, "audit-log-mode") == "batch"
}

// shutdown follows an API server's log after SIGTERM.
type shutdown struct {
	// audits says that the server holds audit events in a buffer.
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

// awaitRelease waits until the new pod may start: the kubelet has cleared the old one away, and no balancer counts on it.
// stopped is a time by which the old process had ended, for when the kubelet has deleted its container already.
func awaitRelease(ctx context.Context, v plan.View, spec *config.Spec, component string, stopped time.Time) error {
	seen, err := Look(ctx, spec, component)
	if err != nil || seen.Started() {
		return err
	}
	var until time.Time
	if old := seen.old(); old.ID != "" {
		awaitNoCgroups(ctx, old.PodUID)
		stopped = seen.written
		if old.Finished.After(stopped) {
			stopped = old.Finished
		}
		until = stopped.Add(releasePause)
	}
	if component == layout.APIServer && behindBalancers(v, spec.Layout) {
		// A fixed pause, since the other nodes' balancers cannot be asked. It follows from their settings.
		until = stopped.Add(render.BalancerNotices)
	}
	// The bound is for a clock that was set back.
	return wait.Sleep(ctx, min(time.Until(until), render.BalancerNotices))
}

// awaitNoCgroups is only half the evidence that the kubelet has let go of a pod, since its housekeeping can remove them sooner.
func awaitNoCgroups(ctx context.Context, podUID string) {
	cgroups := podCgroups(podUID)
	var lingered bool
	_ = wait.Until(ctx, releaseLimit, func(context.Context) error { // going on too early costs only time
		if slices.ContainsFunc(cgroups, host.Exists) {
			lingered = true
			return errors.New("the old pod is still there")
		}
		return nil
	})
	if lingered {
		_ = wait.Sleep(ctx, time.Duration(wait.Often)) // the kubelet's last steps follow at once, and nothing shows them
	}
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
// It runs beside the wait for the component, which cancels it.
func wakeKubelet(ctx context.Context, v plan.View, spec *config.Spec, component string) {
	if wait.Sleep(ctx, kubeletPatience) != nil {
		return
	}
	seen, err := Look(ctx, spec, component)
	if err != nil || seen.running() {
		return
	}
	if seen.Started() && time.Since(seen.Containers[0].Created) < kubeletPatience {
		return
	}
	service, err := host.Kubelet()
	if err == nil {
		v.Warn(finding.Warnf("KubeletStalled", "the kubelet has not started %s in %s, and is restarted", component, kubeletPatience))
		_ = service.Restart(context.WithoutCancel(ctx)) // the wait reports a kubelet that is down
	}
}

// WakingKubelet runs a wait for a component to start, and steps in if the kubelet has stalled.
func WakingKubelet(ctx context.Context, v plan.View, spec *config.Spec, component string, await func(context.Context) error) error {
	waking, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		wakeKubelet(waking, v, spec, component)
	}()
	err := await(ctx)
	cancel()
	<-done
	return err
}
