package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
	"slipway/internal/wait"
)

func (t *attempt) start(ctx context.Context, component string) error {
	pod := t.pods[component]
	t.noteLimits(component, pod)
	mounts, err := t.mountsOf(component, pod)
	if err != nil {
		return err
	}
	command, env := commandOf(component, pod)
	return t.containers.run(ctx, component, render.MainContainer(pod).Image, command, env, mounts)
}

// await ends at the component's first exit, since nothing starts it again.
func (t *attempt) await(ctx context.Context, component string) error {
	limit := t.spec.Timeouts.ControlPlaneComponentHealthCheck.Duration
	err := wait.Until(ctx, limit, func(ctx context.Context) error {
		if t.containers.exited(component) {
			return wait.Stop(errors.New("it has exited"))
		}
		return t.probe(ctx, component)
	})
	if err == nil {
		t.result.Started = append(t.result.Started, component)
		t.v.Notef("%s %s has started", component, render.ImageTag(t.pods[component]))
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	const logLines = 2000
	log, _ := host.LastLines(logFile(component), logLines) // without it, the probe's answer is the cause
	says, place := diagnose.Explain(t.spec, component, render.MainContainer(t.pods[component]).Command, log)
	failure := finding.Errorf(Finding, "on the copy, %s exits at start", component).Quoting(says)
	if !t.containers.exited(component) {
		failure = finding.Errorf(Finding, "on the copy, %s is not healthy after %s", component, limit).Quoting(err.Error(), says)
	}
	if len(t.result.NotChecked) > 0 {
		return failure.At(place).Next("correct the cause, unless it is one of these, which the copy lacks: %s", strings.Join(t.result.NotChecked, "; "))
	}
	return failure.At(place).Next("correct the cause, and rehearse again; the cluster was not touched")
}

// A controller manager lists each controller's check once all of them have started.
var controllerCheck = regexp.MustCompile(`(?m)^\[\+\]\S*-\S+ ok$`)

func (t *attempt) probe(ctx context.Context, component string) error {
	server, path := serverURL, kube.Path("/livez") // /readyz would also ask for what the copy cannot reach
	switch component {
	case layout.Etcd:
		server, path = clientURL, "/health?exclude=NOSPACE"
	case layout.ControllerManager:
		server, path = fmt.Sprint("https://", loopback, ":", render.ControllerManagerPort), "/healthz?verbose"
	case layout.Scheduler:
		server, path = fmt.Sprint("https://", loopback, ":", render.SchedulerPort), "/healthz"
	}
	answer, err := t.api.At(server).Raw(ctx, path)
	if err == nil && component == layout.ControllerManager && !controllerCheck.Match(answer) {
		return errors.New("its controllers have not started")
	}
	return err
}
