package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/layout"
)

var (
	// badFlag captures the flag, and the value if that is what was wrong, as pflag and Go's flag package word it.
	badFlag = regexp.MustCompile(`(?:unknown flag: |flag provided but not defined: |flag needs an argument: |bad flag syntax: )-*([^\s=]+)|` +
		`invalid (?:argument|(?:boolean )?value) ("(?:[^"\\]|\\.)*") for (?:flag )?"?(?:-\w, )?-+([\w.-]+)`)
	// notUpYet is how a program ends when what it needs does not answer.
	notUpYet = regexp.MustCompile(`(?i)connection refused|context deadline exceeded|no route to host|connection reset|\bEOF\b|timed out|(?:i/o|handshake) timeout|Client\.Timeout|` +
		`is forbidden|not supported for learner|apiserver being healthy|` + lostLease.String())
	// lostLease is how the controller manager and the scheduler end when the API has been away for ten seconds.
	lostLease = regexp.MustCompile(`(?i)leader ?election lost`)
	// slowHost is how things fail on a machine that is merely busy.
	slowHost = regexp.MustCompile(`(?i)context deadline exceeded|context canceled|timed out|timeout exceeded|is reserved for`)
)

// exit is the end of one run of a program.
type exit struct {
	id   string
	code int
	says string
	// repeats says that the run before it ended the same way.
	repeats bool

	container cri.Container
}

func (e exit) describe() string {
	if e.repeats {
		return fmt.Sprintf("twice, status %d", e.code)
	}
	return fmt.Sprintf("status %d", e.code)
}

// stopped reports an end that came from outside: a replaced manifest, a liveness probe, a shutdown.
func (e exit) stopped() bool {
	const sigkill, sigterm = 128 + 9, 128 + 15
	return e.container.Reason != "OOMKilled" && (e.code == sigkill || e.code == sigterm || e.code == 0 && e.ran() > 10*time.Second)
}

func (e exit) ran() time.Duration { return e.container.Finished.Sub(e.container.Started) }

func readExit(c cri.Container) exit {
	lines, _ := c.LogTail(logLines) // one that could not be started has no log
	says := cmp.Or(tellingLine(lines), shorten(c.Message))
	if c.Reason == "OOMKilled" {
		says = "OOMKilled: it ran out of memory"
	}
	return exit{id: c.ID, code: c.ExitCode, says: says, container: c}
}

// remember adds the exits among containers to those seen before, and returns them all, oldest first.
func (s *session) remember(pod staticPod, containers []cri.Container) []exit {
	exits := s.exits[pod.component]
	for _, c := range slices.Backward(containers) {
		if c.State != cri.Exited || c.ID == s.replacing {
			continue
		}
		switch i := slices.IndexFunc(exits, func(e exit) bool { return e.id == c.ID }); {
		case i < 0:
			exits = append(exits, readExit(c))
		case time.Since(c.Finished) < s.pace.react/4: // the log can lag behind the exit
			if again := readExit(c); again.says != "" {
				exits[i] = again
			}
		}
	}
	s.exits[pod.component] = exits
	return exits
}

// exitTrouble judges the newest run of the pod's own container, or of an init container that holds it back.
func (s *session) exitTrouble(ctx context.Context, pod staticPod, containers []cri.Container) *trouble {
	containers = slices.DeleteFunc(slices.Clone(containers), func(c cri.Container) bool { return !pod.dependsOn(c) })
	exits := s.remember(pod, containers)
	if len(exits) == 0 || len(containers) == 0 {
		return nil
	}
	last := exits[len(exits)-1]
	// A crash loop is between runs most of the time, but a look can fall inside one.
	if containers[0].ID != last.id || last.container.Created.Before(pod.written) {
		return nil
	}
	if len(exits) > 1 {
		before := exits[len(exits)-2]
		last.repeats = before.container.PodUID == last.container.PodUID && before.code == last.code && sameError(before.says, last.says) &&
			// For a moment after the manifest changes, the kubelet can still restart the old pod.
			(before.container.Created.After(pod.written) || last.container.Created.Sub(pod.written) > s.pace.react/4) &&
			!s.excused(pod, before)
	}

	found := trouble{
		Finding: finding.Errorf("ComponentStart", "%s exits at start (%s)", pod.component, last.describe()).
			At(blame(s.Spec, pod.component, last.says, pod.flags())),
		sure: !s.excused(pod, last) && (last.repeats || pod.hasBadFlag(last.says) || strings.HasPrefix(last.says, "failed to verify flags")),
	}
	// A kubelet that has just started may run the new pod before it has ended the old one, which still has the port.
	if strings.Contains(last.says, "address already in use") && slices.ContainsFunc(containers, func(c cri.Container) bool {
		return c.State == cri.Running && c.PodUID != last.container.PodUID
	}) {
		found.sure = false
	}
	if last.says != "" {
		found.Finding = found.Quoting(last.says)
	}
	found.Finding = found.Next("%s", s.again(exitRemedy(last, found.SetBy != "")))
	if slices.Contains(needs(pod.component), layout.APIServer) && notUpYet.MatchString(last.says) {
		// It exits whenever it loses its lease, so its own settings are the last place to look.
		found.Summary = fmt.Sprintf("%s has exited (%s) because it cannot use the API server", pod.component, last.describe())
		found.Finding = found.Next("see to the API server and etcd first; if they are healthy, its log is %s", last.container.LogPath)
	}
	if last.container.Finished.Before(s.Since) && !pod.hasBadFlag(last.says) {
		s.judgeOldExit(ctx, &found, pod, last)
	}
	return &found
}

