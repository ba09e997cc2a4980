// Package power is one host's part in `stop` and `start`. A stop deletes no pod and no volume: it holds the kubelet back,
// through a boot too, and ends the containers. The kubelet starts the same pods again.
// A change of the pod ranges stops and starts a host's pods in the same way.
package power

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"slipway/internal/condition"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

// Finding names a host that cannot be stopped.
const Finding = "StopFailed"

// Part is a share of what runs in a cluster. Each stops on every host before the next stops on any.
type Part int

// The parts, in the order in which they stop.
const (
	// Controllers are the controller manager and the scheduler. They would take the stop for a failure, and move pods.
	Controllers Part = iota + 1
	// Workloads are the pods outside kube-system.
	Workloads
	// AddOns are the pods of kube-system that are not static, such as DNS and the pod network.
	AddOns
	// API is the API server, and the other static pods of kube-system, such as the node's balancer.
	API
	Etcd
)

func partOf(pod cri.Pod) Part {
	runs := func(components ...string) bool {
		return slices.ContainsFunc(pod.Running, func(p cri.Process) bool { return slices.Contains(components, p.Name) })
	}
	switch {
	case pod.Namespace != "kube-system":
		return Workloads
	case !pod.Static:
		return AddOns
	case runs(layout.APIClients()...):
		return Controllers
	case runs(layout.Etcd):
		return Etcd
	}
	return API
}

// Stop is one stage of a host's stop.
type Stop struct {
	node.Options
	// Through is the last part to stop.
	Through Part
	// LastBackup is set for a destroy. Pods then also give up their networks, for which some plugins need the API.
	LastBackup *node.LastBackup
}

// CanStop refuses a host whose kubelet could not be held back, or whose containers could not be ended.
func CanStop(ctx context.Context, program string) error {
	if !host.BootedBySystemd() {
		return finding.Errorf(Finding, "systemd does not run this host, so nothing would keep its kubelet from starting").
			Next("take the host out of the cluster first")
	}
	_, err := Running(ctx, program)
	return err
}

// Running lists the IDs of the containers that run on this host.
func Running(ctx context.Context, program string) (ids []string, err error) {
	err = withRuntime(ctx, program, func(runtime *cri.Runtime) error {
		pods, err := runtime.Pods(ctx)
		for _, pod := range pods {
			for _, process := range pod.Running {
				ids = append(ids, process.ID)
			}
		}
		return err
	})
	return ids, err
}

func withRuntime(ctx context.Context, program string, use func(*cri.Runtime) error) error {
	facts, err := node.Facts(ctx, node.Need{Program: program, Runtime: true}, node.Registration(host.Layout()).CRISocket, "")
	if err != nil {
		return err
	}
	err = cri.With(facts.CRISocket, use)
	if errors.Is(err, cri.ErrUnreachable) {
		return finding.Errorf("CRI", "the container runtime does not answer, so nothing shows what runs here").Quoting(err.Error()).
			Next("start it, then run the same command again")
	}
	return err
}

