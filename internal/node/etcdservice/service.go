// Package etcdservice is an etcd that a host runs as a systemd service, as Kubespray leaves one.
// It reads that service, says what a static pod can keep of it, and keeps it from starting once a pod has its data.
package etcdservice

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/render"
)

const (
	// Unit is the service's name.
	Unit = "etcd"
	// Finding names what stands in the way of a takeover, or does not come along.
	Finding = "EtcdService"

	// eventsUnit is a second etcd that Kubespray can run for Events, under the same CA.
	eventsUnit = "etcd-events"
)

// Service is the member that it runs.
type Service struct {
	etcd.Local
	Version string
	// Settings has each flag and each ETCD_ variable, under the flag's name.
	Settings map[string]string
	// Running says that all this was read from its process. Otherwise it is from its unit.
	Running bool
	// Problem says why it is not understood. The rest may then be incomplete.
	Problem string
}

// Read gives nil on a host that has no such service, or on which a static pod has taken it over.
func Read(ctx context.Context, l layout.Layout) *Service {
	fence, _ := os.ReadFile(fencePath) // most hosts have none
	if string(fence) == lastingFence() || fence == nil && host.Exists(l.Manifest(layout.Etcd)) {
		return nil
	}
	unit, err := host.ReadUnit(ctx, Unit)
	if err != nil {
		return &Service{Problem: err.Error()}
	}
	if unit == nil {
		return nil
	}
	service := Describe(*unit)
	if service.Version, err = versionOf(ctx, unit.Program); err != nil {
		service.Problem = err.Error()
	}
	if events, _ := host.ReadUnit(ctx, eventsUnit); events != nil && events.Running { // one that cannot be read does not run
		service.Problem = "the host also runs " + eventsUnit + ".service, which would be left with nobody to look after it"
	}
	return service
}

// Describe reads a unit's settings as etcd does: a flag wins over a variable, and an empty variable means nothing.
func Describe(unit host.Unit) *Service {
	settings := map[string]string{}
	for variable, value := range unit.Env {
		if name, ofEtcd := strings.CutPrefix(variable, "ETCD_"); ofEtcd && value != "" {
			settings[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = value
		}
	}
	for _, flag := range render.ParseArgs(unit.Args) {
		settings[flag.Name] = flag.Value
	}
	s := &Service{Settings: settings, Running: unit.Running}
	s.Name, s.DataDir, s.WALDir = settings["name"], settings["data-dir"], settings["wal-dir"]
	s.PeerURLs, s.ClientURLs = s.list("initial-advertise-peer-urls"), s.list("advertise-client-urls")
	return s
}

func (s *Service) list(setting string) []string {
	return strings.FieldsFunc(s.Settings[setting], func(r rune) bool { return r == ',' })
}

// Serves reports whether one of a client's endpoints leads to this member.
func (s *Service) Serves(endpoints []string) bool {
	own := slices.Concat(s.ClientURLs, s.list("listen-client-urls"))
	return slices.ContainsFunc(endpoints, func(endpoint string) bool { return slices.Contains(own, strings.TrimSuffix(endpoint, "/")) })
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: (\S+)`)

// versionOf runs only etcd itself. A script that starts it in a container would start a second one.
func versionOf(ctx context.Context, program string) (string, error) {
	build, err := buildinfo.ReadFile(program)
	if err != nil || !strings.Contains(build.Path, "etcd") {
		return "", fmt.Errorf("its program, %s, is not etcd itself", program)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	said, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("`%s --version`: %w", program, err)
	}
	match := versionLine.FindSubmatch(said)
	if match == nil {
		return "", fmt.Errorf("`%s --version` names no version of etcd", program)
	}
	return string(match[1]), nil
}
