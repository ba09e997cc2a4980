package diagnose

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
)

var (
	syncFailure = regexp.MustCompile(`failed to "\w+" for "[^"]+" with (\w+): "(.*)"`)
	hostPath    = regexp.MustCompile(`hostPath type check failed[:,] (\S+) [^":]*`)
	// unrunnable is an OCI runtime that the loader could not start. It says why only to the shim.
	unrunnable = regexp.MustCompile(`(\S+) did not terminate successfully: exit status 12[67]`)
	// containerID differs in each try.
	containerID = regexp.MustCompile(`[0-9a-f]{64}`)
	// busyRegistry is a pull that may well work next time.
	busyRegistry = regexp.MustCompile(`(?i)too many requests|50[0234] |connection reset|unexpected EOF|QPS exceeded`)
)

// creationTrouble searches the kubelet's log for why a pod has no container: the runtime keeps no trace of that.
func (s *session) creationTrouble(ctx context.Context, pod staticPod) *trouble {
	var last *trouble
	for _, line := range s.kubeletLog(ctx, later(pod.written, s.Since)) {
		if !strings.Contains(line, pod.name) && !strings.Contains(line, pod.path) {
			continue
		}
		text, _ := readLine(line)
		found := s.readComplaint(pod, text)
		if found == nil {
			continue
		}
		says := strings.Join(found.Evidence, "")
		repeats := last != nil && sameError(strings.Join(last.Evidence, ""), says)
		found.sure = (found.sure || repeats) && !slowHost.MatchString(says) && !busyRegistry.MatchString(says)
		if last = found; found.sure {
			break
		}
	}
	return last
}

// readComplaint makes a finding of one line of the kubelet's about the pod, if it is a reason not to start it.
func (s *session) readComplaint(pod staticPod, text string) *trouble {
	report := func(sure bool, f finding.Finding, says, remedy string) *trouble {
		f = f.Quoting(shorten(says)).Next("%s", s.again(remedy))
		return &trouble{f.At(cmp.Or(f.SetBy, blame(s.Spec, pod.component, says, pod.flags()))), sure, false}
	}
	if strings.HasPrefix(text, "Could not process manifest file") || strings.Contains(text, "can't process config file") {
		return report(true, finding.Errorf("ManifestRejected", "the kubelet rejects %s", pod.path), text, "correct it")
	}
	if match := hostPath.FindStringSubmatch(text); match != nil {
		mounted := slices.ContainsFunc(pod.manifest.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && v.HostPath.Path == match[1] })
		if !mounted {
			return nil
		}
		return report(false, finding.Errorf("PodCreate", "%s cannot mount %s", pod.component, match[1]), match[0], "create it, or correct the volume's hostPath or pathType,")
	}
	match := syncFailure.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	reason, says := match[1], strings.ReplaceAll(strings.ReplaceAll(match[2], `\\\"`, `"`), `\"`, `"`)
	says = strings.Replace(says, "rpc error: code = Unknown desc = ", "", 1)
	says = containerID.ReplaceAllString(says, "ID")
	switch program := unrunnable.FindStringSubmatch(says); {
	case program != nil:
		return report(true, finding.Errorf("PodCreate", "the runtime cannot run %s, so %s cannot start", program[1], pod.component),
			program[0], "see what `"+program[1]+" --version` says, mend or reinstall it or its libraries,")
	case reason == "CrashLoopBackOff" || reason == "ImagePullBackOff":
		return nil // each only follows the failure that holds the cause
	case strings.Contains(reason, "Image"):
		image := pod.container.Image
		return report(strings.Contains(says, image), finding.Errorf("ImageMissing", "%s has no image to start from", pod.component).
			At(blameImage(s.Spec, pod.component, image)), says, "load or pull the image, or correct its name,")
	case strings.Contains(says, "sandbox image"), reason == "CreatePodSandboxError" && strings.Contains(says, "failed to pull image"):
		return report(true, finding.Errorf("ImageMissing", "the runtime has no sandbox image, so %s cannot start", pod.component),
			says, "load or pull that image, or name another in the runtime's config,")
	case strings.Contains(says, "slice:prefix:name"), strings.Contains(says, "systemd slice"), strings.Contains(says, "cgroup_manager"):
		return report(true, finding.Errorf("CgroupDriver", "%s cannot start: the kubelet and the container runtime use different cgroup drivers", pod.component).
			At(s.Spec.Place(config.KubeletKind, "cgroupDriver")), says, "set the kubelet's cgroupDriver to the runtime's (SystemdCgroup in containerd)")
	}
	return report(reason == "CreateContainerConfigError", finding.Errorf("PodCreate", "the runtime cannot create %s (%s)", pod.component, reason), says, "correct the cause")
}
