// Package rehearsal starts a private copy of a control plane on a snapshot, and reads all that it holds.
// The copy has a network of its own with only loopback, and sees only copies of files.
package rehearsal

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/lock"
	"slipway/internal/node/pull"
	"slipway/internal/plan"
	"slipway/internal/redact"
	"slipway/internal/render"
)

// Finding names what a rehearsal has found wrong.
const Finding = "Rehearsal"

const (
	stepName      = "rehearse"
	resultVersion = 1
)

// Result is what a rehearsal saw.
type Result struct {
	Version           int    `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Passed            bool   `json:"passed"`
	// Started names the components that came up.
	Started []string `json:"started"`
	// Kinds are those that were read to their end.
	Kinds []Kind `json:"kinds"`
	// Gone is what the cluster serves now, and the copy does not.
	Gone []Gone `json:"gone"`
	// NotChecked is what the copy cannot reach or does not run.
	NotChecked []string `json:"notChecked"`
	Seconds    float64  `json:"seconds"`
}

// Use is called while the copy still runs, if its API server came up. failure is what the rehearsal is going to return.
type Use func(running Copy, result Result, failure error) error

// Copy is the way into a running copy.
type Copy struct {
	// Kubeconfig is an administrator's. It works only for programs that Start has started.
	Kubeconfig string
	// Scratch is a private folder that goes with the copy.
	Scratch string
	pid     int
}

// Start runs a program in the copy's network, from which it cannot reach the real cluster.
func (c Copy) Start(cmd *exec.Cmd) error { return host.InNetwork(c.pid, cmd.Start) }

// Rehearsal is the host's one place for a copy.
type Rehearsal struct {
	runner *plan.Runner
	v      plan.View
	unlock func()
}

func workDir() string { return host.Layout().StateDir() + "/rehearsal" }

func takePlace(ctx context.Context) (unlock func(), err error) {
	return lock.File(ctx, workDir()+".lock", "", time.Millisecond)
}

// Open refuses while another rehearsal runs.
func Open(ctx context.Context, report func(plan.Event)) (*Rehearsal, error) {
	if runtime.GOOS != "linux" {
		return nil, finding.Errorf("", "a control plane runs only on Linux").Next("rehearse there")
	}
	if err := host.Privileged().Err(); err != nil {
		return nil, err
	}
	unlock, err := takePlace(ctx)
	if errors.As(err, new(lock.Held)) {
		return nil, finding.Errorf("AlreadyRunning", "another rehearsal is running on this host").Next("wait for it to end, then run this command again")
	} else if err != nil {
		return nil, err
	}
	r := &Rehearsal{runner: &plan.Runner{Report: report, Secrets: redact.New()}, unlock: unlock}
	r.v = r.runner.View(stepName)
	if err := cmp.Or(removeCopy(ctx), atomicfile.PrivateDir(workDir())); err != nil {
		unlock()
		return nil, err
	}
	return r, nil
}

// Close removes all that the rehearsal made.
func (r *Rehearsal) Close(ctx context.Context) {
	defer r.unlock()
	if err := removeCopy(context.WithoutCancel(ctx)); err != nil {
		r.v.Warn(finding.Warnf(Finding, "not all of the copy could be removed").Quoting(err.Error()).Next("the next slipway command on this host tries again"))
	}
}

// Sweep removes what a killed rehearsal has left, and leaves a running one alone.
func Sweep(ctx context.Context) {
	if _, err := os.Stat(workDir()); err != nil {
		return
	}
	if unlock, err := takePlace(ctx); err == nil {
		defer unlock()
		_ = removeCopy(ctx) // the next rehearsal reports it
	}
}

// Run is one whole rehearsal. use may be nil.
func Run(ctx context.Context, subject Subject, report func(plan.Event), use Use) (Result, error) {
	r, err := Open(ctx, report)
	if err != nil {
		return Result{}, err
	}
	defer r.Close(ctx)
	return r.Try(ctx, subject, use)
}

// Try starts the copy, reads it, and ends it. use may be nil.
func (r *Rehearsal) Try(ctx context.Context, subject Subject, use Use) (Result, error) {
	began := time.Now()
	r.runner.Secrets.MeetSpec(subject.spec)
	for _, pod := range subject.pods {
		text, _ := render.Manifest(pod) // a Pod always encodes
		r.runner.Secrets.MeetText(string(text))
	}
	t := &attempt{Subject: subject, runner: r.runner, v: r.v, token: rand.Text(), result: Result{
		Version: resultVersion, KubernetesVersion: render.ImageTag(subject.pods[layout.APIServer]), Started: []string{}, Kinds: []Kind{}, Gone: []Gone{}, NotChecked: []string{},
	}}
	defer t.end()
	err := t.startServer(ctx)
	if err == nil {
		err = t.examine(ctx)
	}
	t.result.Seconds = time.Since(began).Round(100 * time.Millisecond).Seconds()
	switch err = r.runner.Scrub(err); {
	case ctx.Err() != nil:
		return t.result, finding.Errorf("", "interrupted").Next("the copy is removed, and the cluster was not touched")
	case use != nil && slices.Contains(t.result.Started, layout.APIServer):
		err = cmp.Or(use(Copy{Kubeconfig: kubeconfigFile(), Scratch: workDir(), pid: t.containers.pid}, t.result, err), err)
	}
	return t.result, err
}

// attempt is one copy.
type attempt struct {
	Subject
	runner     *plan.Runner
	v          plan.View
	token      string
	containers *containers
	api        *kube.Client
	result     Result
}

func (t *attempt) end() {
	if t.containers != nil {
		t.containers.end()
	}
}

func (t *attempt) skip(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(t.result.NotChecked, text) {
		t.result.NotChecked = append(t.result.NotChecked, text)
	}
}

// The copy's programs need this much memory beside their data. The API server keeps no cache, so it holds a page of objects at a time.
const baseMemory = 768 << 20

func (t *attempt) startServer(ctx context.Context) (err error) {
	spare, short := check.SpareMemory(baseMemory + 2*t.bytes)
	if err := append(short, check.Room(workDir(), 2*t.bytes+etcdLogBytes)...).Err(); err != nil { // the snapshot, and the data made from it
		return err
	}
	if t.containers, err = newContainers(ctx, t.spec.Node.CRISocket, spare); err != nil {
		return err
	}
	var images []string
	for _, pod := range t.pods {
		images = append(images, render.MainContainer(pod).Image)
	}
	if err := t.runner.Run(ctx, []plan.Step{{Name: stepName, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return pull.Plan(ctx, v, t.spec, slices.Sorted(slices.Values(images)))
	}}}); err != nil {
		return err
	}
	t.v.Notef("starting a private copy on %s of data", etcd.MiB(t.bytes))
	data := backup.Data{Member: etcd.Local{Name: memberName, PeerURLs: []string{peerURL}, DataDir: dataDir()}, Token: rand.Text()}
	if err := data.StageFrom(ctx, t.snapshot); err != nil {
		return err
	}
	if err := cmp.Or(data.Swap(""), t.connect()); err != nil {
		return err
	}
	// An API server waits for its etcd, so both start at once.
	if err := cmp.Or(t.start(ctx, layout.Etcd), t.start(ctx, layout.APIServer)); err != nil {
		return err
	}
	if err := t.await(ctx, layout.Etcd); err != nil {
		return err
	}
	return t.await(ctx, layout.APIServer)
}

// examine reads first: the controllers change the copy as soon as they run.
func (t *attempt) examine(ctx context.Context) error {
	found, err := t.readAll(ctx)
	if err != nil || found.Err() != nil || t.pods[layout.Scheduler] == nil {
		return cmp.Or(err, t.v.Judge(found))
	}
	defer t.containers.stop(layout.APIClients()...)
	if err := cmp.Or(t.v.Judge(found), t.start(ctx, layout.ControllerManager), t.start(ctx, layout.Scheduler)); err != nil {
		return err
	}
	return cmp.Or(t.await(ctx, layout.Scheduler), t.await(ctx, layout.ControllerManager))
}

// Tell says what a rehearsal saw, for a command that goes on afterwards.
func (r Result) Tell(v plan.View) {
	var objects int
	for _, kind := range r.Kinds {
		objects += kind.Objects
	}
	v.Notef("on a copy, %s started and %d objects were read", strings.Join(r.Started, ", "), objects)
	for _, gone := range r.Gone {
		v.Notef("no longer served: %s", gone)
	}
	for _, part := range r.NotChecked {
		v.Notef("not checked: %s", part)
	}
}