// Run can be repeated, and also stops the earlier parts.
func (s Stop) Run(ctx context.Context) (err error) {
	s.Command = condition.Stop
	if s.LastBackup != nil {
		s.Command = condition.Destroy
	}
	n, err := node.OpenHost(ctx, s.Options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	return n.Complete(ctx, plan.InOrder([]plan.Step{
		{Name: "stop/kubelet", Plan: s.planHold},
		{Name: "stop/containers", Plan: plan.Then(nil, s.endContainers)},
		{Name: "stop/disk", Plan: s.planDown},
	}))
}

func holdFile(l layout.Layout) plan.File {
	text := "# Written by `slipway stop`, and removed by `slipway start`.\n[Unit]\nConditionPathExists=!" + node.StopPath(l) + "\n"
	return plan.File{Path: node.KubeletHold, Content: []byte(text), Mode: 0o644, Quiet: true}
}

func reloadSystemd() plan.Action {
	return plan.Action{Do: func(ctx context.Context) error {
		_, err := host.Systemctl(ctx, "daemon-reload")
		return err
	}}
}

// planHold writes the drop-in before the record, so that a host with a record never starts its kubelet at boot.
func (s Stop) planHold(ctx context.Context, v plan.View) ([]plan.Change, error) {
	l := host.Layout()
	kubelet, err := host.Kubelet()
	if err != nil {
		return nil, err
	}
	status, err := kubelet.Status(ctx)
	if err != nil {
		return nil, err
	}
	var changes []plan.Change
	stop := plan.Action{Do: kubelet.Stop}
	if status.Active || node.Stopped(l) == nil || !v.Exists(node.KubeletHold) {
		changes = []plan.Change{holdFile(l), reloadSystemd()}
		stop.Name = "stop the kubelet, and keep it from starting"
	}
	return append(changes, node.StopRecord{LastBackup: s.LastBackup}.File(l), stop), nil
}

// endContainers looks again until none is left: one that the kubelet asked for just before it stopped shows up late.
func (s Stop) endContainers(ctx context.Context, v plan.View) error {
	const rounds = 5
	return withRuntime(ctx, s.Program, func(runtime *cri.Runtime) error {
		var names []string
		for range rounds {
			pods, err := runtime.Pods(ctx)
			if err != nil {
				return err
			}
			pods = slices.DeleteFunc(pods, func(pod cri.Pod) bool { return partOf(pod) > s.Through })
			running := slices.DeleteFunc(slices.Clone(pods), func(pod cri.Pod) bool { return len(pod.Running) == 0 })
			if len(running) == 0 {
				return s.removeSandboxes(ctx, runtime, pods)
			}
			v.Notef("stopping %d pod(s)", len(running))
			if names, err = endAll(ctx, v, runtime, running); err != nil {
				return finding.Errorf(Finding, "some containers cannot be stopped").Quoting(strings.Split(err.Error(), "\n")...).
					Next("see the container runtime's log, and run the same command again")
			}
		}
		return finding.Errorf(Finding, "something keeps starting these pods again: %s", strings.Join(names, ", ")).
			Next("stop the kubelet that runs outside kubelet.service, and run the same command again")
	})
}

// removeSandboxes leaves the ones that it cannot remove to the destroy that follows, which names them.
func (s Stop) removeSandboxes(ctx context.Context, runtime *cri.Runtime, pods []cri.Pod) error {
	for _, pod := range pods {
		if s.LastBackup != nil && pod.Ready {
			_ = runtime.RemovePod(ctx, pod.ID)
		}
	}
	return ctx.Err()
}

func endAll(ctx context.Context, v plan.View, runtime *cri.Runtime, pods []cri.Pod) (names []string, err error) {
	var (
		group    sync.WaitGroup
		mu       sync.Mutex
		failures []error
	)
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		names = append(names, name)
		for _, process := range pod.Running {
			group.Go(func() {
				if err := end(ctx, v, runtime, pod, process); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, fmt.Errorf("%s of %s: %w", process.Name, name, err))
				}
			})
		}
	}
	group.Wait()
	return names, errors.Join(failures...)
}

// end goes on past a hook that fails, as the kubelet does.
func end(ctx context.Context, v plan.View, runtime *cri.Runtime, pod cri.Pod, process cri.Process) error {
	left, err := runtime.RunPreStop(ctx, process)
	if process.PreStop.HTTPGet != nil {
		err = errors.New("it is an httpGet, and slipway runs only exec and sleep")
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		v.Warn(finding.Warnf("PreStopHook", "the preStop hook of %s in %s/%s has not done its work", process.Name, pod.Namespace, pod.Name).
			Quoting(err.Error()))
	}
	process.Grace = left
	return staticpod.End(ctx, host.Layout(), runtime, pod, process)
}

// planDown makes a host on which nothing runs any more safe to switch off.
func (s Stop) planDown(ctx context.Context, _ plan.View) ([]plan.Change, error) {
	running, err := Running(ctx, s.Program)
	if err != nil || len(running) > 0 {
		return nil, err
	}
	flush := plan.Action{Name: "write all that is cached to the disks", Do: func(ctx context.Context) error {
		_, err := host.Run(ctx, "sync")
		return err
	}}
	return []plan.Change{flush, node.StopRecord{Down: true, LastBackup: s.LastBackup}.File(host.Layout())}, nil
}