// judgeOldExit handles an exit from before this run, whose cause may have been mended outside the manifest.
func (s *session) judgeOldExit(ctx context.Context, found *trouble, pod staticPod, last exit) {
	found.sure = false
	if s.service == nil || !s.reacted(s.began) || last.container.Attempt == 0 || s.excused(pod, last) {
		return
	}
	// A kubelet that has started since then has no back-off, and is about to try again.
	if status, err := s.service.Status(ctx); err == nil && status.Since.Before(last.container.Finished) {
		found.sure = true
		found.Summary = fmt.Sprintf("%s exits at start (%d times, status %d), and the kubelet is waiting before it tries again",
			pod.component, last.container.Attempt+1, last.code)
		found.Remedy += "; if it is mended already, `" + s.service.Hints().Restart + "` ends that wait"
	}
}

func (p staticPod) dependsOn(c cri.Container) bool {
	for _, first := range p.manifest.Spec.InitContainers {
		if first.Name == c.Name {
			return c.State == cri.Exited && c.ExitCode != 0
		}
	}
	return c.Name == p.container.Name
}

// hasBadFlag reports whether a program refused a flag that the manifest still passes.
func (p staticPod) hasBadFlag(says string) bool {
	match := badFlag.FindStringSubmatch(says)
	if match == nil {
		return false
	}
	return slices.ContainsFunc(p.flags(), func(flag string) bool {
		name, value, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		return name == match[1]+match[3] && (match[2] == "" || strconv.Quote(value) == match[2])
	})
}

// excused reports whether an exit says nothing about the program's own settings.
func (s *session) excused(pod staticPod, e exit) bool {
	switch {
	case badFlag.MatchString(e.says):
		return false
	case e.stopped():
		return true
	case pod.component == layout.Etcd || strings.Contains(e.says, "PostStartHook"):
		return slowHost.MatchString(e.says)
	case !notUpYet.MatchString(e.says):
		return false
	case pod.component == layout.APIServer:
		// It had a healthy etcd for the whole of its run, and still could not use it.
		return s.etcdUp.IsZero() || s.etcdUp.After(e.container.Started)
	}
	return true
}

// noteEtcd records since when etcd has been healthy.
func (s *session) noteEtcd(ctx context.Context, pod staticPod, containers []cri.Container) {
	switch {
	case pod.component != layout.Etcd:
	case len(containers) == 0 || s.answers(ctx, pod) != nil:
		s.etcdUp = time.Time{}
	case s.etcdUp.IsZero():
		s.etcdUp = time.Now()
	}
}

func exitRemedy(e exit, blamed bool) string {
	switch {
	case strings.Contains(e.says, "address already in use"):
		return "stop the program that holds the port, or choose another port,"
	case strings.Contains(e.says, "no space left on device"):
		return "free some disk space"
	case e.container.Reason == "OOMKilled":
		return "give it more memory"
	case strings.Contains(e.says, "exec format error"):
		return "load the image that was built for this machine's processor"
	case strings.Contains(e.says, "no such file or directory") && blamed:
		return "check that the file exists and that one of extraVolumes mounts it,"
	case blamed:
		return "correct it"
	}
	return "its log is " + e.container.LogPath + "; correct the cause"
}

// Explain gives the line of a log that says why a component ended, and the place of the setting that it is about.
func Explain(spec *config.Spec, component string, command, log []string) (says, place string) {
	says = tellingLine(log)
	return says, blame(spec, component, says, command)
}
