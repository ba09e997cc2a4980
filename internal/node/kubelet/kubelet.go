// Package kubelet plans the kubelet's files, its restarts and its own credentials.
package kubelet

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Owed names the kubelet's restart in the journal.
const Owed = "kubelet"

// PlanFiles writes the kubelet's config and flags.
func PlanFiles(spec *config.Spec) ([]plan.Change, error) {
	file := func(path string, content []byte) plan.File {
		return plan.File{Path: path, Content: content, Mode: 0o644, DirMode: 0o700, Owes: []string{Owed}}
	}
	settings, err := render.KubeletConfig(spec)
	if err != nil {
		return nil, err
	}
	changes := []plan.Change{file(spec.Layout.KubeletFlags(), render.KubeletFlags(spec, !spec.ControlPlane))}
	if instance := render.KubeletInstanceConfig(spec); instance != nil {
		changes = append(changes, file(spec.Layout.KubeletInstanceConfig(), instance))
	}
	// Last, because a kubelet whose service keeps retrying starts as soon as this file is there.
	last := file(spec.Layout.KubeletConfig(), settings)
	if spec.Settings.Hardened() {
		last.Mode = 0o600
	}
	return append(changes, last), nil
}

// PlanManifestsDir comes before the kubelet starts, which notices a new manifest at once only in a folder that was there by then.
func PlanManifestsDir(spec *config.Spec) []plan.Change {
	dir := spec.Layout.ManifestsDir()
	if host.Exists(dir) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "make " + dir, Do: func(context.Context) error { return atomicfile.PrivateDir(dir) }}}
}

// PlanRestart restarts a kubelet that is owed a restart or is not running. So that a cause mended
// since the last run is tried at once, it also ends the back-off of a static pod, which lasts minutes.
func PlanRestart(ctx context.Context, v plan.View, spec *config.Spec, always bool) ([]plan.Change, error) {
	service, err := host.Kubelet()
	var status host.Status
	if err == nil {
		status, err = service.Status(ctx)
	}
	if err == nil && !status.Installed {
		err = errors.New("the service manager has no kubelet service")
	}
	if err != nil {
		v.Warn(finding.Warnf("Service-Kubelet", "cannot restart the kubelet").Quoting(err.Error()).
			Next("start it yourself, with the flags in %s", spec.Layout.KubeletFlags()))
		return nil, nil
	}
	if status.Active && !always && !v.Owed(Owed) && !backingOff(ctx, spec) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "restart the kubelet", Settles: Owed, Do: func(ctx context.Context) error {
		stopSuperseded(ctx, v, spec)
		return service.Restart(ctx)
	}}}, nil
}

// stopSuperseded stops what still runs from a manifest that this operation has replaced or removed. A new kubelet
// does not know those pods, and removes unknown pods only once it has reached the API. Until then they hold their ports.
func stopSuperseded(ctx context.Context, v plan.View, spec *config.Spec) {
	const grace = 5 * time.Second
	if !spec.ControlPlane && !spec.EtcdHost {
		return
	}
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // the waits report a runtime that is down
		for _, component := range slices.Backward(layout.StaticPods()) {
			if !v.Wrote(spec.Layout.Manifest(component)) {
				continue
			}
			manifest, gone := os.Stat(spec.Layout.Manifest(component))
			containers, _ := runtime.Containers(ctx, spec.PodName(component))
			for _, c := range containers {
				if c.State == cri.Running && (gone != nil || c.Created.Before(manifest.ModTime())) {
					_ = runtime.StopContainer(ctx, c.ID, grace) // and a port that stays taken
				}
			}
		}
		return nil
	})
}

// StartsAfresh reports whether init or join restarts even a kubelet that runs on the right files. One that
// has never reached the API does no housekeeping, and so never starts a pod again that it has once stopped:
// that is what a corrected config asks for when it returns to an earlier manifest.
func StartsAfresh(phase string, resumed bool) bool { return phase != "" || resumed }

func backingOff(ctx context.Context, spec *config.Spec) (found bool) {
	if !spec.ControlPlane {
		return false
	}
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // the waits report a runtime that is down
		found = slices.ContainsFunc(append(layout.APIComponents(), layout.Etcd), func(component string) bool {
			containers, _ := runtime.Containers(ctx, spec.PodName(component))
			return len(containers) > 0 && containers[0].State == cri.Exited
		})
		return nil
	})
	return found
}

// Complaints returns the kubelet's last few error lines, for a wait that ran out while it kept running.
func Complaints(ctx context.Context, since time.Time) []string {
	service, err := host.Kubelet()
	if err != nil {
		return nil
	}
	lines, _ := service.Log(ctx, since)
	isError := regexp.MustCompile(`\bE\d{4} `)
	lines = slices.DeleteFunc(lines, func(line string) bool { return !isError.MatchString(line) })
	return lines[max(0, len(lines)-3):]
}

// Status is zero when the service manager cannot be asked.
func Status(ctx context.Context) (status host.Status) {
	if service, err := host.Kubelet(); err == nil {
		status, _ = service.Status(ctx)
	}
	return status
}
