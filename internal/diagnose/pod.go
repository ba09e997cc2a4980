package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/render"
)

// staticPod is a component's manifest as it is on disk now.
type staticPod struct {
	component, path string
	// name is the one that the kubelet gives the pod.
	name      string
	manifest  *corev1.Pod
	container corev1.Container
	written   time.Time
}

func (p staticPod) flags() []string { return slices.Concat(p.container.Command, p.container.Args) }

// manifestCache parses each content once. A wait reads its manifests many times a second, on cores that the components need.
type manifestCache struct {
	mu     sync.Mutex
	parsed map[string]*corev1.Pod
}

func (c *manifestCache) parse(content []byte) (*corev1.Pod, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pod, known := c.parsed[string(content)]; known {
		return pod, nil
	}
	pod, err := render.ParseManifest(content)
	if err == nil {
		c.parsed[string(content)] = pod
	}
	return pod, err
}

func (s *session) readPod(component string) (staticPod, error) {
	pod := staticPod{component: component, path: s.Spec.Layout.Manifest(component)}
	content, err := os.ReadFile(pod.path)
	if err != nil {
		return pod, err
	}
	info, err := os.Stat(pod.path)
	if err != nil {
		return pod, err
	}
	if pod.manifest, err = s.manifests.parse(content); err != nil {
		return pod, fmt.Errorf("%s: %w", pod.path, err)
	}
	pod.container = render.MainContainer(pod.manifest)
	pod.name, pod.written = s.Spec.PodName(pod.manifest.Name), info.ModTime()
	return pod, nil
}

// containers lists the runs of the pod's containers, newest first.
func (s *session) containers(ctx context.Context, pod staticPod) ([]cri.Container, error) {
	if s.runtime == nil {
		return nil, fmt.Errorf("cannot reach the container runtime at %q", s.Spec.Node.CRISocket)
	}
	return s.runtime.Containers(ctx, pod.name)
}

// running returns the component's own container, or a zero one when its newest is not running.
func (s *session) running(ctx context.Context, pod staticPod) (cri.Container, error) {
	containers, err := s.containers(ctx, pod)
	if i := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Name == pod.container.Name }); i >= 0 && containers[i].State == cri.Running {
		return containers[i], nil
	}
	return cri.Container{}, err
}

func (s *session) podHealth(ctx context.Context, component string) error {
	pod, err := s.readPod(component)
	if err != nil {
		return err
	}
	return s.answers(ctx, pod)
}

func (s *session) answers(ctx context.Context, pod staticPod) error {
	if url, err := render.HealthURL(pod.manifest); err == nil {
		return s.probe(ctx, url)
	}
	// With nothing to ask, a container that stays up is all that can be seen.
	running, err := s.running(ctx, pod)
	if err == nil && (running.ID == "" || time.Since(running.Started) < s.pace.react/4) {
		return errors.New("it serves no health endpoint, and its container has not stayed up")
	}
	return err
}

// podReady is podHealth, and makes sure that the answer came from the process that the manifest asks for.
func (s *session) podReady(ctx context.Context, component string) error {
	pod, err := s.readPod(component)
	if err != nil {
		return err
	}
	if err := s.answers(ctx, pod); err != nil {
		return err
	}
	running, err := s.running(ctx, pod)
	switch {
	case s.replacing != "" && (running.ID == "" || running.ID == s.replacing):
		return cmp.Or(err, errors.New("the process from before the change has not been replaced"))
	case running.ID != "" && running.Created.After(pod.written), s.reacted(pod.written):
		// The first answer may have been the old process's last.
		err := s.answers(ctx, pod)
		if err == nil && running.ID != "" && s.Proofs != nil {
			s.Proofs.byComponent.Store(component, proof{running, time.Now()})
		}
		return err
	}
	return cmp.Or(err, errors.New("what answers was started before "+pod.path+" was written"))
}

// podTrouble says why a static pod is not running. It is nil for one that runs, or that is not on this node.
func (s *session) podTrouble(ctx context.Context, component string) *trouble {
	pod, err := s.readPod(component)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return &trouble{sure: true, Finding: finding.Errorf("ManifestRejected", "the manifest of %s cannot be read", component).
			Quoting(err.Error()).Next("%s", s.again("correct it"))}
	}
	containers, err := s.containers(ctx, pod)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return &trouble{Finding: finding.Errorf("ComponentHealth", "the container runtime cannot be asked about %s", component).
			Quoting(err.Error()).Next("%s", s.again("start the runtime"))}
	}
	s.noteEtcd(ctx, pod, containers)
	if found := s.exitTrouble(ctx, pod, containers); found != nil {
		return found
	}
	started := slices.ContainsFunc(containers, func(c cri.Container) bool {
		return c.Name == pod.container.Name && c.State == cri.Running && c.Created.After(pod.written)
	})
	// Reading the kubelet's log costs a process, and a pod that starts as it should never needs it.
	if !started && (s.afterwards || time.Since(s.began) > s.pace.react/4) {
		return s.creationTrouble(ctx, pod)
	}
	return nil
}

func (s *session) podUnhealthy(ctx context.Context, component, verdict string, cause error) finding.Finding {
	found := finding.Errorf("ComponentHealth", "%s %s", component, verdict).Quoting(shorten(cause.Error()))
	pod, err := s.readPod(component)
	if err != nil {
		return found.Next("%s", s.again("write its manifest"))
	}
	running, _ := s.running(ctx, pod) // without the runtime there is only less to quote
	if running.ID == "" {
		found.Summary += ", and the kubelet has not started it"
		if age := time.Since(pod.written); s.afterwards && age >= 0 && age < time.Minute {
			return found.Next("its manifest changed %s ago, and the kubelet may not have acted on that yet; look again in a minute", age.Round(time.Second))
		}
		if s.service == nil {
			return found.Next("read the kubelet's log")
		}
		return found.Next("check that the kubelet runs and that its staticPodPath is %s; its log is in `%s`", s.Spec.Layout.ManifestsDir(), s.service.Hints().Log)
	}
	if s.afterwards && os.IsTimeout(cause) { // its latest complaint would be about something else
		found.Summary = component + " runs, but does not answer"
		return found.Next("see whether this machine is overloaded; its log is %s", running.LogPath)
	}
	lines, _ := running.LogTail(logLines)
	if says := tellingLine(lines); says != "" {
		found = found.Quoting(says).At(blame(s.Spec, component, says, pod.flags()))
	}
	if s.afterwards {
		return found.Next("its log is %s", running.LogPath)
	}
	return found.Next("its log is %s; on a slow host, raise timeouts.controlPlaneComponentHealthCheck and run the same command again", running.LogPath)
}
