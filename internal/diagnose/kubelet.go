package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kubeletsetup"
)

// kubeletHealthURL reads the address from the files that the kubelet reads. It is "" when health is not served.
func (s *session) kubeletHealthURL() string {
	settings := struct {
		HealthzPort        int
		HealthzBindAddress string
	}{10248, "127.0.0.1"}
	if content, err := os.ReadFile(s.Spec.KubeletConfigFile()); err == nil {
		_ = yaml.Unmarshal(content, &settings) // the kubelet itself will say what is wrong with the file
	}
	address, port := settings.HealthzBindAddress, strconv.Itoa(settings.HealthzPort)
	for _, flag := range kubeletsetup.FlagsOf(s.Spec, os.ReadFile) {
		switch flag.Name {
		case "healthz-port":
			port = flag.Value
		case "healthz-bind-address":
			address = flag.Value
		}
	}
	switch {
	case port == "0":
		return ""
	case address == "" || address == "0.0.0.0" || address == "::":
		address = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(address, port) + "/healthz"
}

func (s *session) kubeletHealth(ctx context.Context) error {
	if url := s.kubeletHealthURL(); url != "" {
		return s.probe(ctx, url)
	}
	// With its health endpoint off, a kubelet that stays up is all that can be seen.
	if s.service == nil {
		return nil
	}
	status, err := s.service.Status(ctx)
	switch {
	case err != nil:
		return err
	case !status.Active:
		return errors.New("its service is " + status.State)
	case !s.afterwards && time.Since(later(status.Since, s.Since)) < s.pace.react/4:
		return errors.New("it has only just started")
	}
	return nil
}

// kubeletCause is an exit whose reason will not go away by itself.
type kubeletCause struct {
	says *regexp.Regexp
	// setting is the KubeletConfiguration field that it is about, if any, and flag is what overrides that field.
	setting, flag, remedy string
}

func kubeletCauses(windows bool) []kubeletCause {
	runtimeConfig := "/etc/containerd/config.toml"
	if windows {
		runtimeConfig = `C:\Program Files\containerd\config.toml`
	}
	return []kubeletCause{
		{regexp.MustCompile(`(?i)running with swap on`), "failSwapOn", "fail-swap-on", "turn swap off (`swapoff -a`, and in /etc/fstab) or set failSwapOn: false in the KubeletConfiguration,"},
		{regexp.MustCompile(`(?i)not run on a host using cgroup v1`), "failCgroupV1", "fail-cgroupv1", "boot with cgroup v2 or set failCgroupV1: false in the KubeletConfiguration,"},
		{regexp.MustCompile(`(?i)cgroup driver`), "cgroupDriver", "cgroup-driver", "give the kubelet and the container runtime the same cgroup driver"},
		{regexp.MustCompile(`(?i)unknown service runtime\.v1`), "", "", `take "cri" out of disabled_plugins in ` + runtimeConfig + ", restart containerd"},
		{regexp.MustCompile(`(?i)address already in use|only one usage of each socket address`), "", "", "stop the program that holds the port"},
		{regexp.MustCompile(`(?i)no space left on device|not enough space on the disk`), "", "", "free some disk space"},
		{regexp.MustCompile(`(?i)failed to (load|validate|set|merge) (kubelet|feature gates)|(failed|unable) to (parse|load)|\binvalid |\bunsupported |must be |` +
			`unknown (flag|command)|unrecognized feature gate|mountpoint for \w+ not found|cgroup subsystem not mounted`), "", "", "correct it"},
	}
}

// kubeletTrouble asks the service manager, unless the kubelet answers.
func (s *session) kubeletTrouble(ctx context.Context) *trouble {
	if s.service == nil || s.kubeletHealth(ctx) == nil {
		return nil
	}
	status, err := s.service.Status(ctx)
	if err != nil || status.Active {
		return nil
	}
	hints := s.service.Hints()
	switch {
	case !status.Installed:
		return &trouble{Finding: finding.Errorf("KubeletStart", "the kubelet is not installed as a service").
			Next("install it, or start the kubelet some other way")}
	case !status.Failed:
		return &trouble{Finding: finding.Errorf("KubeletStart", "the kubelet is not running: its service is %s", status.State).
			Next("start it with `%s`", hints.Restart)}
	}

	began := status.Since
	if began.IsZero() {
		began = s.Since
	}
	last := exit{id: fmt.Sprint(status.Restarts, began.Round(time.Second)), code: status.LastExit, says: tellingLine(s.kubeletLog(ctx, began))}
	previous := s.kubeletExit
	if previous.id != last.id {
		last.repeats = previous.id != "" && previous.code == last.code && sameError(previous.says, last.says)
		s.kubeletExit = last
	} else {
		// The log can lag behind the exit.
		s.kubeletExit.says, last.repeats = last.says, previous.repeats
	}

	found := trouble{
		Finding: finding.Errorf("KubeletStart", "the kubelet exits at start (%s)", last.describe()).At(blame(s.Spec, Kubelet, last.says, nil)),
		sure:    status.GivenUp || last.repeats && !slowHost.MatchString(last.says),
	}
	if last.says != "" {
		found.Finding, found.fresh = found.Quoting(last.says), began.After(s.Since) && !s.Since.IsZero()
	}
	found.Finding = found.Next("its log is in `%s`; %s", hints.Log, s.again("correct the cause"))
	for _, cause := range kubeletCauses(s.Spec.Layout.Windows()) {
		if cause.says.MatchString(last.says) {
			found.Finding, found.sure = found.Next("%s", s.again(cause.remedy)), true
			if cause.setting != "" {
				found.SetBy = cmp.Or(kubeletPlace(s.Spec, cause.flag), s.Spec.Place(config.KubeletKind, cause.setting), found.SetBy)
			}
			break
		}
	}
	// An exit from before this run may have had a cause that is mended by now.
	if began.Before(s.Since) && !last.repeats && time.Since(s.began) < 2*s.pace.react {
		found.sure = false
	}
	return &found
}

func (s *session) kubeletUnhealthy(ctx context.Context, verdict string, cause error) finding.Finding {
	found := finding.Errorf("KubeletHealth", "the kubelet %s", verdict).Quoting(shorten(cause.Error()))
	if s.service == nil {
		return found.Next("no service manager runs it here: start it yourself, and read its log")
	}
	if says := tellingLine(s.kubeletLog(ctx, s.Since)); strings.TrimSpace(says) != "" {
		found = found.Quoting(says)
	}
	return found.Next("its log is in `%s`; on a slow host, raise timeouts.kubeletHealthCheck", s.service.Hints().Log)
}
